package proxy

import (
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestANoticeDropsOnlyItsPort(t *testing.T) {
	onFabric(t, setup{engine: noReplica}, func(t *testing.T, n *node) {
		affected := []mad.Message{n.path(plainMask, 1), n.path(lidsMask, 1), asTable(n.path(libmadMask, 1)), asTable(n.path(0x1008, 0))}
		others := append(n.paths(plainMask, 2, 6), n.paths(lidsMask, 2, 6)...)
		n.checkEach(append(affected, others...)...)
		for _, change := range []func(int){n.fabric.Down, n.fabric.Up, n.fabric.Down, n.fabric.UpWithNewLID} {
			change(1)
			pass(time.Millisecond)
			n.wantPathQueries(len(affected), affected...)
			n.wantPathQueries(0, others...)
		}
	})
}

func TestAPathToAPortThatIsLeavingIsNotKept(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 2))
		n.fabric.Notify(portNotice(mad.TrapPortDown, n.fabric.GID(1))) // the SA still has it
		pass(time.Millisecond)
		n.wantPathQueries(2, n.path(plainMask, 1), n.path(plainMask, 1))
		n.fabric.Notify(portNotice(mad.TrapPortUp, n.fabric.GID(1)))
		pass(time.Millisecond)
		n.wantPathQueries(1, n.path(plainMask, 1), n.path(plainMask, 1))
	})
}

func portNotice(trap mad.Trap, gid mad.GID) mad.Notice {
	n := mad.Notice{Generic: true, Type: 3, Producer: 4, Trap: trap}
	n.SetSubject(gid)
	return n
}

// delayPaths holds the SA's answers about paths back.
func (n *node) delayPaths(d time.Duration) {
	n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
		if p.SLID == n.fabric.LID(n.fabric.SM()) && p.MAD.Attr() == mad.AttrPathRecord {
			return sim.Fate{Delay: d}
		}
		return sim.Fate{}
	})
}

func TestAReplyOvertakenByANoticeIsNeitherKeptNorShared(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 2))
		n.delayPaths(100 * time.Millisecond)
		req := n.path(plainMask, 1)
		var early sync.WaitGroup
		early.Go(func() { n.send(req) })
		pass(10 * time.Millisecond)
		n.fabric.Down(1)
		pass(time.Millisecond)
		n.fabric.UpWithNewLID(1)
		pass(time.Millisecond)
		n.checkEach(req, req)
		early.Wait()
	})
}

func TestTheFirstEntryCannotMissANotice(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Attr() == mad.AttrInformInfo} })
		req := n.path(plainMask, 1)
		n.check(req)
		n.fabric.Down(1)
		n.fabric.SetFilter(nil)
		pass(time.Second) // the subscription's retry
		if !n.Status().Subscribed {
			t.Fatal("not subscribed")
		}
		n.check(req)
	})
}

func TestChangesThatNoNoticeTellsAreFoundInTime(t *testing.T) {
	const beat = 12500 * time.Millisecond
	for _, c := range []struct {
		name   string
		change func(*sim.Fabric)
		within time.Duration
	}{
		{"failover", func(f *sim.Fabric) { f.Failover(); f.SetLink(slowLink, 1) }, time.Second},
		{"own P_Keys", func(f *sim.Fabric) { f.SetPKeys(0, 0x7fff) }, time.Second},
		{"own LID", func(f *sim.Fabric) { f.ReassignLIDs() }, time.Second},
		{"restart", func(f *sim.Fabric) { f.RestartSM(false); f.SetLink(slowLink, 1) }, beat},
		{"restart from a file", func(f *sim.Fabric) { f.RestartSM(true); f.ReassignLIDs(0) }, beat},
		{"link change", func(f *sim.Fabric) { f.FlapLink(slowLink, 0) }, 1200 * time.Millisecond},
		{"a peer's partitions", func(f *sim.Fabric) { f.SetPKeys(1, 0x8001) }, 10 * time.Minute},
		{"QoS switched on", func(f *sim.Fabric) { f.SetQoS(true, sim.QoSRule{FirstID: 7, SL: 4}) }, 10 * time.Minute},
	} {
		t.Run(c.name, func(t *testing.T) {
			onFabric(t, setup{engine: noReplica}, func(t *testing.T, n *node) {
				n.checkEach(n.paths(cmMask, 1, 16)...)
				req := n.path(cmMask, 1, service(7))
				before := essence(n.check(req))
				c.change(n.fabric)
				pass(c.within)
				n.client = n.clientOn(n.fabric.Port(0))
				if essence(n.check(req)) == before && c.name != "own P_Keys" {
					t.Error("the change left the path as it was")
				}
				if s := n.Status(); !s.Subscribed || s.Subscriptions != 3 || s.Entries > 1 && c.within < time.Minute {
					t.Errorf("status: %+v", s)
				}
			})
		})
	}
}

func TestAStormOfNoticesIsNoStormOfQueries(t *testing.T) {
	onFabric(t, setup{engine: noReplica}, func(t *testing.T, n *node) {
		n.checkEach(n.paths(plainMask, 1, 8)...)
		cost := n.cost(func() {
			for range 500 {
				n.fabric.Down(9)
				pass(5 * time.Millisecond)
				n.fabric.Up(9)
				pass(5 * time.Millisecond)
			}
		})
		if s := n.Status(); cost == 0 || cost > 15 || s.Entries != 7 || s.Notices < 1000 {
			t.Errorf("%d notices in 5 s cost %d queries, and left %d entries", s.Notices, cost, s.Entries)
		}
	})
}

func TestEntriesInUseAreRefreshedAndOthersExpire(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		used := n.path(plainMask, 1)
		n.checkEach(used, used, n.path(plainMask, 2))
		for range 8 {
			pass(6 * time.Minute)
			n.check(used)
		}
		if s := n.Status(); s.Misses != 2 || s.Entries != 1 {
			t.Errorf("%d misses and %d entries, want 2 and 1", s.Misses, s.Entries)
		}
	})
}

func TestAnIdleProxyCostsTheSANothing(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		for range 2 {
			if cost := n.cost(func() { pass(time.Hour) }); cost != 0 || n.fabric.Stats().Subscriptions != 0 || !n.portIdle() {
				t.Errorf("idle: %d queries, %d subscriptions", cost, n.fabric.Stats().Subscriptions)
			}
			n.fabric.ReassignLIDs() // found when the next query comes
			n.client = n.clientOn(n.fabric.Port(0))
			n.checkEach(n.paths(cmMask, 1, 16)...)
			pass(31 * time.Minute)
		}
	})
}

func TestAQuietEngineStopsPollingButReadsThePortBeforeItAnswers(t *testing.T) {
	onFabric(t, setup{engine: func(c *Config) { c.Notices.Heartbeat = time.Hour }}, func(t *testing.T, n *node) {
		req := n.path(plainMask, 1)
		n.check(req)
		pass(fabric.PortQuiet + fabric.PortPoll)
		n.fabric.Failover()
		n.fabric.SetLink(slowLink, 1)
		if cost := n.cost(func() { pass(time.Minute) }); cost != 0 {
			t.Errorf("it went on polling, and sent the new SM %d queries", cost)
		}
		n.check(req)
	})
}

func TestAQuietEngineFindsANewSMByItsHeartbeat(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 1))
		pass(fabric.PortQuiet + fabric.PortPoll)
		n.fabric.Failover()
		pass(31 * time.Second)
		n.loop.Do(func() { // Status would read the port
			if smLID := n.Engine.fabric.View().Port.SMLID; smLID != n.fabric.LID(n.fabric.SM()) || !n.store.Empty() {
				t.Errorf("SM LID %d, and %+v", smLID, n.store.Usage(0))
			}
		})
	})
}

func TestWithoutASubscriptionTheShortTTLApplies(t *testing.T) {
	onFabric(t, setup{before: func(f *sim.Fabric) { f.Port(0).Register(nil, mad.Report) }}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 1))
		n.wantDegraded("holds Report")
		pass(time.Minute)
		n.check(n.path(plainMask, 1))
		if s := n.Status(); s.Misses != 2 || n.fabric.Stats().Subscriptions != 0 {
			t.Errorf("status: %+v", s)
		}
	})
}

func TestAnOutageIsBridgedUpToServeStale(t *testing.T) {
	onFabric(t, setup{engine: noReplica}, func(t *testing.T, n *node) {
		held := n.paths(plainMask, 1, 10)
		n.checkEach(held...)
		n.fabric.SetFaults(sim.Faults{Silent: true})
		pass(15 * time.Minute)
		start := time.Now()
		n.checkEach(held...)
		if took := time.Since(start); took > stalePatience || n.outcomes(OutcomeStale) != 9 {
			t.Errorf("%d stale answers took %v", n.outcomes(OutcomeStale), took)
		}
		n.wantDegraded("does not answer")
		if _, err := n.send(n.path(plainMask, 12)); err == nil {
			t.Error("a miss was answered")
		}
		pass(5 * time.Minute)
		if _, err := n.send(held[0]); err == nil {
			t.Error("a path was served past serve_stale")
		}
		n.fabric.SetFaults(sim.Faults{})
		if cost := n.cost(func() { pass(time.Minute) }); cost > 10 {
			t.Errorf("recovery cost %d queries", cost)
		}
		n.checkEach(held...)
		n.wantDegraded("")
	})
}

func TestServeStaleEndsOnTimeBetweenHeartbeats(t *testing.T) {
	onFabric(t, setup{before: func(f *sim.Fabric) { f.SetQoS(true) }, engine: func(c *Config) { cacheIPoIB(c); c.Notices.Heartbeat = time.Hour }}, func(t *testing.T, n *node) {
		n.mustPreload("ipoib")
		reqs := []mad.Message{n.path(ipoibMask, 1), n.path(lidsMask, 1)}
		n.checkEach(reqs...)
		n.fabric.SetFaults(sim.Faults{Silent: true})
		pass(20*time.Minute - time.Second)
		n.checkEach(reqs...)
		pass(time.Second)
		for _, req := range reqs {
			if _, err := n.send(req); err == nil {
				t.Errorf("mask %v was served past serve_stale", req.Mask())
			}
		}
	})
}

func TestASlowSAsExpiredPathsAreServedButNotInvalidatedOnes(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		reqs := n.paths(plainMask, 1, 3)
		n.checkEach(reqs...)
		pass(11 * time.Minute)
		n.fabric.Down(2)
		n.delayPaths(900 * time.Millisecond)
		pass(time.Millisecond)
		for i, want := range []time.Duration{stalePatience, 900 * time.Millisecond} {
			start := time.Now()
			if n.check(reqs[i]); time.Since(start) != want {
				t.Errorf("answer %d took %v, want %v", i, time.Since(start), want)
			}
		}
	})
}

func TestForgedMessagesChangeNothing(t *testing.T) {
	for name, forge := range map[string]func(n *node, p *sim.Packet){
		"not from the SM":  func(n *node, p *sim.Packet) { p.SLID, p.MAD.Data()[41] = n.fabric.LID(5), 99 },
		"another port":     func(n *node, p *sim.Packet) { p.MAD.Data()[23]++ },
		"another key":      func(n *node, p *sim.Packet) { p.MAD.Data()[51] = 3 },
		"another question": func(n *node, p *sim.Packet) { p.MAD.SetAttr(mad.AttrNodeRecord) },
	} {
		onFabric(t, setup{}, func(t *testing.T, n *node) {
			n.check(n.path(plainMask, 2))
			n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
				if !n.fromSA(p, mad.GetResp) {
					return sim.Fate{}
				}
				p.MAD = append(mad.Message{}, p.MAD...)
				forge(n, &p)
				n.fabric.Inject(p)
				return sim.Fate{Drop: true}
			})
			n.Ask(t.Context(), policy.API, n.path(plainMask, 1))
			report := mad.NewRequest(mad.Report, mad.AttrNotice, 0, portNotice(mad.TrapPortDown, n.fabric.GID(2)).Append(nil))
			n.fabric.Inject(sim.Packet{SLID: n.fabric.LID(5), DLID: n.fabric.LID(0), SQP: 1, DQP: 1, PKey: mad.DefaultPKey, MAD: report})
			pass(time.Millisecond)
			if s := n.Status(); s.Entries != 1 || s.Drops["forged_report"] != 1 {
				t.Errorf("%s: %d entries, drops %v", name, s.Entries, s.Drops)
			}
		})
	}
}

func TestFlushByPort(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		reqs := append(n.paths(cmMask, 1, 16), n.paths(lidsMask, 1, 5)...)
		n.checkEach(reqs...)
		if byGID, byLID := n.FlushGID(n.fabric.GID(1)), n.FlushLID(n.fabric.LID(12)); byGID != 3 || byLID != 1 {
			t.Errorf("flushed %d by GID and %d by LID, want 3 and 1", byGID, byLID)
		}
		n.wantPathQueries(3, reqs...)
		if entries := n.Entries(); entries[0].Source != "replica" || entries[1].Path.DLID != n.fabric.LID(4) {
			t.Errorf("entries: %+v", entries[:2])
		}
		if n.Flush(); len(n.Entries()) != 0 {
			t.Error("entries after a flush")
		}
	})
}

func TestOverloadIsShedAndStarvesNobody(t *testing.T) {
	onFabric(t, setup{engine: noReplica}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 1))
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Mask() == libmadMask} })
		var flood sync.WaitGroup
		for i := range 3 * maxPending {
			req := n.path(libmadMask, 1, func(p *mad.PathRecord) { p.DGID = mad.NewGID(mad.DefaultPrefix, mad.GUID(i+1)<<32) })
			flood.Go(func() { n.Ask(t.Context(), policy.API, req) })
		}
		pass(time.Millisecond)
		start := time.Now()
		n.checkEach(n.path(plainMask, 1), n.path(plainMask, 2))
		if s := n.Status(); time.Since(start) > 0 || s.Drops["overload"] != 2*maxPending || s.SA.Queued+s.SA.InFlight != maxPending {
			t.Errorf("another client waited %v; drops %v, SA client %+v", time.Since(start), s.Drops, s.SA)
		}
		flood.Wait()
		if left := n.waiting(); left != 0 {
			t.Errorf("%d queries are still pending", left)
		}
	})
}

func TestAnOlderAnswerDoesNotReplaceANewerOne(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		req := n.path(plainMask, 1)
		n.SetPolicy(always(policy.Decision{Action: policy.Refresh}))
		n.delayPaths(100 * time.Millisecond)
		var early sync.WaitGroup
		early.Go(func() { n.send(req) })
		pass(10 * time.Millisecond)
		n.fabric.SetFilter(nil)
		n.fabric.SetLink(slowLink, 1)
		n.check(req)
		early.Wait()
		n.SetPolicy(nil)
		n.wantPathQueries(0, req)
	})
}

func TestNoExpiredPathIsServedOnceTheSAIsBack(t *testing.T) {
	onFabric(t, setup{awake: true, engine: noHeartbeat}, func(t *testing.T, n *node) {
		req := n.path(plainMask, 1)
		n.check(req)
		n.fabric.SetFaults(sim.Faults{Silent: true})
		if pass(9 * time.Minute); !n.Status().SASilent {
			t.Fatal("the outage was not noticed")
		}
		n.fabric.SetFaults(sim.Faults{})
		n.fabric.SetLink(slowLink, 1)
		pass(time.Minute + time.Second)
		n.check(req)
	})
}

func TestQoSSwitchedOnUnseenEndsTheSharingOfKeys(t *testing.T) {
	for name, hide := range map[string]func(*node){
		"an outage": func(n *node) { n.fabric.SetFaults(sim.Faults{Silent: true}) },
		"an outage, and a slow answer to the question": func(n *node) {
			n.fabric.SetFaults(sim.Faults{Silent: true})
			n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
				if p.MAD.Attr() == mad.AttrClassPortInfo {
					return sim.Fate{Delay: 50 * time.Millisecond}
				}
				return sim.Fate{}
			})
		},
		"an SA that ignores the question": func(n *node) {
			n.fabric.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Attr() == mad.AttrClassPortInfo} })
		},
	} {
		onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
			n.checkEach(n.path(cmMask, 1), n.path(cmMask, 1))
			hide(n)
			n.fabric.SetQoS(true, sim.QoSRule{FirstID: 7, SL: 4})
			pass(11 * time.Minute)
			n.fabric.SetFaults(sim.Faults{})
			n.check(n.path(cmMask, 2, service(6)))
			if sl := firstPath(t, n.check(n.path(cmMask, 2, service(7)))).SL; sl != 4 {
				t.Errorf("after %s: SL %d", name, sl)
			}
		})
	}
}
