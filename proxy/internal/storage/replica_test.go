package storage_test

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/storage"
	"github.com/saproxy/saproxy/proxy/internal/storage/storagetest"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

const rescan = 10 * time.Minute

// fixture is a replica on node 0.
type fixture struct {
	*storagetest.Fabric
	t       *testing.T
	replica *storage.Replica
	crowd   atomic.Int64 // the ports among which work is spread
	inUse   atomic.Bool
}

func withReplica(t *testing.T, nodes int, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Fabric: storagetest.New(t, sim.Config{Nodes: nodes}), t: t}
		f.crowd.Store(16)
		p := f.Port(0)
		f.replica = storage.New(storage.Config{
			Port: p, SA: f, Rescan: func() time.Duration { return rescan }, InUse: f.inUse.Store,
			Local:  func() port.Info { info, _ := p.Info(); return info },
			Spread: func(cost time.Duration) time.Duration { return cost * 50 * time.Duration(f.crowd.Load()) },
		})
		defer f.replica.Close()
		test(t, f)
	})
}

func (f *fixture) listing() storage.Listing {
	f.t.Helper()
	l, err := f.replica.Units(f.t.Context(), rescan)
	if err != nil {
		f.t.Fatal(err)
	}
	return l
}

// want checks a query's answer, written as "node1 node2:silent stale", and the longest it may take.
func (f *fixture) want(want string, within time.Duration) {
	f.t.Helper()
	began := time.Now()
	l := f.listing()
	var words []string
	for _, u := range l.Units {
		word, _, _ := strings.Cut(u.Description, " ")
		if u.State != sa.UnitOK || len(u.Controllers) == 0 {
			word += ":" + string(u.State)
		}
		words = append(words, word)
	}
	if l.Stale {
		words = append(words, "stale")
	}
	if got := strings.Join(words, " "); got != want || time.Since(began) > within {
		f.t.Fatalf("%q after %v, want %q within %v", got, time.Since(began), want, within)
	}
}

// wantTraffic checks how many queries the SA got since the last call, and which targets were asked.
func (f *fixture) wantTraffic(queries int, nodes ...int) {
	f.t.Helper()
	synctest.Wait()
	got, asked := f.Traffic()
	if len(got) != queries || !slices.Equal(slices.Sorted(maps.Keys(asked)), nodes) {
		f.t.Fatalf("%d queries and requests to %v, want %d and nodes %v", len(got), asked, queries, nodes)
	}
}

func (f *fixture) trap(trap mad.Trap, node int) {
	n := mad.Notice{Generic: true, Trap: trap}
	n.SetSubject(f.GID(node))
	f.replica.Notice(n)
}

func (f *fixture) trap144(node int, now mad.PortCapabilities) {
	n := mad.Notice{Generic: true, Trap: mad.TrapPortChanged, IssuerGID: f.GID(node)}
	n.SetCapabilities(f.LID(node), now)
	f.replica.Notice(n)
}

func TestNothingIsSentBeforeUseOrLongAfter(t *testing.T) {
	withReplica(t, 4, func(t *testing.T, f *fixture) {
		f.Add(storagetest.Plain(), 1, 2)
		f.trap(mad.TrapPortUp, 1)
		f.replica.EverythingChanged()
		time.Sleep(24 * time.Hour)
		f.wantTraffic(0)

		f.want("node1 node2", 0)
		f.wantTraffic(2+2*2, 1, 2)
		f.want("node1 node2", 0)
		f.wantTraffic(0)
		if !f.inUse.Load() {
			t.Error("the replica does not ask for word of changes")
		}

		time.Sleep(time.Hour + time.Second)
		f.Traffic()
		f.Add(storagetest.Plain(), 3)
		f.trap(mad.TrapPortUp, 3)
		time.Sleep(24 * time.Hour)
		f.wantTraffic(0)
		if f.inUse.Load() {
			t.Error("an idle replica still asks for word of changes")
		}
		f.want("node1 node2 node3", 0)
	})
}

func TestAChangedPortIsReadAlone(t *testing.T) {
	withReplica(t, 8, func(t *testing.T, f *fixture) {
		f.Add(storagetest.Plain(), 1, 2)
		f.want("node1 node2", 0)
		f.Traffic()

		f.Down(2)
		f.trap(mad.TrapPortDown, 2)
		f.want("node1", 0)
		f.wantTraffic(0)
		time.Sleep(time.Minute)
		f.wantTraffic(1)

		f.UpWithNewLID(2)
		f.trap(mad.TrapPortUp, 2)
		time.Sleep(time.Second)
		f.wantTraffic(4, 2)
		if u := f.listing().Units[1]; u.LID != f.LID(2) {
			t.Errorf("node 2 has LID %d, and is listed with %d", f.LID(2), u.LID)
		}

		// Of a port that is no target, only its arrival costs anything.
		f.trap144(5, 0)
		f.trap(mad.TrapPortDown, 5)
		time.Sleep(time.Second)
		f.wantTraffic(0)
		f.trap(mad.TrapPortUp, 5)
		time.Sleep(time.Second)
		f.wantTraffic(2)

		// The master names LIDs.
		old := f.LID(1)
		f.Down(1)
		f.Add(storagetest.Plain(), 3)
		f.replica.LIDsChanged(only(old), only(f.LID(3)))
		f.want("node2 node3", 0)
		f.wantTraffic(1+4, 3)
	})
}

func only(lid mad.LID) mad.LIDRange { return mad.LIDRange{First: lid, Last: lid} }

func TestARangeOfLIDsMayGoBeyondThoseOfPorts(t *testing.T) {
	for _, last := range []mad.LID{7, 0xffff} {
		withReplica(t, 4, func(t *testing.T, f *fixture) {
			f.Add(storagetest.Plain(), 1)
			f.want("node1", 0)
			f.Add(storagetest.Plain(), 2)
			f.replica.LIDsChanged(mad.LIDRange{First: 0, Last: last})
			f.want("node1 node2", 0)
		})
	}
}

func TestTrap144ComesBeforeTheSAKnows(t *testing.T) {
	withReplica(t, 4, func(t *testing.T, f *fixture) {
		f.Add(storagetest.Plain(), 1)
		f.want("node1", 0)

		f.trap144(2, mad.PortManagesDevices)
		time.Sleep(200 * time.Millisecond)
		f.List(2, true) // and before the target answers
		time.Sleep(200 * time.Millisecond)
		f.Add(storagetest.Plain(), 2)
		time.Sleep(time.Second)
		f.want("node1 node2", 0)

		f.trap144(1, 0)
		f.replica.EverythingChanged()
		f.want("node2", 0)
		time.Sleep(time.Second)
		f.want("node2", 0)
		// In the end the SA is believed.
		time.Sleep(20 * time.Second)
		f.want("node1 node2", 0)
	})
}

func TestManyChangesBecomeOneSpreadRescan(t *testing.T) {
	withReplica(t, 500, func(t *testing.T, f *fixture) {
		f.crowd.Store(5000)
		f.Add(storagetest.Plain(), 1)
		f.want("node1", 0)
		f.Traffic()
		f.Add(storagetest.Plain(), 200)
		for node := 2; node < 500; node++ {
			f.trap(mad.TrapPortUp, node)
		}
		f.wantTraffic(0)
		f.want("node1 node200", 0) // a query does not wait for the jitter
		time.Sleep(5 * time.Minute)
		if queries, _ := f.Traffic(); len(queries) != 2+2*2 {
			t.Errorf("%d queries for 498 notices", len(queries))
		}
	})
}

func TestARescanIsSwappedInWhole(t *testing.T) {
	withReplica(t, 4, func(t *testing.T, f *fixture) {
		f.Add(storagetest.Plain(), 1)
		f.want("node1", 0)
		f.Traffic()
		f.List(1, false)
		f.Add(storagetest.Plain(), 2)
		f.Add(storagetest.Target{Services: []int{1}, Delay: 300 * time.Millisecond}, 3)
		began := time.Now()
		for queries := []mad.Message(nil); len(queries) == 0; queries, _ = f.Traffic() {
			time.Sleep(100 * time.Millisecond)
		}
		if after := time.Since(began); after < rescan/2 || after > rescan {
			t.Errorf("the rescan came after %v", after)
		}
		f.want("node1", 0)
		time.Sleep(time.Second)
		f.want("node2 node3", 0)
	})
}

func TestItServesThroughAnOutage(t *testing.T) {
	withReplica(t, 4, func(t *testing.T, f *fixture) {
		f.Add(storagetest.Plain(), 1)
		f.Freeze(true)
		if _, err := f.replica.Units(t.Context(), rescan); !errors.Is(err, sa.ErrTimeout) {
			t.Errorf("with nothing held: %v", err)
		}
		f.Freeze(false)
		f.want("node1", 0)

		f.Freeze(true)
		f.want("node1", 0)
		f.Add(storagetest.Plain(), 2)
		f.replica.EverythingChanged()
		f.want("node1 stale", time.Second)
		f.want("node1 stale", 0)
		f.Traffic()
		time.Sleep(48 * time.Hour)
		if queries, _ := f.Traffic(); len(queries) > 130 {
			t.Errorf("%d queries to a silent SA", len(queries))
		}
		f.want("node1 stale", time.Second)
		f.Freeze(false)
		time.Sleep(7 * time.Second)
		f.want("node1 node2", 0)
	})
}

func TestASilentTargetDelaysNoOther(t *testing.T) {
	withReplica(t, 4, func(t *testing.T, f *fixture) {
		f.Add(storagetest.Silent(), 1)
		f.Add(storagetest.Plain(), 2)
		f.want("node1:waiting node2", time.Second)
		f.Add(storagetest.Plain(), 3)
		f.trap(mad.TrapPortUp, 3)
		f.want("node1:waiting node2 node3", 0)
		time.Sleep(time.Minute)
		f.replica.EverythingChanged()
		f.want("node1:silent node2 node3", 0)

		// It recovers unannounced. A query has it tried again, and does not wait for that.
		time.Sleep(time.Minute)
		f.Add(storagetest.Plain(), 1)
		f.want("node1:silent node2 node3", 0)
		time.Sleep(time.Second)
		f.want("node1 node2 node3", 0)
	})
}

func TestAPinnedReplicaSparesTheSAsLog(t *testing.T) {
	withReplica(t, 4, func(t *testing.T, f *fixture) {
		f.SetPKeys(0, 0xffff, 0x8001)
		f.Add(storagetest.Plain(), 1)
		f.replica.Pin()
		time.Sleep(3 * time.Hour)
		queries, _ := f.Traffic()
		count := map[mad.PKey]int{}
		for _, q := range queries {
			if p, _ := mad.ParsePathRecord(q.Data()); q.Attr() == mad.AttrPathRecord {
				count[p.PKey]++
			}
		}
		if count[0x8001] != 1 || count[0xffff] < 18 {
			t.Errorf("path queries by P_Key: %v", count)
		}
		f.SetPKeys(1, 0xffff, 0x8001)
		f.want("node1", 0)
		time.Sleep(rescan)
		f.want("node1 node1", 0)
	})
}

func TestLargeUnitsCannotCrowdOutOthers(t *testing.T) {
	withReplica(t, 750, func(t *testing.T, f *fixture) {
		for node := 1; node < 749; node++ {
			f.Add(storagetest.Target{Services: []int{255}}, node)
		}
		f.Add(storagetest.Target{Services: []int{1}, Delay: time.Millisecond}, 749)
		states := map[sa.UnitState]int{}
		l := f.listing()
		for _, u := range l.Units {
			states[u.State]++
		}
		last := sa.ByGID(f.GID(749)).Select(l.Units)[0]
		if s := f.replica.Status(); s.Bytes > 8<<20+749<<10 || states[sa.UnitTooLarge] == 0 || s.Problems != states[sa.UnitTooLarge] || last.State != sa.UnitOK {
			t.Errorf("%+v, %v, and the small unit is %s", s, states, last.State)
		}
	})
}

func heapBytes() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves what pools held
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// BenchmarkThousandTargets reports the heap that a replica of targets like ib_srpt keeps.
func BenchmarkThousandTargets(b *testing.B) {
	for _, pkeys := range [][]mad.PKey{{0xffff}, {0xffff, 0x8001, 0x8002, 0x8003}} {
		b.Run(fmt.Sprint("partitions=", len(pkeys)), func(b *testing.B) {
			f := storagetest.New(b, sim.Config{Nodes: 1001})
			f.SetPKeys(0, pkeys...)
			for node := 1; node <= 1000; node++ {
				f.SetPKeys(node, pkeys...)
				f.Add(storagetest.Plain(), node)
			}
			info, _ := f.Port(0).Info()
			var r *storage.Replica
			for b.Loop() {
				r = storage.New(storage.Config{
					Port: f.Port(0), SA: f, Rescan: func() time.Duration { return rescan }, InUse: func(bool) {},
					Local: func() port.Info { return info }, Spread: func(cost time.Duration) time.Duration { return cost },
				})
				if l, err := r.Units(b.Context(), rescan); err != nil || len(l.Units) != 1000*len(pkeys) {
					b.Fatal(len(l.Units), err)
				}
				r.Close()
			}
			with := heapBytes()
			runtime.KeepAlive(r)
			kept := with - heapBytes()
			runtime.KeepAlive(f)
			b.ReportMetric(float64(kept), "B/replica")
			if kept > 1e6 {
				b.Errorf("1,000 targets take %d bytes", kept)
			}
		})
	}
}
