//go:build rig

package rigtest

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

var measure = flag.Bool("measure", false, "run the benchmark of kernel lookups")

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// TestKernelLookupSpeed is a benchmark. It times rdma_cm's route lookups without a daemon
// and with a warm one, in turns, and fails only on a wrong route or a warm SA packet.
func TestKernelLookupSpeed(t *testing.T) {
	if !*measure {
		t.Skip("a benchmark: run it with -measure")
	}
	const turns, perTurn = 7, 150
	newSubnet(t, smOptions{})
	startIPoIB(t, peer)
	pinNeighbour(t, peer)
	want := must(resolveRoute(t, peer, 1000))(t)
	turn := func() (time.Duration, int) {
		var times []time.Duration
		for i := range uint16(2 * perTurn) {
			if i == perTurn { // the first half warms the cache and the emulator
				wire(t)
				times = nil
			}
			path, took, err := timeRoute(t, peer, 1000+i)
			if err != nil || path != want {
				t.Fatalf("the route is %+v, %v; want %+v", path, err, want)
			}
			times = append(times, took)
		}
		// IPoIB joins groups in its own time.
		return median(times), len(wire(t).where(func(p packet) bool { return p.mad.Attr() != mad.AttrMCMemberRecord }))
	}

	var direct, warm []time.Duration
	var directPackets, warmPackets int
	for i := range turns {
		took, n := turn()
		direct, directPackets = append(direct, took), directPackets+n
		d := startProxy(t, "[notices]\nheartbeat = \"1h\"")
		took, n = turn()
		warm, warmPackets = append(warm, took), warmPackets+n
		d.stop(t)
		t.Logf("turn %d: %v without saproxy, %v with it", i+1, direct[i], warm[i])
	}
	t.Logf("without saproxy: median %v, %d SA packets for %d lookups", median(direct), directPackets, turns*perTurn)
	t.Logf("with saproxy:    median %v, %d SA packets", median(warm), warmPackets)
	t.Logf("p50-saproxy/opensm: %.2f", float64(median(warm))/float64(median(direct)))
	if warmPackets != 0 {
		t.Error("a warm proxy sent SA packets")
	}
}
