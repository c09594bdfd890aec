package proxy

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func noHeartbeat(c *Config) { c.Notices.Heartbeat = 24 * time.Hour }

func TestAReplyOvertakenByAFlushIsNotKept(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 2))
		n.delayPaths(100 * time.Millisecond)
		req := n.path(plainMask, 1)
		var early sync.WaitGroup
		early.Go(func() { n.send(req) })
		pass(10 * time.Millisecond)
		n.fabric.SetLink(slowLink, 1)
		n.Flush()
		early.Wait()
		n.check(req)
	})
}

func TestAnswersWithAnOpenEndHaveTheShortTTL(t *testing.T) {
	onFabric(t, setup{engine: noHeartbeat}, func(t *testing.T, n *node) {
		narrow, wide := n.path(plainMask, 1), asTable(n.path(0x1008, 0))
		n.checkEach(narrow, wide)
		pass(time.Minute - time.Second)
		n.wantPathQueries(0, narrow, wide)
		pass(time.Second)
		n.wantPathQueries(0, narrow)
		n.wantPathQueries(1, wide)
	})
}

func TestAPathThatMayLeadToAVirtualPortHasTheShortTTL(t *testing.T) {
	const virtual, physical = 1, 2
	for _, tables := range [][]string{nil, {"rdma_cm"}} {
		onFabric(t, setup{awake: true, engine: noHeartbeat}, func(t *testing.T, n *node) {
			// Both paths lie whole in a table's first segment, after the port's own.
			n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
				if p.MAD.Attr() != mad.AttrPathRecord || !p.MAD.Method().IsResponse() || p.MAD.RMPP().Segment > 1 {
					return sim.Fate{}
				}
				p.MAD = slices.Clone(p.MAD)
				for record := range slices.Chunk(p.MAD.Data(), mad.PathRecordSize) {
					if path, err := mad.ParsePathRecord(record); err == nil && path.DLID != 0 {
						path.HopLimit = map[mad.LID]uint8{n.fabric.LID(virtual): 2, n.fabric.LID(physical): 1}[path.DLID]
						path.Append(record[:0])
					}
				}
				n.fabric.Inject(p)
				return sim.Fate{Drop: true}
			})
			if tables != nil {
				n.mustPreload(tables...)
			}
			cost := func(to int) int { return n.cost(func() { n.send(n.path(cmMask, to)) }, mad.AttrPathRecord) }
			cost(virtual)
			cost(physical)
			pass(time.Minute - time.Second)
			early := cost(virtual)
			pass(time.Second)
			if late, other := cost(virtual), cost(physical); early != 0 || late != 1 || other != 0 {
				t.Errorf("with tables %v, it cost %d queries within a minute and %d after, and a physical port %d", tables, early, late, other)
			}
		})
	}
}

func TestServiceRecordsHaveTheShortTTL(t *testing.T) {
	onFabric(t, setup{engine: noHeartbeat}, func(t *testing.T, n *node) {
		record := mad.ServiceRecord{ID: 1, GID: n.fabric.GID(3), PKey: mad.DefaultPKey, Lease: mad.LeaseForever}.Append(nil)
		owner := n.clientOn(n.fabric.Port(3))
		owner.SetSA(n.realSA())
		write := func(method mad.Method) {
			if resp, err := owner.Do(t.Context(), mad.NewRequest(method, mad.AttrServiceRecord, 0x17, record)); err != nil || resp.Status() != mad.StatusOK {
				t.Fatalf("%v: %x, %v", method, resp, err)
			}
		}
		write(mad.Set)
		n.mustPreload("services")
		req := mad.NewRequest(mad.Get, mad.AttrServiceRecord, mad.ServiceServiceID, record)
		if n.check(req); n.outcomes(OutcomeReplica) != 1 {
			t.Fatal("the replica did not answer")
		}
		write(mad.Delete)
		pass(time.Minute)
		n.check(req)
	})
}

func TestRefreshesKeepToTheSAsBudget(t *testing.T) {
	onFabric(t, setup{fabric: sim.Config{Nodes: 500}, engine: func(c *Config) { noReplica(c); noHeartbeat(c) }}, func(t *testing.T, n *node) {
		reqs := n.paths(plainMask, 1, 500)
		n.checkEach(reqs...)
		pass(8 * time.Minute)
		if cost := n.cost(func() { n.checkEach(reqs...) }, mad.AttrPathRecord); cost < 8 || cost > 40 {
			t.Errorf("499 entries that are due at once cost %d refreshes", cost)
		}
	})
}

func TestTheHeartbeatIsStretchedOnALargeFabric(t *testing.T) {
	for nodes, want := range map[int][2]int{500: {24, 40}, 4000: {5, 11}} {
		onFabric(t, setup{fabric: sim.Config{Nodes: nodes}}, func(t *testing.T, n *node) {
			n.check(n.path(plainMask, nodes-1))
			if beats := n.cost(func() { pass(5 * time.Minute) }, mad.AttrInformInfoRecord); beats < want[0] || beats > want[1] {
				t.Errorf("%d nodes: %d heartbeats in 5 minutes, want %d to %d", nodes, beats, want[0], want[1])
			}
		})
	}
}
