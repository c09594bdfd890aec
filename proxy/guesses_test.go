package proxy

import (
	"encoding/binary"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// pathTables returns how many tables of paths the SA was asked for.
func (n *node) pathTables() uint64 {
	return n.fabric.Stats().Requests[sim.Request{Attr: mad.AttrPathRecord, Method: mad.GetTable}]
}

func TestOneHighLIDDoesNotStretchTheHeartbeat(t *testing.T) {
	for _, high := range []int{0, 2} { // the local port, or a peer
		onFabric(t, setup{fabric: sim.Config{Nodes: 32}, before: func(f *sim.Fabric) { f.SetLID(high, 20000) }}, func(t *testing.T, n *node) {
			n.checkEach(n.paths(plainMask, 1, 4)...)
			pass(time.Minute)
			n.fabric.RestartSM(false)
			n.fabric.Down(3)
			pass(longestBeat)
			n.check(n.path(plainMask, 3))
		})
	}
}

func TestAHardenedFabricIsSizedByPaths(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{Nodes: 4000}, before: withFaults(sim.Faults{Trust: sim.TrustOrDrop})}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 3999))
		pass(20 * time.Second)
		n.loop.Do(func() {
			if ports := n.Engine.fabric.Budget.Ports(); ports < 4000 || ports > 4010 {
				t.Errorf("%d ports", ports)
			}
		})
	})
}

func TestChangedDescriptionsFetchNoTable(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{Nodes: 500}}, func(t *testing.T, n *node) {
		n.mustPreload("rdma_cm", "nodes")
		for node := 1; node <= 100; node++ {
			n.fabric.NotifyPortChanged(node)
		}
		pass(time.Millisecond)
		n.wantPathQueries(0, n.paths(cmMask, 1, 101)...)
	})
}

func TestNoTableIsFetchedThatALateAnswerWouldDrop(t *testing.T) {
	for _, lost := range []mad.Attr{mad.AttrClassPortInfo, mad.AttrInformInfo} {
		onFabric(t, setup{fabric: sim.Config{Nodes: 100}}, func(t *testing.T, n *node) {
			n.fabric.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Attr() == lost} })
			for to := 1; to < 50; to++ {
				n.check(n.path(cmMask, to))
			}
			if n.pathTables() != 0 {
				t.Errorf("with the %v lost, a table was fetched", lost)
			}
			n.fabric.SetFilter(nil)
			pass(2 * time.Second)
			if n.checkEach(n.paths(cmMask, 1, 50)...); n.pathTables() != 1 {
				t.Errorf("after the %v came, %d tables were fetched", lost, n.pathTables())
			}
		})
	}
}

func TestNoTableIsFetchedOften(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{Nodes: 100}}, func(t *testing.T, n *node) {
		for range 60 {
			n.checkEach(n.paths(cmMask, 1, 20)...)
			n.Flush()
			pass(time.Second)
		}
		if tables := n.pathTables(); tables < 2 || tables > 6 {
			t.Errorf("%d tables in a minute", tables)
		}
	})
}

func TestBadQueriesStopNoOtherShapesTable(t *testing.T) {
	for _, send := range []func(*node, ...mad.Message){(*node).checkEach, (*node).checkAtOnce} {
		onFabric(t, setup{awake: true, fabric: sim.DefaultConfig()}, func(t *testing.T, n *node) {
			send(n, n.paths(plainMask|mad.PathMTU|mad.PathMTUSelector, 1, 16)...) // an invalid MTU
			n.checkEach(n.paths(cmMask, 1, 16)...)
			if n.wantDegraded(""); n.Status().Tables != 1 {
				t.Errorf("%d tables", n.Status().Tables)
			}
		})
	}
}

func TestATableCostsMoreWithQoSOn(t *testing.T) {
	for qos, want := range map[bool]uint64{false: 1, true: 0} {
		onFabric(t, setup{fabric: sim.Config{Nodes: 400}, before: func(f *sim.Fabric) { f.SetQoS(qos) }}, func(t *testing.T, n *node) {
			if n.checkEach(n.paths(plainMask, 350, 400)...); n.pathTables() != want {
				t.Errorf("QoS %v: 50 misses among 400 ports fetched %d tables", qos, n.pathTables())
			}
		})
	}
}

func TestAPartitionsTableIsFetchedUnaskedOnlyIfItIsMostOfTheFabric(t *testing.T) {
	const partition mad.PKey = 0x8010
	for members, most := range map[int]bool{20: false, 190: true} {
		join := func(f *sim.Fabric) {
			for node := range members {
				f.SetPKeys(node, partition, mad.DefaultPKey)
			}
		}
		onFabric(t, setup{fabric: sim.Config{Nodes: 200}, before: join}, func(t *testing.T, n *node) {
			work := func() (tables uint64) {
				before := n.pathTables()
				for range 6 {
					for to := 1; to < members; to++ {
						n.check(n.path(cmMask, to, func(p *mad.PathRecord) { p.PKey = partition }))
					}
					pass(5 * time.Minute)
				}
				return n.pathTables() - before
			}
			if tables := work(); (tables > 0) != most || !most && n.fabric.Stats().PartitionErrors != 0 {
				t.Errorf("%d members: %d tables, and %d lines in the SA's log", members, tables, n.fabric.Stats().PartitionErrors)
			}
			if records := n.mustPreload("rdma_cm")[0].Records; records != members {
				t.Errorf("%d members: preload got %d records", members, records)
			}
			if refetches := work(); (refetches > 0) != most {
				t.Errorf("%d members: %d refetches after preload", members, refetches)
			}
		})
	}
}

func toGUID(guid mad.GUID) func(*mad.PathRecord) {
	return func(p *mad.PathRecord) { p.DGID = mad.NewGID(mad.DefaultPrefix, guid) }
}

func TestARelayedDeleteEndsAnAlias(t *testing.T) {
	const alias = 0xa11a5
	onFabric(t, setup{awake: true, before: func(f *sim.Fabric) { f.SetAlias(3, 1, alias) }}, func(t *testing.T, n *node) {
		req := n.path(plainMask, 0, toGUID(alias))
		firstPath(t, n.check(req))
		const lidAndBlock, secondGUID = 0x3, 0x20
		// The SA acts on it, though the response is lost.
		n.fabric.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: n.fromSA(p, mad.DeleteResp)} })
		var deleting sync.WaitGroup
		defer deleting.Wait()
		deleting.Go(func() {
			n.send(mad.NewRequest(mad.Delete, mad.AttrGUIDInfoRecord, lidAndBlock|secondGUID, binary.BigEndian.AppendUint16(nil, uint16(n.fabric.LID(3)))))
		})
		pass(time.Millisecond)
		if n.check(req).Status() == mad.StatusOK {
			t.Error("the alias is still there")
		}
	})
}

func TestWhatConcernsAPortCoversAllItsNames(t *testing.T) {
	for _, held := range []string{"its own name", "a table", "nothing else"} {
		onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
			alias := n.fabric.GID(3).GUID() + 0x10000 // like a port's own
			switch held {
			case "its own name":
				n.check(n.path(lidsMask, 3))
			case "nothing else":
				alias = 0x0014_0500_0000_0001 // as OpenSM assigns them
			}
			n.fabric.SetAlias(3, 1, alias)
			if held == "a table" {
				n.mustPreload("rdma_cm")
			}
			req, other := n.path(cmMask, 0, toGUID(alias)), n.path(cmMask, 4)
			n.checkEach(req, other)
			n.fabric.Down(3)
			pass(time.Millisecond)
			if n.check(req).Status() == mad.StatusOK {
				t.Errorf("beside %s, the alias outlives its port", held)
			}
			n.wantPathQueries(0, other)
		})
	}
}

func TestADepartureOutlastsTheEnginesSleep(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.listener(10).inform(mad.TrapPortDown, true, mad.StatusOK)
		for _, asleep := range []bool{true, false} {
			n.fabric.Notify(portNotice(mad.TrapPortDown, n.fabric.GID(1))) // the SA still has it
			pass(time.Millisecond)
			if !asleep {
				n.loop.Do(n.Engine.fabric.Sleep)
			}
			n.wake()
			n.wantPathQueries(2, n.path(plainMask, 1), n.path(plainMask, 1))
			pass(11 * time.Second)
			n.wake()
		}
	})
}
