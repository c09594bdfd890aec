package proxy

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

func TestARepeatCostsTheSANothing(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		reqs := []mad.Message{n.path(plainMask, 1), n.path(lidsMask, 1), asTable(n.path(libmadMask, 2)), asTable(n.path(0x1008, 0))}
		n.wantPathQueries(4, reqs...)
		n.wantPathQueries(0, reqs...)
		n.wantPathQueries(0, n.path(plainMask, 1, func(p *mad.PathRecord) { p.SL, p.DLID = 7, 99 })) // not masked
		if s := n.Status(); s.Hits != 5 || s.Misses != 4 || s.Entries != 4 || !s.Subscribed || s.QoS != "off" {
			t.Errorf("status: %+v", s)
		}
		n.wantDegraded("")
	})
}

func TestLookupsThatDifferInServiceIDShareOneQuery(t *testing.T) {
	for _, echo := range []bool{false, true} {
		cfg := sim.DefaultConfig()
		cfg.Echo = echo
		onFabric(t, setup{awake: true, fabric: cfg}, func(t *testing.T, n *node) {
			n.check(n.path(cmMask, 2)) // a zero must not hide the echo from the next
			n.wantPathQueries(0, n.path(cmMask, 2, func(p *mad.PathRecord) { p.ServiceID, p.QoSClass = 9, 5 }))
			n.Flush()
			pass(time.Minute) // asleep again, so QoS is unknown
			var reqs []mad.Message
			for id := range mad.ServiceID(200) {
				reqs = append(reqs, n.path(cmMask, 1, service(id)))
			}
			if got := n.cost(func() { n.checkAtOnce(reqs...) }, mad.AttrPathRecord); got != 2 {
				t.Errorf("echo %v: 200 lookups cost %d path queries, want the first's and one for all others", echo, got)
			}
		})
	}
}

func TestServiceIDStaysInTheKeyUnlessQoSIsKnownToBeOff(t *testing.T) {
	rules := func(f *sim.Fabric) { f.SetQoS(true, sim.QoSRule{FirstID: 1, SL: 1}, sim.QoSRule{FirstID: 2, SL: 2}) }
	mute := func(f *sim.Fabric) {
		rules(f)
		f.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Attr() == mad.AttrClassPortInfo} })
	}
	for _, before := range []func(*sim.Fabric){rules, mute} {
		onFabric(t, setup{before: before}, func(t *testing.T, n *node) {
			for id := range mad.ServiceID(3) {
				if sl := firstPath(t, n.check(n.path(cmMask, 1, service(id)))).SL; sl != mad.SL(id) {
					t.Errorf("ServiceID %v got SL %d", id, sl)
				}
			}
			n.wantPathQueries(0, n.path(cmMask, 1, service(1)), n.path(cmMask, 1, service(2)))
		})
	}
}

func TestRandomQueriesGetTheSAsAnswers(t *testing.T) {
	partitions := func(f *sim.Fabric) {
		for i := range 20 {
			f.SetPKeys(i, mad.DefaultPKey, mad.PKey(0x8001+i%2))
		}
	}
	onFabric(t, setup{fabric: sim.Config{Nodes: 40, LMC: 1, Echo: true}, before: partitions}, func(t *testing.T, n *node) {
		r, found := rand.New(rand.NewPCG(1, 2)), 0
		masks := []mad.Mask{plainMask, cmMask, 0x3c0f, 0x300f, 0x2030, 0x124c, libmadMask, lidsMask, 0x1008, 0x1c, 0xd, 1<<40 | 0xc}
		for range 4000 {
			mask := masks[r.IntN(len(masks))] | mad.Mask(r.IntN(3)/2*r.IntN(256))<<15
			req := n.path(mask, r.IntN(40), func(p *mad.PathRecord) {
				p.ServiceID, p.QoSClass, p.PKey = mad.ServiceID(r.IntN(3)), mad.QoSClass(r.IntN(2)), []mad.PKey{0xffff, 0xffff, 0x8001}[r.IntN(3)]
				p.MTUSelector, p.MTU, p.RateSelector, p.Rate = mad.Selector(r.IntN(4)), 4, mad.Selector(r.IntN(2)), 7
				p.DLID += mad.LID(r.IntN(2))
				p.DGID[9] ^= byte(r.IntN(10) / 9)
			})
			if r.IntN(4) == 0 {
				asTable(req)
			}
			for range n.check(req).Records() {
				found++
				break
			}
		}
		if s := n.Status(); found < 1500 || s.Hits < 1000 || s.Tables == 0 {
			t.Errorf("the test is too weak: %d answers with paths, %d hits, %d tables", found, s.Hits, s.Tables)
		}
	})
}

func TestNoPathIsRememberedBriefly(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		unknown := n.path(libmadMask, 1, func(p *mad.PathRecord) { p.DGID[9]++ })
		n.wantPathQueries(1, unknown, unknown)
		pass(5 * time.Second)
		n.wantPathQueries(1, unknown, unknown)
	})
}

func TestWhatCannotBeKeptCorrectIsAlwaysRelayed(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		for _, req := range []mad.Message{
			n.path(libmadMask, 1, func(p *mad.PathRecord) { p.DGID[0] = 0xff }),
			n.path(libmadMask|1, 1),
			n.path(libmadMask|mad.PathMTU|mad.PathMTUSelector, 1), // an invalid MTU
		} {
			n.wantPathQueries(2, req, req)
		}
		n.fabric.SetFaults(sim.Faults{Tables: sim.TablesCut})
		for range 2 {
			if _, err := n.Ask(t.Context(), policy.API, asTable(n.path(0x1008, 0))); !errors.Is(err, sa.ErrCut) {
				t.Errorf("a cut table came with error %v", err)
			}
		}
		if s := n.Status(); s.Entries != 0 {
			t.Errorf("%d entries", s.Entries)
		}
	})
}

func TestALargeTableCrossesWholeUnderLoss(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{Nodes: 2000, Seed: 3}}, func(t *testing.T, n *node) {
		n.client, _ = sa.New(n.fabric.Port(0), sa.Config{Timeout: time.Second, Retries: 30, Window: 1, Queue: 1})
		defer n.client.Close()
		n.client.SetSA(port.Addr{LID: n.fabric.LID(0), QP: port.GSIQP})
		n.fabric.SetFaults(sim.Faults{Loss: 0.05})
		for _, req := range []mad.Message{asTable(n.path(0x1008, 0)), mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)} {
			if records := len(slices.Collect(n.check(req).Records())); records < 2000 {
				t.Errorf("%d %vs", records, req.Attr())
			}
		}
		if lost := n.fabric.Stats().Lost; lost < 100 {
			t.Errorf("only %d packets were lost", lost)
		}
	})
}

func TestTheLRUKeepsItsBounds(t *testing.T) {
	for _, bound := range []func(*CacheConfig){func(c *CacheConfig) { c.Entries = 10 }, func(c *CacheConfig) { c.Bytes = 8000 }} {
		onFabric(t, setup{fabric: sim.Config{Nodes: 50}, engine: func(c *Config) { noReplica(c); bound(&c.Cache) }}, func(t *testing.T, n *node) {
			n.checkEach(n.paths(plainMask, 1, 50)...)
			if s := n.Status(); s.Entries != 10 {
				t.Errorf("%d entries in %d bytes, want 10", s.Entries, s.Bytes)
			}
			n.wantPathQueries(0, n.paths(plainMask, 40, 50)...)
		})
	}
}

func TestPolicyActions(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		req := n.path(plainMask, 1)
		n.SetPolicy(always(policy.Decision{Action: policy.Forward}))
		n.wantPathQueries(2, req, req)
		n.SetPolicy(always(policy.Decision{Action: policy.Refresh}))
		n.wantPathQueries(2, req, req)
		n.SetPolicy(nil)
		n.wantPathQueries(0, req)
		pass(2 * time.Second)
		n.SetPolicy(always(policy.Decision{TTL: time.Second}))
		n.wantPathQueries(1, req, req)
		n.SetPolicy(always(policy.Decision{Action: policy.Deny}))
		if cost := n.cost(func() {
			if resp, err := n.send(req); err != nil || resp.Status() != mad.StatusDenied {
				t.Errorf("denied: %x, %v", resp, err)
			}
		}); cost != 0 {
			t.Errorf("a denial cost %d queries", cost)
		}
	})
}

func TestCallersChooseTheSourceOnlyIfAllowed(t *testing.T) {
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		if _, err := n.AskFrom(t.Context(), FromSA, n.path(plainMask, 1)); !errors.Is(err, ErrOverride) {
			t.Errorf("got %v", err)
		}
	})
	onFabric(t, setup{awake: true, engine: func(c *Config) { c.APIOverride = true }}, func(t *testing.T, n *node) {
		for i, step := range []struct {
			source Source
			err    error
			cost   int
		}{{FromCache, ErrNotHeld, 0}, {FromSA, nil, 1}, {FromSA, nil, 1}, {FromCache, nil, 0}} {
			var err error
			cost := n.cost(func() { _, err = n.AskFrom(t.Context(), step.source, n.path(plainMask, 1)) }, mad.AttrPathRecord)
			if !errors.Is(err, step.err) || cost != step.cost {
				t.Errorf("step %d: %v at %d queries", i, err, cost)
			}
		}
	})
}

func TestTryAskAnswersOnlyHits(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		req := n.path(plainMask, 1)
		if cost := n.cost(func() { n.TryAsk(policy.SRP, req) }); cost != 0 || len(n.Status().Queries) != 0 {
			t.Errorf("a miss cost %d queries, and was counted as %v", cost, n.Status().Queries)
		}
		if want := essence(n.check(req)); essence(n.TryAsk(policy.SRP, req)) != want || n.Status().Hits != 1 {
			t.Error("a hit differs, or was not counted")
		}
		n.SetPolicy(always(policy.Decision{Action: policy.Deny}))
		if n.TryAsk(policy.SRP, req) != nil {
			t.Error("a denied query was answered")
		}
	})
}

func TestLocalQoS(t *testing.T) {
	qos := func(f *sim.Fabric) { f.SetQoS(true, sim.QoSRule{FirstID: 100, LastID: 199, SL: 3}) }
	onFabric(t, setup{before: qos}, func(t *testing.T, n *node) {
		n.SetPolicy(always(policy.Decision{QoS: &policy.QoS{ServiceID: new(mad.ServiceID(100))}}))
		n.wantPathQueries(1, n.path(cmMask, 1, service(150)), n.path(cmMask, 1, service(151)))

		n.SetPolicy(always(policy.Decision{QoS: &policy.QoS{ServiceID: new(mad.ServiceID(100)), SL: new(mad.SL(6)), MTU: 3, Rate: 7}}))
		resp, _ := n.send(n.path(cmMask, 1, service(152)))
		if p := firstPath(t, resp); p.SL != 6 || p.MTU != 3 || p.Rate != 7 {
			t.Errorf("mapped: %+v", p)
		}
		// The client's own demands go to the SA, and the held path is unchanged.
		n.check(n.path(cmMask|mad.PathMTU|mad.PathMTUSelector, 1, func(p *mad.PathRecord) { p.MTUSelector, p.MTU = mad.Exactly, 5 }))
		n.SetPolicy(nil)
		n.wantPathQueries(0, n.path(cmMask, 1, service(100)))
	})
}

func TestSpreadRotatesOverAllPaths(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{LMC: 1}}, func(t *testing.T, n *node) {
		all := slices.Collect(n.check(asTable(n.path(libmadMask, 1))).Records())
		n.SetPolicy(always(policy.Decision{Spread: true}))
		seen := map[string]int{}
		for range 8 {
			resp, _ := n.send(n.path(plainMask, 1))
			seen[string(firstPath(t, resp).Append(nil))]++
		}
		for _, record := range all {
			if len(all) != 4 || seen[string(record)] != 2 {
				t.Fatalf("one of %d paths came %d times in 8", len(all), seen[string(record)])
			}
		}
		n.check(n.path(plainMask, 1, func(p *mad.PathRecord) { p.DGID[9]++ }))
	})
}

func TestStrangersAreServedOnlyIfAllowedAndNeverWrite(t *testing.T) {
	register := mad.NewRequest(mad.Set, mad.AttrServiceRecord, 3, mad.ServiceRecord{ID: 1}.Append(nil))
	onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 1))
		if _, err := n.clientOn(n.fabric.Port(3)).Do(t.Context(), n.path(plainMask, 1)); err == nil || n.Status().Drops["stranger"] != 1 {
			t.Errorf("a stranger was served: %v", err)
		}
	})
	onFabric(t, setup{awake: true, engine: func(c *Config) { c.Remote = true }}, func(t *testing.T, n *node) {
		n.client = n.clientOn(n.fabric.Port(3))
		n.wantPathQueries(1, n.path(plainMask, 1), n.path(plainMask, 1))
		if resp, err := n.send(register); err != nil || resp.Status() != mad.StatusDenied {
			t.Errorf("a stranger's Set: %x, %v", resp, err)
		}
	})
}

// raw registers a bare agent on node 0, and returns what it has received so far.
func (n *node) raw(qp mad.QPN) (port.Agent, func() []port.Packet) {
	var mu sync.Mutex
	var got []port.Packet
	agent, err := n.fabric.QP(0, qp).Register(func(p port.Packet) {
		mu.Lock()
		defer mu.Unlock()
		p.Message = slices.Clone(p.Message)
		got = append(got, p)
	})
	if err != nil {
		n.t.Fatal(err)
	}
	return agent, func() []port.Packet {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(got)
	}
}

func TestRelayKeepsTheClientsTIDAndRoute(t *testing.T) {
	onFabric(t, setup{before: func(f *sim.Fabric) { f.SetPKeys(0, mad.DefaultPKey, 0x8005) }}, func(t *testing.T, n *node) {
		var legs []sim.Packet
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate { legs = append(legs, p); return sim.Fate{} })
		agent, received := n.raw(77)
		req := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
		req.SetTID(0xabcd)
		agent.Send(req, port.Addr{LID: n.fabric.LID(0), QP: port.GSIQP, SL: 5, PKeyIndex: 1}, time.Second)
		pass(time.Second)
		if got := received(); len(got) != 1 || essence(got[0].Message) != essence(n.fabric.Answer(0, req)) || len(legs) != 4 {
			t.Fatalf("%d responses over %d legs", len(got), len(legs))
		}
		if up, back := legs[1], legs[3]; up.SL != 5 || up.PKey != 0x8005 || back.SL != 5 || back.PKey != 0x8005 ||
			back.DQP != 77 || back.MAD.TID() != legs[0].MAD.TID() {
			t.Errorf("to the SA: %+v\nto the client: %+v", up, back)
		}
	})
}

func TestRetransmissionsAreAbsorbedButARepeatedTIDIsNot(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{TransactionCost: time.Millisecond}}, func(t *testing.T, n *node) {
		n.SetPolicy(always(policy.Decision{Action: policy.Forward}))
		cost := n.cost(func() {
			for _, to := range []int{1, 1, 1, 2} {
				n.fabric.Inject(sim.Packet{SLID: n.fabric.LID(0), DLID: n.fabric.LID(0), SQP: 9, DQP: 1, PKey: mad.DefaultPKey, MAD: n.path(lidsMask, to)})
			}
			pass(time.Second)
		})
		if cost != 2 || n.Status().Drops["retransmission"] != 2 {
			t.Errorf("%d queries, drops %v", cost, n.Status().Drops)
		}
	})
}

// A retry of the proxy's own could put a lost Set after the Delete that followed it.
func TestAClientsWritesReachTheSAOnlyWhenTheClientSendsThem(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		var sent []mad.Method
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
			if p.DLID == n.fabric.LID(0) {
				return sim.Fate{}
			}
			sent = append(sent, p.MAD.Method())
			return sim.Fate{Drop: len(sent) == 1}
		})
		record := mad.ServiceRecord{ID: 1, GID: n.fabric.GID(0), PKey: mad.DefaultPKey}.Append(nil)
		send := func(method mad.Method, want ...mad.Method) {
			t.Helper()
			n.fabric.Inject(sim.Packet{
				SLID: n.fabric.LID(0), DLID: n.fabric.LID(0), SQP: 9, DQP: 1, PKey: mad.DefaultPKey,
				MAD: mad.NewRequest(method, mad.AttrServiceRecord, 7, record),
			})
			pass(4 * time.Second)
			if !slices.Equal(sent, want) {
				t.Errorf("the SA was sent %v, want %v", sent, want)
			}
		}
		send(mad.Set, mad.Set)
		send(mad.Delete, mad.Set, mad.Delete)
		send(mad.Set, mad.Set, mad.Delete, mad.Set) // the client's retransmission
	})
}

func TestAWriteThatItsClientHasGivenUpIsNotSent(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.fabric.SetFaults(sim.Faults{Silent: true})
		agent, _ := n.raw(77)
		for id := range mad.ServiceID(5) {
			req := mad.NewRequest(mad.Set, mad.AttrServiceRecord, 7, mad.ServiceRecord{ID: id, GID: n.fabric.GID(0), PKey: mad.DefaultPKey}.Append(nil))
			req.SetTID(mad.TID(id))
			agent.Send(req, port.Addr{LID: n.fabric.LID(0), QP: port.GSIQP}, time.Second)
		}
		pass(12 * time.Second)
		n.fabric.SetFaults(sim.Faults{})
		if late := n.cost(func() { pass(time.Minute) }, mad.AttrServiceRecord); late != 0 {
			t.Errorf("%d writes reached the SA over 12 s after they were made", late)
		}
	})
}

func TestBadMADsAreCountedOrRefused(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		var statuses []mad.Status
		n.SetTap(func(ev Event) {
			if ev.Sent {
				statuses = append(statuses, ev.Message.Status())
			}
		})
		edited := func(at int, v byte) mad.Message { m := n.path(plainMask, 1); m[at] = v; return m }
		for _, m := range []mad.Message{nil, n.path(plainMask, 1)[:30], n.path(plainMask, 1)[:100], edited(1, 4), edited(2, 9), edited(0, 2), edited(3, 0x33)} {
			n.front.serve(port.Packet{Message: m, From: port.Addr{LID: n.fabric.LID(0), QP: 5}})
		}
		want := []mad.Status{mad.StatusBadVersion, mad.StatusBadVersion, mad.StatusUnsupportedMethod}
		if d := n.Status().Drops; d["malformed"] != 4 || d["unsupported"] != 3 || !slices.Equal(statuses, want) {
			t.Errorf("drops %v, statuses %v", d, statuses)
		}
	})
}

func TestTheFirstMissGetsItsRulesSL(t *testing.T) {
	onFabric(t, setup{fabric: sim.DefaultConfig(), before: func(f *sim.Fabric) { f.SetQoS(true) }}, func(t *testing.T, n *node) {
		n.SetPolicy(always(policy.Decision{QoS: &policy.QoS{SL: new(mad.SL(6))}}))
		if resp, _ := n.send(n.path(ipoibMask, 1)); firstPath(t, resp).SL != 6 {
			t.Errorf("SL %d", firstPath(t, resp).SL)
		}
	})
}

func TestANodesOwnRulesComeBeforeItsMasters(t *testing.T) {
	both := policies{
		own:    mustRules(t, policy.Rule{Name: "own", Match: policy.Match{Clients: []policy.Client{policy.SRP}}}),
		master: mustRules(t, policy.Rule{Name: "master's", Action: policy.Deny}),
	}
	for client, want := range map[policy.Client]string{policy.SRP: "own", policy.RDMACM: "master's"} {
		var d policy.Decision
		both.decide(&d, client, "", mad.NewRequest(mad.Get, mad.AttrPathRecord, 0, nil))
		if d.Rule != want {
			t.Errorf("%v: rule %q", client, d.Rule)
		}
	}
}
