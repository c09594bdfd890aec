package replica

import (
	"runtime"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

func build(tb testing.TB, mask mad.Mask, paths ...mad.PathRecord) (*Paths, cache.Shape) {
	var k cache.Key
	k.Set(mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mask, nil))
	shape, _ := k.Shape()
	var a cache.Answer
	for _, p := range paths {
		a.Data = p.Append(a.Data)
	}
	table, err := NewPaths(&shape, &a)
	if err != nil {
		tb.Fatal(err)
	}
	return table, shape
}

func gid(guid mad.GUID) mad.GID { return mad.NewGID(mad.DefaultPrefix, guid) }

func TestATableAnswersOnlyWhatAGetWould(t *testing.T) {
	paths := []mad.PathRecord{
		{DGID: gid(9), DLID: 4, SL: 1},
		{DGID: gid(2), DLID: 4, SL: 2}, // an alias of the same port
		{DGID: gid(2), DLID: 4, SL: 3}, // from an alias of the source
		{DGID: gid(5), DLID: 9, Preference: 2},
	}
	for _, c := range []struct {
		mask mad.Mask
		gid  mad.GID
		lid  mad.LID
		want int // in paths, or -1
	}{
		{mad.PathDGID, gid(9), 0, 0},
		{mad.PathDGID, gid(2), 0, 1},
		{mad.PathDGID, gid(5), 0, 3},
		{mad.PathDGID, gid(6), 0, -1},
		{mad.PathDGID, mad.NewGID(0xfec0<<48, 9), 0, -1},
		{mad.PathDLID, mad.GID{}, 4, 0},
		{mad.PathDLID, mad.GID{}, 5, -1},
		{mad.PathDLID, mad.GID{}, 9, -1},
	} {
		table, shape := build(t, c.mask, paths...)
		key := shape.To(c.gid, c.lid)
		row, ok := table.Find(&key)
		if ok != (c.want >= 0) {
			t.Errorf("%v %d: found is %v", c.gid, c.lid, ok)
		} else if ok {
			if a := table.Answer(row, new(Record)); a.Path(0) != paths[c.want] {
				t.Errorf("%v %d: got %+v", c.gid, c.lid, a.Path(0))
			}
		}
	}
}

// BenchmarkPathsMemory reports the live heap of a table of 40,000 destinations, whose
// paths are of 48 kinds. The target is 24 bytes a path.
func BenchmarkPathsMemory(b *testing.B) {
	paths := make([]mad.PathRecord, 40_000)
	for i := range paths {
		paths[i] = mad.PathRecord{DGID: gid(mad.GUID(i) * 0x9e3779b97f4a7c15), DLID: mad.LID(i + 1), SL: mad.SL(i % 16), MTU: mad.MTU(3 + i%3)}
	}
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	var table *Paths
	before := heap()
	for b.Loop() {
		table, _ = build(b, mad.PathDGID, paths...)
	}
	b.ReportMetric((heap()-before)/float64(table.Len()), "B/path")
	runtime.KeepAlive(table)
	runtime.KeepAlive(paths)
}
