//go:build rig

package rigtest

import (
	"net/netip"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// burst has rdma_cm look up all the destinations at once. It returns the routes without their
// source, and how long the last one took.
func (n node) burst(t *testing.T, to []netip.AddrPort) (routes []mad.PathRecord, slowest time.Duration) {
	t.Helper()
	for i, l := range n.resolveRoutes(t, to...) {
		if l.err != nil {
			t.Fatalf("%s has no route to %v: %v", n.port(), to[i], l.err)
		}
		l.path.SGID, l.path.SLID = mad.GID{}, 0
		routes, slowest = append(routes, l.path), max(slowest, l.took)
	}
	return routes, slowest
}

// An SA that is slow to answer, but takes any number of queries, must not be slower through a cold proxy.
func TestSlowSAIsNoSlowerThroughTheProxy(t *testing.T) {
	const (
		lookups    = 150
		saLatency  = 400 * time.Millisecond
		mayAdd     = 300 * time.Millisecond
		firstPeer  = 6
		attempts   = 3 // a busy host can stall the guest at any moment
		background = 15
	)
	// Under QoS each TCP port is a query of its own.
	newSubnet(t, smOptions{qos: "qos-ulps\ndefault : 0\nany, service-id 0x010603e8-0x010603ec : 3\nend-qos-ulps"})
	startIPoIB(t, twin)
	local.pinAll(t)
	twin.pinAll(t)
	var to []netip.AddrPort
	for i := range lookups {
		const peers = numNodes - firstPeer
		to = append(to, node(firstPeer+i%peers).pinned(uint16(1000+i/peers)))
	}
	throughColdProxy := func(latency time.Duration) ([]mad.PathRecord, time.Duration) {
		defer startProxy(t, "").kill()
		smNode.delayAnswers(t, latency)
		wire(t)
		return local.burst(t, to)
	}

	for attempt := 1; ; attempt++ {
		// What the proxy's own work takes under emulation is no wait for the SA.
		_, promptProxied := throughColdProxy(0)
		_, promptDirect := twin.burst(t, to)
		work := max(0, promptProxied-promptDirect)
		got, proxied := throughColdProxy(saLatency)
		asked := len(pathQueries(t))
		want, direct := twin.burst(t, to)
		t.Logf("the last of %d routes came after %v directly, and after %v through the proxy, which asked %d times; with a prompt SA it added %v",
			lookups, direct, proxied, asked, work)
		for i := range want {
			if got[i] != want[i] {
				t.Fatalf("the route to %v is\n%+v\nand the twin's\n%+v", to[i], got[i], want[i])
			}
		}
		if direct < saLatency {
			t.Fatal("the SA was not slow")
		}
		if proxied <= direct+mayAdd+work && asked <= lookups+background {
			return
		}
		if attempt == attempts {
			t.Fatalf("the proxy adds more than %v, or asks more than its clients would", mayAdd)
		}
	}
}
