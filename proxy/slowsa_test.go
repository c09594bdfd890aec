package proxy

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// mostAdded is what the manual says that the proxy adds to a query at most.
const mostAdded = 300 * time.Millisecond

func took(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func withFaults(faults sim.Faults) func(*sim.Fabric) {
	return func(f *sim.Fabric) { f.SetFaults(faults) }
}

func TestASlowSAIsNotMadeSlower(t *testing.T) {
	const latency = 400 * time.Millisecond
	for _, mode := range []ReplicaMode{ReplicaOff, ReplicaAuto} {
		s := setup{fabric: sim.Config{Nodes: 151}, before: withFaults(sim.Faults{Latency: latency}), engine: func(c *Config) { c.Replica.Mode = mode }}
		onFabric(t, s, func(t *testing.T, n *node) {
			if all := took(func() { n.checkAtOnce(n.paths(cmMask, 1, 151)...) }); all > latency+mostAdded {
				t.Errorf("replica %s: 150 lookups took %v", mode, all)
			}
		})
	}
}

func TestATableAnswersWhateverStillWaits(t *testing.T) {
	onFabric(t, setup{awake: true, fabric: sim.Config{Nodes: 151}, engine: func(c *Config) { c.SA.Window = 4 }}, func(t *testing.T, n *node) {
		n.fabric.SetFaults(sim.Faults{Latency: 400 * time.Millisecond})
		cost := n.cost(func() { n.checkAtOnce(n.paths(cmMask, 1, 151)...) }, mad.AttrPathRecord)
		if cost > 15 || n.outcomes(OutcomeReplica) < 135 {
			t.Errorf("%d path queries, and %d answers from the table", cost, n.outcomes(OutcomeReplica))
		}
	})
}

func TestAWindowThatAUserSetIsAHardCap(t *testing.T) {
	onFabric(t, setup{awake: true, fabric: sim.Config{Nodes: 30}, engine: func(c *Config) { noReplica(c); c.SA.Window = 4 }}, func(t *testing.T, n *node) {
		n.fabric.SetFaults(sim.Faults{Latency: 900 * time.Millisecond})
		var lookups sync.WaitGroup
		defer lookups.Wait()
		if sent := n.cost(func() {
			lookups.Go(func() { n.checkAtOnce(n.paths(cmMask, 1, 20)...) })
			pass(800 * time.Millisecond)
		}); sent > 4 {
			t.Errorf("%d queries are in flight", sent)
		}
	})
}

func TestASlowTableIsAskedForOnce(t *testing.T) {
	for _, latency := range []time.Duration{4 * time.Second, 7 * time.Second, 15 * time.Second} {
		onFabric(t, setup{awake: true, engine: noHeartbeat, before: withFaults(sim.Faults{TableLatency: latency})}, func(t *testing.T, n *node) {
			for _, req := range []mad.Message{asTable(n.path(0x1008, 0)), mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)} {
				if cost := n.cost(func() { n.check(req) }, req.Attr()); cost != 1 {
					t.Errorf("a %v table that takes %v cost %d queries", req.Attr(), latency, cost)
				}
			}
		})
	}
}

func TestAGetIsAwaitedForAsLongAsTheSAMayTake(t *testing.T) {
	onFabric(t, setup{before: withFaults(sim.Faults{Latency: 9 * time.Second})}, func(t *testing.T, n *node) {
		if cost := n.cost(func() { n.check(n.path(ipoibMask, 1)) }, mad.AttrPathRecord); cost != 1 {
			t.Errorf("%d queries", cost)
		}
	})
}

func TestWritesDoNotWaitForEachOther(t *testing.T) {
	const latency = 400 * time.Millisecond
	onFabric(t, setup{before: withFaults(sim.Faults{Latency: latency})}, func(t *testing.T, n *node) {
		var writes []mad.Message
		for id := range mad.ServiceID(40) {
			writes = append(writes, mad.NewRequest(mad.Set, mad.AttrServiceRecord, 7, mad.ServiceRecord{ID: id, GID: n.fabric.GID(0), PKey: mad.DefaultPKey}.Append(nil)))
		}
		if all := took(func() { n.checkAtOnce(writes...) }); all > latency+mostAdded {
			t.Errorf("40 writes took %v", all)
		}
	})
}

func TestMissesStopWaitingForATableThatDoesNotCome(t *testing.T) {
	for _, fault := range []sim.TableFault{sim.TablesAborted, sim.TablesStalled, sim.TablesIgnored} {
		onFabric(t, setup{fabric: sim.Config{Nodes: 201}, before: withFaults(sim.Faults{Tables: fault})}, func(t *testing.T, n *node) {
			if all := took(func() { n.checkEach(n.paths(cmMask, 1, 201)...) }); all > mostAdded {
				t.Errorf("fault %d: 200 lookups took %v", fault, all)
			}
		})
	}
}

func TestAnExpiredRowDoesNotWaitForItsRefetch(t *testing.T) {
	onFabric(t, setup{engine: noHeartbeat}, func(t *testing.T, n *node) {
		n.mustPreload("rdma_cm")
		n.check(n.path(cmMask, 1))
		pass(7 * time.Minute)
		n.delayPaths(time.Hour)
		pass(3*time.Minute + time.Second)
		if one := took(func() { n.check(n.path(cmMask, 2)) }); one > mostAdded || n.outcomes(OutcomeStale) != 1 {
			t.Errorf("%d stale answers, after %v", n.outcomes(OutcomeStale), one)
		}
	})
}

func TestTheFirstLookupIsAsFastAsADirectOneAndItsRepeatIsAHit(t *testing.T) {
	cfg := sim.DefaultConfig()
	onFabric(t, setup{fabric: cfg}, func(t *testing.T, n *node) {
		pass(time.Minute)
		n.exactTime = true
		if first := took(func() { n.check(n.path(cmMask, 1, service(5))) }); first != cfg.TransactionCost {
			t.Errorf("it took %v, and a direct one takes %v", first, cfg.TransactionCost)
		}
		pass(time.Millisecond)
		n.wantPathQueries(0, n.path(cmMask, 1, service(6)))
	})
}

func TestAQueryThatSharesALostOneIsSentAgain(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		req := n.path(plainMask, 1)
		n.fabric.SetFaults(sim.Faults{Silent: true})
		var lost sync.WaitGroup
		defer lost.Wait()
		lost.Go(func() { n.check(req) })
		pass(50 * time.Millisecond)
		n.fabric.SetFaults(sim.Faults{})
		if second := took(func() { n.check(req) }); second > mostAdded {
			t.Errorf("the second took %v", second)
		}
	})
}

func TestAQueryFollowsAFailoverWithoutWaitingForThePoll(t *testing.T) {
	for range 10 { // the poll's phase is random
		onFabric(t, setup{}, func(t *testing.T, n *node) {
			n.check(n.path(plainMask, 1))
			n.fabric.Failover()
			pass(time.Millisecond)
			if one := took(func() { n.check(n.path(plainMask, 2)) }); one > mostAdded {
				t.Errorf("it took %v", one)
			}
		})
	}
}

func TestTheKernelIsDeclinedAtOnceOnlyWhileTheSAStalls(t *testing.T) {
	for _, faults := range []sim.Faults{{Silent: true}, {Latency: 2 * time.Second}} {
		onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
			lookup := func(to int) (wait time.Duration, err error) {
				ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
				defer cancel()
				wait = took(func() { _, err = n.AskOrDecline(ctx, policy.RDMACM, n.path(cmMask, to)) })
				return wait, err
			}
			n.fabric.SetFaults(faults)
			lookup(1)
			if wait, err := lookup(2); wait != 0 || !errors.Is(err, sa.ErrTimeout) {
				t.Errorf("%+v: %v after %v", faults, err, wait)
			}
			n.fabric.SetFaults(sim.Faults{})
			pass(3 * time.Second)
			lookup(3) // finds that the SA is back
			pass(time.Millisecond)
			if _, err := lookup(4); err != nil {
				t.Errorf("after %+v: %v", faults, err)
			}
		})
	}
}

func TestQueriesLeftOverFromAnOutageKeepNoNewOneOut(t *testing.T) {
	onFabric(t, setup{awake: true, engine: noReplica}, func(t *testing.T, n *node) {
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
			return sim.Fate{Drop: p.MAD.Mask() == libmadMask && p.DLID != n.fabric.LID(0)}
		})
		var flood sync.WaitGroup
		defer flood.Wait()
		for i := range maxPending {
			req := n.path(libmadMask, 1, func(p *mad.PathRecord) { p.DGID = mad.NewGID(mad.DefaultPrefix, mad.GUID(i+1)<<32) })
			flood.Go(func() { n.send(req) })
		}
		pass(5 * time.Second)
		n.check(n.path(plainMask, 1))
	})
}
