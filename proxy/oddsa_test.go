package proxy

import (
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

const longestBeat = 12500 * time.Millisecond

var hidingSAs = map[string]sim.Faults{
	"does not answer": {Trust: sim.TrustOrDrop}, "refuses": {Trust: sim.TrustOrRefuse}, "lists none": {HideSubscriptions: true},
}

func TestSubscriptionsThatCannotBeSeenAreRenewed(t *testing.T) {
	for reason, faults := range hidingSAs {
		onFabric(t, setup{engine: noReplica, before: withFaults(faults)}, func(t *testing.T, n *node) {
			reqs := n.paths(plainMask, 1, 9)
			for range 3 {
				n.checkEach(reqs...)
				pass(longestBeat)
			}
			n.wantDegraded(reason)
			n.checkEach(reqs...)
			before := n.Status()
			if entry := n.Entries()[0]; before.Subscribed || entry.TTL != 60 {
				t.Errorf("an SA that %s: subscribed %v, with a TTL of %v s", reason, before.Subscribed, entry.TTL)
			}
			n.fabric.RestartSM(false)
			pass(2 * longestBeat)
			n.fabric.Down(8)
			pass(time.Millisecond)
			n.checkEach(reqs...)
			pass(5 * time.Minute)
			if after := n.Status(); after.Invalidations["sm_restart"] != before.Invalidations["sm_restart"] || after.Notices == 0 {
				t.Errorf("an SA that %s: %d notices, and invalidations %v", reason, after.Notices, after.Invalidations)
			}
		})
	}
}

func TestAnSAThatGivesPathsAndIgnoresAllAboutSubscriptionsGetsTheShortTTL(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 1))
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
			return sim.Fate{Drop: p.MAD.Attr() == mad.AttrInformInfo || p.MAD.Attr() == mad.AttrInformInfoRecord}
		})
		pass(2 * longestBeat)
		n.wantDegraded("short TTL")
	})
}

func TestWhatWasFetchedUnseenKeepsTheShortTTL(t *testing.T) {
	onFabric(t, setup{engine: noReplica, before: withFaults(hidingSAs["refuses"])}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 1))
		pass(longestBeat)
		n.wantDegraded("refuses")
		n.fabric.SetFaults(sim.Faults{})
		pass(3 * longestBeat)
		n.wantDegraded("")
		if ttl := n.Entries()[0].TTL; ttl > 60 {
			t.Errorf("the TTL is %v s", ttl)
		}
	})
}

func TestTheSAKeyIsUsedForAuditsAlone(t *testing.T) {
	const key = 0x5ec2e7
	s := setup{fabric: sim.Config{SAKey: key}, before: withFaults(hidingSAs["refuses"]), engine: func(c *Config) { c.SAKey = key }}
	onFabric(t, s, func(t *testing.T, n *node) {
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
			if p.MAD.SMKey() != 0 && p.MAD.Attr() != mad.AttrInformInfoRecord {
				t.Errorf("%v %v has the key", p.MAD.Method(), p.MAD.Attr())
			}
			return sim.Fate{}
		})
		n.checkEach(n.paths(plainMask, 1, 16)...)
		if resp, err := n.send(mad.NewRequest(mad.GetTable, mad.AttrInformInfoRecord, 0, nil)); err != nil || resp.Status() != mad.StatusDenied {
			t.Errorf("a client's query for subscriptions: %x, %v", resp, err)
		}
		if pass(time.Minute); !n.Status().Subscribed {
			t.Errorf("not subscribed: %q", n.Status().Degraded)
		}
	})
}

func TestAnErrorFromTheSAReachesTheClientAndEmptiesNothing(t *testing.T) {
	for status, faults := range map[mad.Status]sim.Faults{
		mad.StatusRedirect: {Redirect: true}, mad.StatusBusy: {Busy: true},
		mad.StatusNoResources: {Status: mad.StatusNoResources}, mad.StatusDenied: {Status: mad.StatusDenied},
	} {
		onFabric(t, setup{awake: true, engine: noReplica}, func(t *testing.T, n *node) {
			held := n.paths(cmMask, 1, 8)
			n.checkEach(held...)
			n.fabric.SetFaults(faults)
			pass(9 * time.Minute) // many heartbeats, and a reading of the QoS mode
			n.exactTime = true
			for _, req := range []mad.Message{n.path(cmMask, 9), asTable(n.path(libmadMask, 9)), mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)} {
				start := time.Now()
				if resp, err := n.send(req); err != nil || resp.Status() != status || time.Since(start) > 0 {
					t.Errorf("status %v: %x, %v after %v", status, resp, err, time.Since(start))
				}
			}
			s := n.Status()
			if s.SASilent || s.Entries != len(held) {
				t.Errorf("status %v: silent %v, and %d entries", status, s.SASilent, s.Entries)
			}
			// An SA that is merely busy has lost no subscription, but one that redirects may have.
			if busy := status == mad.StatusBusy || status == mad.StatusNoResources; s.Subscribed != busy {
				t.Errorf("status %v: subscribed is %v", status, s.Subscribed)
			} else if busy {
				n.checkEach(held...)
			}
		})
	}
}

func TestAnExpiredPathIsServedWhileTheSAIsBusyOrItsHostRefuses(t *testing.T) {
	shortTTL := func(c *Config) { c.Cache.TTL = 2 * time.Second }
	for _, status := range []mad.Status{mad.StatusBusy, mad.StatusNoResources, mad.StatusUnsupportedAttr} {
		onFabric(t, setup{awake: true, engine: shortTTL}, func(t *testing.T, n *node) {
			req := n.path(cmMask, 1)
			want := essence(n.check(req))
			n.fabric.SetFaults(sim.Faults{Status: status})
			pass(time.Minute)
			fromKernel, err := n.AskOrDecline(t.Context(), policy.RDMACM, req)
			if err != nil || essence(fromKernel) != want || essence(n.check(req)) != want || n.outcomes(OutcomeStale) != 2 {
				t.Errorf("status %v: %d expired paths were served; %v", status, n.outcomes(OutcomeStale), err)
			}
			pass(DefaultConfig().Cache.ServeStale)
			if resp, err := n.send(req); err != nil || resp.Status() != status {
				t.Errorf("status %v: past serve_stale, the client got %x, %v", status, resp, err)
			}
		})
	}
}

func TestSilenceEndsOnANodeThatHoldsNothing(t *testing.T) {
	onFabric(t, setup{before: withFaults(sim.Faults{Silent: true})}, func(t *testing.T, n *node) {
		n.send(n.path(plainMask, 1))
		if pass(time.Hour); !n.Status().SASilent {
			t.Error("the outage does not show")
		}
		n.fabric.SetFaults(sim.Faults{})
		if pass(longestBeat + 5*time.Second); n.Status().SASilent {
			t.Error("the outage does not end")
		}
		pass(time.Minute)
		if cost := n.cost(func() { pass(time.Hour) }); cost != 0 {
			t.Errorf("the idle node sent %d queries", cost)
		}
	})
}

func TestAQueryThatTheSAIgnoresIsNoOutage(t *testing.T) {
	onFabric(t, setup{awake: true, engine: noHeartbeat}, func(t *testing.T, n *node) {
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Attr() == mad.AttrPathRecord} })
		if _, err := n.Ask(t.Context(), policy.API, n.path(plainMask, 1)); err == nil || n.Status().SASilent {
			t.Errorf("error %v, and silent %v", err, n.Status().SASilent)
		}
	})
}

func TestRandomSLsAreNotTakenForChanges(t *testing.T) {
	onFabric(t, setup{before: withFaults(sim.Faults{RandomSL: true})}, func(t *testing.T, n *node) {
		work := func(rounds int) (flushes uint64) {
			before := n.Status().Invalidations["difference"]
			for range rounds {
				for _, req := range n.paths(cmMask, 1, 16) {
					n.send(req)
				}
				pass(20 * time.Second)
			}
			return n.Status().Invalidations["difference"] - before
		}
		work(5)
		n.wantDegraded("different SLs")
		if flushes, ttl := work(30), n.Entries()[0].TTL; flushes != 0 || ttl != 60 {
			t.Errorf("%d flushes, and a TTL of %v s", flushes, ttl)
		}
		n.fabric.SetFaults(sim.Faults{})
		work(30)
		n.wantDegraded("")
	})
}

func TestAnEditedSLIsNotTakenForARandomOne(t *testing.T) {
	withSL := func(sl mad.SL) func(*sim.Fabric) { return func(f *sim.Fabric) { f.SetQoS(true, sim.QoSRule{SL: sl}) } }
	onFabric(t, setup{before: withSL(1)}, func(t *testing.T, n *node) {
		for sl := range mad.SL(4) {
			n.check(n.path(plainMask, 1))
			pass(time.Second)
			withSL(2 + sl)(n.fabric)
			pass(longestBeat)
		}
		n.wantDegraded("")
	})
}
