package proxy

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

func largeFabric() setup {
	cfg := sim.DefaultConfig()
	cfg.Nodes = 2001
	return setup{fabric: cfg}
}

func (n *node) mustPreload(only ...string) (steps []Preloaded) {
	n.t.Helper()
	if err := n.Preload(n.t.Context(), only, func(p Preloaded) { steps = append(steps, p) }); err != nil {
		n.t.Fatal(err)
	}
	return steps
}

func TestAColdLaunchCostsAboutOneTable(t *testing.T) {
	for name, lookups := range map[string]func(*node, []mad.Message){
		"in turn":      func(n *node, reqs []mad.Message) { n.checkEach(reqs...) },
		"at once":      func(n *node, reqs []mad.Message) { n.checkAtOnce(reqs...) },
		"from the top": func(n *node, reqs []mad.Message) { slices.Reverse(reqs); n.checkEach(reqs...) },
	} {
		onFabric(t, largeFabric(), func(t *testing.T, n *node) {
			reqs := append(n.paths(cmMask, 1, 2001), n.paths(cmMask, 1, 2001)...)
			if cost := n.cost(func() { lookups(n, reqs) }); cost > 100 || n.Status().Tables != 1 {
				t.Errorf("%s: %d transactions and %d tables", name, cost, n.Status().Tables)
			}
		})
	}
}

func TestASmallJobOnALargeFabricFetchesNoTable(t *testing.T) {
	for _, first := range []int{1, 1000} {
		onFabric(t, largeFabric(), func(t *testing.T, n *node) {
			n.checkAtOnce(n.paths(cmMask, first, first+16)...)
			if records := n.fabric.Stats().Records; records > 30 {
				t.Errorf("16 peers from %d on cost %d records", first, records)
			}
		})
	}
}

func TestAfterPreloadLookupsCostNothing(t *testing.T) {
	onFabric(t, setup{fabric: largeFabric().fabric, engine: cacheIPoIB}, func(t *testing.T, n *node) {
		if cost := n.cost(func() { n.mustPreload("rdma_cm") }, mad.AttrPathRecord); cost != 1 {
			t.Errorf("one table took %d queries", cost)
		}
		if steps := n.mustPreload(); len(steps) != 6 || steps[0].Records != 2003 {
			t.Errorf("progress: %+v", steps)
		}
		if cost := n.cost(func() {
			for _, mask := range []mad.Mask{ipoibMask, cmMask, 0x3c0f, srpMask} {
				n.checkEach(n.paths(mask, 0, 2001)...)
			}
		}); cost != 0 {
			t.Errorf("%d queries", cost)
		}
		if err := n.Preload(t.Context(), []string{"nfs"}, nil); err == nil {
			t.Error("an unknown table was accepted")
		}
	})
}

func TestPreloadSkipsWhatQoSMakesUseless(t *testing.T) {
	onFabric(t, setup{before: func(f *sim.Fabric) { f.SetQoS(true) }, engine: cacheIPoIB}, func(t *testing.T, n *node) {
		if steps := n.mustPreload("ipoib", "rdma_cm"); steps[0].Skipped != "" || steps[1].Skipped == "" {
			t.Errorf("progress: %+v", steps)
		}
	})
}

func TestANoticeRefetchesOnlyItsNode(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{Nodes: 40, LMC: 2}}, func(t *testing.T, n *node) {
		reqs := append(n.paths(cmMask, 1, 40), n.paths(lidsMask, 1, 40)...)
		n.checkEach(reqs...)
		n.wantPathQueries(1, n.path(lidsMask, 30, func(p *mad.PathRecord) { p.DLID++ })) // no table has it
		for _, change := range []func(int){n.fabric.Down, n.fabric.UpWithNewLID} {
			change(20)
			pass(time.Millisecond)
			n.wantPathQueries(2, reqs...)
		}
	})
}

func TestRefetchesServeTheOldTableAndKeepInvalidations(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.mustPreload("rdma_cm")
		n.check(n.path(cmMask, 1))
		refetching := make(chan struct{}, 100)
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
			if !n.fromSA(p, mad.GetTableResp) || p.MAD.Attr() != mad.AttrPathRecord {
				return sim.Fate{}
			}
			refetching <- struct{}{}
			return sim.Fate{Delay: 100 * time.Millisecond}
		})
		<-refetching
		n.wantPathQueries(0, n.paths(cmMask, 1, 16)...)
		n.fabric.Down(5)
		pass(time.Millisecond)
		n.fabric.UpWithNewLID(5)
		pass(900 * time.Millisecond)
		if age := n.Status().ReplicaAge; age > 1 {
			t.Fatalf("the table is %v s old", age)
		}
		n.wantPathQueries(1, n.paths(cmMask, 1, 16)...)
	})
}

func TestARefetchThatDiffersFlushesTheRest(t *testing.T) {
	onFabric(t, setup{engine: func(c *Config) { c.Notices.Heartbeat, c.Replica.Sweep = time.Hour, time.Minute }}, func(t *testing.T, n *node) {
		n.mustPreload("rdma_cm")
		reqs := []mad.Message{n.path(cmMask, 1), n.path(lidsMask, 1)}
		n.checkEach(reqs...)
		n.fabric.SetLink(slowLink, 1)
		pass(time.Minute)
		n.wantPathQueries(1, reqs...)
	})
}

func TestOnlyAlwaysKeepsUnusedTables(t *testing.T) {
	for mode, want := range map[ReplicaMode]int{ReplicaAuto: 0, ReplicaAlways: 5} {
		onFabric(t, setup{engine: func(c *Config) { c.Replica.Mode = mode }}, func(t *testing.T, n *node) {
			n.mustPreload("srp")
			pass(time.Minute)
			n.fabric.Failover()
			pass(time.Hour)
			if s := n.Status(); s.Tables != want || s.ReplicaAge > 600 {
				t.Errorf("%s: %d tables, %v s old", mode, s.Tables, s.ReplicaAge)
			}
		})
	}
}

func TestAnSAThatFailsTablesIsLeftAlone(t *testing.T) {
	for _, fault := range []sim.TableFault{sim.TablesRefused, sim.TablesIgnored, sim.TablesCut} {
		onFabric(t, setup{fabric: sim.Config{Nodes: 60}}, func(t *testing.T, n *node) {
			n.fabric.SetFaults(sim.Faults{Tables: fault})
			for _, req := range n.paths(cmMask, 1, 30) {
				start := time.Now()
				if n.check(req); time.Since(start) > maxHold {
					t.Errorf("fault %d: a miss waited %v", fault, time.Since(start))
				}
			}
			pass(45 * time.Second)
			n.wantDegraded("no PathRecord tables")
			n.wantPathQueries(30, n.paths(cmMask, 1, 60)...)
			if err := n.Preload(t.Context(), []string{"srp"}, nil); err == nil || errors.Is(err, sa.ErrCut) != (fault == sim.TablesCut) {
				t.Errorf("fault %d: preload: %v", fault, err)
			}
			n.fabric.SetFaults(sim.Faults{})
			pass(3 * time.Minute)
			n.wantPathQueries(9, n.paths(plainMask, 1, 60)...)
			n.wantDegraded("")
		})
	}
}

func TestATableThatDisagreesWithGetsIsRejected(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
			if p.MAD.Method() == mad.GetTable && p.MAD.Attr() == mad.AttrPathRecord {
				n.fabric.SetLink(slowLink, 0)
			} else if n.fromSA(p, mad.GetTableResp) {
				n.fabric.SetLink(sim.Link{}, 0)
			}
			return sim.Fate{}
		})
		n.checkEach(n.paths(cmMask, 1, 16)...)
		n.wantDegraded("differ")
	})
}

func TestShapesAreBounded(t *testing.T) {
	onFabric(t, setup{before: func(f *sim.Fabric) { f.SetQoS(true) }}, func(t *testing.T, n *node) {
		for id := range mad.ServiceID(2 * store.MaxTables) {
			for to := range 16 {
				n.check(n.path(cmMask, to, service(id)))
			}
		}
		if tables := n.Status().Tables; tables != store.MaxTables {
			t.Errorf("%d tables", tables)
		}
	})
}

func TestNodesAndServicesAreAnsweredOnlyWhenCertain(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		serviceReq := func(method mad.Method, mask mad.Mask, r mad.ServiceRecord) mad.Message {
			r.GID, r.PKey = n.fabric.GID(0), mad.DefaultPKey
			return mad.NewRequest(method, mad.AttrServiceRecord, mask, r.Append(nil))
		}
		write := func(method mad.Method, r mad.ServiceRecord) {
			if resp, err := n.send(serviceReq(method, 0x57, r)); err != nil || resp.Status() != mad.StatusOK {
				t.Fatalf("%v: %x, %v", method, resp, err)
			}
		}
		wantCost := func(want int, reqs ...mad.Message) {
			t.Helper()
			if cost := n.cost(func() { t.Helper(); n.checkEach(reqs...) }, mad.AttrNodeRecord, mad.AttrServiceRecord); cost != want {
				t.Errorf("%d queries, want %d", cost, want)
			}
		}
		lasting, leased := mad.ServiceRecord{ID: 1, Name: "lasting", Lease: mad.LeaseForever}, mad.ServiceRecord{ID: 2, Name: "leased", Lease: 30}
		write(mad.Set, lasting)
		write(mad.Set, leased)
		n.mustPreload("nodes", "services")

		all := mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)
		record := slices.Collect(n.fabric.Answer(0, all).Records())[3]
		by := func(mask mad.Mask) mad.Message { return mad.NewRequest(mad.Get, mad.AttrNodeRecord, mask, record) }
		unique := []mad.Message{by(mad.NodeLID), by(mad.NodePortGUID), asTable(by(mad.NodeLID | mad.NodeNodeGUID))}
		shared := []mad.Message{by(mad.NodeNodeGUID), asTable(by(mad.NodeDescription)), all}
		services := []mad.Message{serviceReq(mad.Get, mad.ServiceServiceID, lasting), serviceReq(mad.GetTable, mad.ServiceName, lasting)}
		wantCost(0, slices.Concat(unique, shared, services)...)
		wantCost(3, asTable(by(mad.NodeNodeType)), serviceReq(mad.Get, mad.ServiceName, leased), serviceReq(mad.Get, mad.ServiceName, mad.ServiceRecord{Name: "absent"}))

		write(mad.Delete, lasting)
		wantCost(2, services...)
		n.fabric.Down(9) // another port may now have that name
		pass(time.Millisecond)
		wantCost(0, unique...)
		wantCost(3, shared...)
		node, _ := mad.ParseNodeRecord(record)
		n.fabric.Notify(mad.Notice{Generic: true, Trap: mad.TrapPortChanged, IssuerLID: node.LID, IssuerGID: mad.NewGID(mad.DefaultPrefix, node.PortGUID)})
		pass(time.Millisecond)
		wantCost(3, unique...)
	})
}

func TestThePredictorAgreesWithTheEngine(t *testing.T) {
	for _, mode := range []ReplicaMode{ReplicaOff, ReplicaAuto} {
		onFabric(t, setup{fabric: sim.Config{Nodes: 100}, engine: func(c *Config) { c.Replica.Mode = mode }}, func(t *testing.T, n *node) {
			p := NewPredictor(n.cfg)
			n.SetTap(func(ev Event) {
				if !ev.Upstream {
					p.Observe(ev.Time, "sim", ev.Client, ev.Message)
				}
			})
			for _, pause := range []time.Duration{time.Minute, time.Hour, 0} {
				n.checkEach(n.paths(cmMask, 1, 100)...)
				pass(pause)
			}
			if queries, hits := p.Result(); queries != 297 || hits != n.Status().Hits {
				t.Errorf("%s: predicted %d hits of %d, had %d", mode, hits, queries, n.Status().Hits)
			}
		})
	}
}

// The engine that each scenario stands for is the judge of its hits, and of the SA's time.
func TestTheForecastAgreesWithTheEngineUnderQoS(t *testing.T) {
	for _, qos := range []bool{false, true} {
		onFabric(t, setup{awake: true, fabric: sim.Config{Nodes: 300}, before: func(f *sim.Fabric) { f.SetQoS(qos) }}, func(t *testing.T, n *node) {
			p := NewPredictor(n.cfg)
			n.SetTap(func(ev Event) {
				if !ev.Upstream {
					p.Observe(ev.Time, "sim", ev.Client, ev.Message)
				}
			})
			n.fabric.Down(200)   // which is in no table
			for job := range 4 { // each with port numbers of its own
				pass(time.Minute)
				for to := 299; to > 0; to-- {
					n.check(n.path(cmMask, to, service(mad.ServiceID(1000*job+to))))
					pass(0)
				}
			}
			f, status := p.Forecast(), n.Status()
			want := map[bool]Scenario{false: f.QoSOff, true: f.QoSOn}[qos]
			had := fabric.Load{Queries: int64(status.SA.Sent), Records: int64(status.SA.Records)}.Time(qos).Seconds()
			if want.Hits[policy.MAD] != status.Hits || math.Abs(want.ProxiedSeconds-had) > want.DirectSeconds/25 {
				t.Errorf("QoS %v: the forecast is %+v, and the engine had %d hits in %v s", qos, want, status.Hits, had)
			}
			if f.QoS != "unknown" || f.QoSOn.Hits[policy.MAD] != 0 || min(f.QoSOff.Hits[policy.MAD], f.Master.Hits[policy.MAD]) < 1100 {
				t.Errorf("QoS %v: the forecast is %+v", qos, f)
			}
		})
	}
}

func TestATableOverTheBoundInBytesIsNotKept(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{Nodes: 500}, engine: func(c *Config) { c.Cache.Bytes = 4096 }}, func(t *testing.T, n *node) {
		if err := n.Preload(t.Context(), []string{"srp"}, nil); !errors.Is(err, store.ErrTooLarge) || n.Status().Tables != 0 {
			t.Errorf("error %v, and %d tables", err, n.Status().Tables)
		}
	})
}
