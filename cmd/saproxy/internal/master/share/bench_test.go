package share

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/watch"
	"github.com/saproxy/saproxy/mad"
)

// threeLevels returns the reading of a fat tree of 64-port switches: pods of 32 leaves and 32
// spines, under 1,024 cores. Every 50th host's link and one uplink in each pod is narrow.
func threeLevels(pods int) *watch.Reading {
	const half = 32
	hosts, r := pods*half*half, &watch.Reading{}
	leaf := func(pod, i int) mad.LID { return mad.LID(1 + hosts + pod*half + i) }
	spine := func(pod, i int) mad.LID { return leaf(pods+pod, i) }
	core := func(i, j int) mad.LID { return spine(pods+i, j) }
	connect := func(a mad.LID, aPort int, b mad.LID, bPort int, isNarrow bool) (at mad.PortInfoRecord) {
		for _, l := range []mad.LinkRecord{{FromLID: b, FromPort: uint8(bPort), ToLID: a, ToPort: uint8(aPort)}, {FromLID: a, FromPort: uint8(aPort), ToLID: b, ToPort: uint8(bPort)}} {
			if at = (mad.PortInfoRecord{LID: l.FromLID, Port: l.FromPort, Link: wide}); isNarrow {
				narrow(&at)
			}
			r.Links, r.PortInfos = append(r.Links, l), append(r.PortInfos, at)
		}
		return at
	}
	for h := range hosts {
		guid := 0x0002c903<<32 | mad.GUID(rand.Uint32()&^0xffff|uint32(h)) // scattered, as a site's are
		r.Ports = append(r.Ports, watch.Port{
			NodeRecord: mad.NodeRecord{LID: mad.LID(1 + h), Type: mad.NodeCA, PortGUID: guid}, PKeys: []mad.PKey{mad.DefaultPKey},
			Info: connect(mad.LID(1+h), 1, leaf(0, h/half), 1+h%half, h%50 == 0),
		})
		pod, i, j := h/half/half, h/half%half, h%half
		connect(leaf(pod, i), 1+half+j, spine(pod, j), 1+i, i == 0 && j == pod%half)
		connect(spine(pod, i), 1+half+j, core(i, j), 1+pod, false)
	}
	route := func(sw mad.LID, h int) int {
		switch n := int(sw - leaf(0, 0)); {
		case n == h/half:
			return 1 + h%half
		case n < pods*half:
			return 1 + half + h%half
		case n >= 2*pods*half:
			return 1 + h/half/half
		case n/half-pods == h/half/half:
			return 1 + h/half%half
		}
		return 1 + half + h/half%half
	}
	r.Routes = make([][]mad.LFTRecord, hosts/mad.LFTBlockSize+1)
	for sw := leaf(0, 0); sw < core(half, 0); sw++ {
		r.Ports = append(r.Ports, watch.Port{NodeRecord: mad.NodeRecord{LID: sw, Type: mad.NodeSwitch, PortGUID: mad.GUID(sw)}})
		for block := range r.Routes {
			record := mad.LFTRecord{LID: sw, Block: uint16(block)}
			for i := range record.Ports {
				record.Ports[i] = uint8(route(sw, max(0, block*mad.LFTBlockSize+i-1)))
			}
			r.Routes[block] = append(r.Routes[block], record)
		}
	}
	return r
}

// BenchmarkEdition makes an edition for 45,056 hosts on 3,840 switches, without asking an SA.
func BenchmarkEdition(b *testing.B) {
	empty := harness.LiveHeap()
	r := threeLevels(44)
	read := harness.LiveHeap()
	var e *edition
	for b.Loop() {
		e = newEdition(newFabric(r), portList{})
		e.layoutsOf(defaultPartition)
	}
	l, largest := e.layoutsOf(defaultPartition), 0
	if all := len(e.hosts) * (len(e.hosts) - 1); l.pairs != all || len(e.hosts) != 45_056 {
		b.Errorf("%d of %d pairs fit a kind", l.pairs, all)
	}
	for _, digest := range l.ofLeaf {
		largest = max(largest, len(e.shelf.get(digest)))
	}
	b.ReportMetric(float64(read-empty)/1e6, "reading-MB")
	b.ReportMetric(float64(harness.LiveHeap()-read)/1e6, "edition-MB")
	b.ReportMetric(float64(len(e.ports.Body))/1e3, "port-list-kB")
	b.ReportMetric(float64(largest)/1e3, "largest-layout-kB")
	next := newEdition(newFabric(threeLevels(44)), e.ports) // as when all routes have changed
	next.layoutsOf(defaultPartition)
	b.ReportMetric(float64(harness.LiveHeap()-empty)/1e6, "two-of-each-MB")
	runtime.KeepAlive([]*edition{e, next})
}
