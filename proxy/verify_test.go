package proxy

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

func (n *node) nodeByLID(node int) mad.Message {
	return mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: n.fabric.LID(node)}.Append(nil))
}

func TestVerifyFindsAndFixesWhatDiffers(t *testing.T) {
	onFabric(t, setup{engine: noHeartbeat}, func(t *testing.T, n *node) {
		n.mustPreload("rdma_cm")
		n.Ask(t.Context(), policy.SRP, n.path(srpMask, 1))
		n.checkEach(n.path(plainMask, 2), n.nodeByLID(1))
		verify := func(selection Selection, fix bool) (checked int, wrong []Verified) {
			t.Helper()
			if err := n.Verify(t.Context(), selection, fix, func(v Verified) {
				if checked++; len(v.Differences) > 0 || v.Error != "" {
					wrong = append(wrong, v)
				}
			}); err != nil {
				t.Fatal(err)
			}
			return checked, wrong
		}
		n.fabric.SetLink(slowLink, 1)
		want := []Difference{{"mtu", mad.MTU(5).String(), slowLink.MTU.String()}}
		checked, wrong := verify(Selection{}, false)
		if checked != 18+3 || len(wrong) != 2 || wrong[0].Entry.Client != policy.SRP || wrong[1].Entry.Source != "replica" ||
			!slices.Equal(wrong[0].Differences, want) || !slices.Equal(wrong[1].Differences, want) {
			t.Errorf("%d checked, and wrong: %+v", checked, wrong)
		}
		if checked, wrong := verify(Selection{LIDs: []mad.LID{n.fabric.LID(1)}}, true); checked != 3 || len(wrong) != 2 || !wrong[0].Fixed {
			t.Errorf("%d checked by LID, and wrong: %+v", checked, wrong)
		}
		n.wantPathQueries(2, n.path(srpMask, 1), n.path(cmMask, 1), n.path(cmMask, 2), n.path(plainMask, 2))

		n.fabric.SetFaults(sim.Faults{Silent: true})
		if err := n.Verify(t.Context(), Selection{}, false, func(Verified) {}); !errors.Is(err, sa.ErrTimeout) {
			t.Errorf("in an outage: %v", err)
		}
	})
}

func TestASingleNodeRecordIsCachedAsAPathIs(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		wantCost := func(want int, reqs ...mad.Message) {
			t.Helper()
			if cost := n.cost(func() { t.Helper(); n.checkEach(reqs...) }, mad.AttrNodeRecord); cost != want {
				t.Errorf("%d queries, want %d", cost, want)
			}
		}
		byGUID := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodePortGUID, mad.NodeRecord{PortGUID: n.fabric.GID(1).GUID()}.Append(nil))
		all := []mad.Message{n.nodeByLID(0), n.nodeByLID(1), byGUID, n.nodeByLID(2)}
		wantCost(1+len(all), all...) // the first comes before the subscription to trap 144
		wantCost(0, all...)
		n.check(n.path(plainMask, 1))

		n.fabric.NotifyPortChanged(0)
		n.fabric.NotifyPortChanged(1)
		pass(time.Millisecond)
		wantCost(3, all...)
		wantCost(3, all...) // the SM may not have read the new description yet
		n.wantPathQueries(0, n.path(plainMask, 1))

		pass(10 * time.Second)
		wantCost(3, all...)
		n.fabric.Down(2)
		pass(time.Millisecond)
		wantCost(1, all...)
	})
}

func TestStatusTellsOfRulesFailuresAndServiceIDs(t *testing.T) {
	onFabric(t, setup{awake: true, before: func(f *sim.Fabric) { f.SetQoS(true) }}, func(t *testing.T, n *node) {
		n.SetPolicy(always(policy.Decision{Rule: "all"}))
		for i := range 20 {
			n.check(n.path(plainMask, 0, toGUID(mad.GUID(1+i))))
		}
		n.checkEach(n.path(plainMask, 1), n.path(plainMask, 1))
		s := n.Status()
		if !slices.Equal(s.Rules, []RuleCount{{"all", 22}}) || len(s.Warnings) != 0 || len(s.Failures) != maxFailures ||
			s.Failures[maxFailures-1].Query.DGID.GUID() != 20 {
			t.Errorf("rules %v, warnings %q, failures %+v", s.Rules, s.Warnings, s.Failures)
		}
		for id := range mad.ServiceID(100) {
			n.check(n.path(cmMask, 1, service(id)))
		}
		if warnings := n.Status().Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "ServiceID") {
			t.Errorf("warnings: %q", warnings)
		}
	})
}

func TestPreloadFetchesTheClassOfMostPortNumbers(t *testing.T) {
	equivalent := func(first, last mad.ServiceID) policy.Rule {
		return policy.Rule{Match: policy.Match{ServiceIDs: []policy.Range[mad.ServiceID]{{First: 0x0106_0000 | first, Last: 0x0106_0000 | last}}}, EquivalentServiceIDs: true}
	}
	for port, rules := range map[mad.ServiceID][]policy.Rule{
		40000: {equivalent(1, 999), equivalent(32768, 60999)},
		5005:  {equivalent(5001, 5009)},
	} {
		onFabric(t, setup{before: func(f *sim.Fabric) { f.SetQoS(true) }}, func(t *testing.T, n *node) {
			n.SetPolicy(mustRules(t, rules...))
			n.mustPreload("rdma_cm")
			n.wantPathQueries(0, n.path(cmMask, 1, service(0x0106_0000|port)))
		})
	}
}

func TestReconfigureAppliesTheTTLsToWhatIsHeld(t *testing.T) {
	onFabric(t, setup{awake: true, engine: noHeartbeat}, func(t *testing.T, n *node) {
		req, cfg := n.path(plainMask, 1), n.cfg
		n.check(req)
		pass(time.Minute)
		for _, step := range []struct {
			ttl  time.Duration
			cost int
		}{{time.Hour, 0}, {time.Minute, 1}} {
			cfg.Cache.TTL = step.ttl
			if err := n.Reconfigure(cfg); err != nil {
				t.Fatal(err)
			}
			n.wantPathQueries(step.cost, req)
		}
	})
}
