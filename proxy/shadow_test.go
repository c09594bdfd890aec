package proxy

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// inShadow is an engine whose heartbeat does not find a change before the test has.
func inShadow(c *Config) {
	c.Cache.Shadow, c.Replica.Mode, c.Notices.Heartbeat = true, ReplicaOff, 24*time.Hour
}

type shadowCounts struct{ queries, hit, differ, rewrite, deny uint64 }

func (n *node) wantShadow(want shadowCounts) *ShadowStatus {
	n.t.Helper()
	pass(0)
	status := n.Status()
	s := status.Shadow
	if got := (shadowCounts{s.Queries, s.WouldHit, s.WouldDiffer, s.WouldRewrite, s.WouldDeny}); got != want {
		n.t.Errorf("the shadow counts %+v, want %+v", got, want)
	}
	if status.Hits+status.Misses+status.Denied > 0 {
		n.t.Errorf("what would have happened is counted as if it had: %+v", status.Queries)
	}
	return s
}

func TestShadowGivesTheSAsAnswerAndHidesNoStaleness(t *testing.T) {
	onFabric(t, setup{engine: inShadow, awake: true, before: func(f *sim.Fabric) { f.SetQoS(true) }}, func(t *testing.T, n *node) {
		req := n.path(srpMask, 3, service(7))
		n.wantPathQueries(3, req, req, req)
		n.wantShadow(shadowCounts{queries: 3, hit: 2})

		pass(time.Minute)
		n.fabric.SetQoS(true, sim.QoSRule{SL: 5})
		n.checkEach(req, req)
		if resp := n.TryAsk(policy.SRP, req); resp != nil {
			t.Error("the kernel is answered from the cache")
		}
		if resp, err := n.AskOrDecline(t.Context(), policy.SRP, req); err != nil || firstPath(t, resp).SL != 5 {
			t.Errorf("the kernel does not get the new SL: %v", err)
		}
		latest := n.wantShadow(shadowCounts{queries: 6, hit: 5, differ: 3}).Latest
		if len(latest) != 2 || latest[0].Client != policy.MAD || latest[1].Client != policy.SRP {
			t.Fatalf("the latest differences are %+v", latest)
		}
		if d := latest[1]; !slices.Equal(d.Differences, []Difference{{"sl", "0", "5"}}) || int(d.Entry.Age) != 60 || d.Entry.Source != "lru" || d.Entry.Query.DGID != n.fabric.GID(3) {
			t.Errorf("the last difference is %+v", d)
		}

		// The entry is as old as if nobody had asked the SA, and its renewal finds the change.
		pass(7 * time.Minute)
		n.check(req)
		pass(0)
		if s := n.Status(); s.Shadow.WouldDiffer != 4 || s.Comparisons != 1 || s.Differences != 1 {
			t.Errorf("%d would differ, and the cache found %d differences in %d comparisons", s.Shadow.WouldDiffer, s.Differences, s.Comparisons)
		}
	})
}

func TestInShadowAMissCostsTheSANoSecondQuery(t *testing.T) {
	for _, echo := range []bool{false, true} {
		onFabric(t, setup{engine: inShadow, awake: true, fabric: sim.Config{Echo: echo}}, func(t *testing.T, n *node) {
			n.wantPathQueries(2, n.path(cmMask, 1, service(1))) // the cache's own query shows whether the SA echoes
			want := map[bool]int{false: 4, true: 8}[echo]
			n.wantPathQueries(want, n.paths(cmMask, 2, 6)...)
			n.wantPathQueries(2, n.path(ipoibMask, 2), n.path(ipoibMask, 2))
			n.fabric.Down(9)
			pass(time.Minute)
			n.check(n.path(cmMask, 9, service(1)))

			// What was learnt from the clients' answers is as good as the cache's own.
			n.Reconfigure(DefaultConfig())
			other := func(p *mad.PathRecord) { p.ServiceID, p.QoSClass = 77, 9 }
			n.wantPathQueries(0, n.path(cmMask, 3, other), n.path(cmMask, 9, other))
			if s := n.Status(); s.Shadow != nil || s.Hits != 2 {
				t.Errorf("after the switch: %d hits, shadow %+v", s.Hits, s.Shadow)
			}
		})
	}
}

func TestInShadowNoRuleChangesOrDeniesAnAnswer(t *testing.T) {
	ids := func(first, last mad.ServiceID) policy.Match {
		return policy.Match{ServiceIDs: []policy.Range[mad.ServiceID]{{First: first, Last: last}}}
	}
	qos := func(f *sim.Fabric) { f.SetQoS(true, sim.QoSRule{FirstID: 31, SL: 2}) }
	onFabric(t, setup{engine: inShadow, awake: true, fabric: sim.Config{LMC: 2}, before: qos}, func(t *testing.T, n *node) {
		n.SetPolicy(mustRules(t,
			policy.Rule{Name: "no", Match: ids(10, 10), Action: policy.Deny},
			policy.Rule{Match: ids(20, 20), SL: new(mad.SL(4))},
			policy.Rule{Match: ids(30, 39), EquivalentServiceIDs: true}, // which the SA's policy belies
			policy.Rule{Match: ids(40, 40), Spread: true},
			policy.Rule{Match: ids(50, 50), Action: policy.Forward}))
		ask := func(id mad.ServiceID, times int) {
			for range times {
				n.check(n.path(srpMask, 3, service(id)))
				pass(0)
			}
		}
		ask(10, 1)
		n.wantShadow(shadowCounts{queries: 1, deny: 1})
		ask(20, 2)
		n.wantShadow(shadowCounts{queries: 3, deny: 1, hit: 1, rewrite: 2})
		ask(31, 1)
		if s := n.wantShadow(shadowCounts{queries: 4, deny: 1, hit: 1, rewrite: 2, differ: 1}); s.Latest[0].Entry.Source != "sa" {
			t.Errorf("a wrong miss is %+v", s.Latest[0])
		}
		ask(50, 2)
		n.wantShadow(shadowCounts{queries: 6, deny: 1, hit: 1, rewrite: 2, differ: 1})
		ask(40, 3)
		if s := n.Status(); s.Shadow.WouldDiffer != 1 || s.Shadow.WouldRewrite < 4 || !slices.Contains(s.Rules, RuleCount{"no", 1}) {
			t.Errorf("after spread queries: %+v, rules %v", s.Shadow, s.Rules)
		}

		n.Reconfigure(DefaultConfig())
		if resp, _ := n.send(n.path(srpMask, 3, service(10))); resp.Status() != mad.StatusDenied || n.Status().Denied != 1 {
			t.Errorf("after the switch: status %v, %d denied", resp.Status(), n.Status().Denied)
		}
	})
}

func TestShadowComparesTablesAndKeepsWhatWasHeld(t *testing.T) {
	onFabric(t, setup{engine: func(c *Config) { c.Notices.Heartbeat = 24 * time.Hour }}, func(t *testing.T, n *node) {
		n.mustPreload("rdma_cm", "nodes")
		cfg := DefaultConfig()
		cfg.Cache.Shadow = true
		n.Reconfigure(cfg)
		nodes := mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)
		n.checkEach(nodes, n.path(cmMask, 3, service(1)))
		n.wantShadow(shadowCounts{queries: 2, hit: 2})
		n.Reconfigure(cfg) // which resets nothing
		n.fabric.SetLID(3, 300)
		n.checkEach(nodes, n.path(cmMask, 3, service(1)))
		for i, d := range n.wantShadow(shadowCounts{queries: 4, hit: 4, differ: 2}).Latest {
			if want := []string{"lid", "dlid"}[i]; d.Entry.Source != "replica" || d.Differences[0].Field != want || d.Differences[0].SA != "300" {
				t.Errorf("want a new %s in a table, got %+v", want, d)
			}
		}
	})
}

func TestInShadowASilentSAIsSilent(t *testing.T) {
	onFabric(t, setup{engine: inShadow, awake: true}, func(t *testing.T, n *node) {
		req := n.path(srpMask, 3, service(7))
		n.check(req)
		n.fabric.SetFaults(sim.Faults{Silent: true})
		if _, err := n.send(req); !errors.Is(err, sa.ErrTimeout) {
			t.Errorf("a client of a silent SA gets %v", err)
		}
		// The kernel is left to ask for itself at once, as it would without saproxy.
		began := time.Now()
		if _, err := n.AskOrDecline(t.Context(), policy.SRP, req); err == nil || time.Since(began) > 0 {
			t.Errorf("the kernel gets %v after %v", err, time.Since(began))
		}
		n.wantShadow(shadowCounts{queries: 3, hit: 2})
	})
}
