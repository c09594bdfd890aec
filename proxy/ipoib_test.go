package proxy

import (
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func mustRules(t *testing.T, rules ...policy.Rule) policy.Policy {
	t.Helper()
	p, err := policy.NewRules(rules...)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestOnlyARuleThatNamesIPoIBLetsItUseTheCache(t *testing.T) {
	clients := func(c ...policy.Client) policy.Match { return policy.Match{Clients: c} }
	for name, c := range map[string]struct {
		rule   policy.Rule
		cached bool
	}{
		"a TTL":         {rule: policy.Rule{TTL: time.Hour}},
		"a P_Key":       {rule: policy.Rule{Match: policy.Match{PKeys: []mad.PKey{mad.DefaultPKey}}}},
		"other clients": {rule: policy.Rule{Match: clients(policy.MAD, policy.RDMACM)}},
		"ipoib":         {rule: policy.Rule{Match: clients(policy.IPoIB)}, cached: true},
	} {
		onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
			n.SetPolicy(mustRules(t, c.rule))
			req := n.path(ipoibMask, 1)
			cost := n.cost(func() {
				for range 2 {
					n.Ask(t.Context(), policy.IPoIB, req)
					n.check(req) // as a steered kernel asks
				}
			}, mad.AttrPathRecord)
			if want := map[bool]int{false: 4, true: 1}[c.cached]; cost != want {
				t.Errorf("a rule on %s: 4 lookups cost %d queries, want %d", name, cost, want)
			}
			if skipped := n.mustPreload("ipoib")[0].Skipped; (skipped == "") != c.cached {
				t.Errorf("a rule on %s: preload says %q", name, skipped)
			}
		})
	}
}

func TestIPoIBGetsNoAnswerFromBeforeItAsked(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		req := n.path(ipoibMask, 1)
		n.check(req)
		n.delayPaths(100 * time.Millisecond)
		var early sync.WaitGroup
		early.Go(func() { n.Ask(t.Context(), policy.IPoIB, req) })
		pass(10 * time.Millisecond)
		n.fabric.ReassignLIDs(0)
		n.check(req)
		early.Wait()

		n.fabric.SetFaults(sim.Faults{Silent: true})
		if _, err := n.Ask(t.Context(), policy.IPoIB, req); err == nil {
			t.Error("IPoIB got a held path in an outage")
		}
	})
}

func TestIPoIBAloneCostsTheSAWhatItWouldDirectly(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		if cost := n.cost(func() {
			n.checkEach(n.paths(ipoibMask, 1, 16)...)
			pass(time.Hour)
		}); cost != 15 {
			t.Errorf("15 lookups cost %d queries", cost)
		}
		n.check(n.path(ipoibMask, 1))
		if entries := n.Entries(); len(entries) != 0 {
			t.Errorf("held without a subscription: %+v", entries)
		}
	})
}

func TestIPoIBIsSpreadOverAllPaths(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{LMC: 1}}, func(t *testing.T, n *node) {
		n.SetPolicy(always(policy.Decision{Spread: true}))
		seen := map[mad.PathRecord]bool{}
		for range 4 {
			resp, _ := n.send(n.path(ipoibMask, 1))
			seen[firstPath(t, resp)] = true
		}
		if len(seen) != 4 {
			t.Errorf("%d of 4 paths came", len(seen))
		}
	})
}

func TestExplainSaysWhatIsHeld(t *testing.T) {
	request := func(method mad.Method, attr mad.Attr, mask mad.Mask) mad.Message {
		return mad.NewRequest(method, attr, mask, nil)
	}
	for i, c := range []struct {
		client policy.Client
		req    mad.Message
		action policy.Action
		held   bool
	}{
		{policy.RDMACM, request(mad.Get, mad.AttrPathRecord, cmMask), policy.Cache, true},
		{policy.IPoIB, request(mad.Get, mad.AttrPathRecord, ipoibMask), policy.Refresh, true},
		{policy.MAD, request(mad.Get, mad.AttrPathRecord, ipoibMask), policy.Refresh, true},
		{policy.MAD, request(mad.Get, mad.AttrNodeRecord, mad.NodeLID), policy.Cache, true},
		{policy.MAD, request(mad.Get, mad.AttrNodeRecord, mad.NodeNodeType), policy.Cache, false},
		{policy.MAD, request(mad.Get, mad.AttrClassPortInfo, 0), policy.Cache, false},
		{policy.MAD, request(mad.Set, mad.AttrServiceRecord, 0), policy.Cache, false},
	} {
		got := Explain(nil, policy.Query{Client: c.client, Request: c.req})
		if got.Decision.Action != c.action || got.Held != c.held || !got.Held && got.Remark == "" {
			t.Errorf("query %d: %+v", i, got)
		}
	}
}
