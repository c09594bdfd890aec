//go:build rig

package rigtest

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func (n node) netdev() string { return fmt.Sprintf("ib%d", n) }
func (n node) ip() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n + 1)}) }

// startIPoIB brings IPoIB up on the local node and on its peers, until the test ends.
// Each peer gets a network namespace, or packets to it would never leave the IP stack.
func startIPoIB(t *testing.T, peers ...node) {
	t.Helper()
	for _, n := range append(peers, local) {
		dev, ip := n.netdev(), []string{"ip"}
		if n != local {
			run(t, "ip", "netns", "add", dev)
			run(t, "ip", "link", "set", dev, "netns", dev)
			ip = append(ip, "-n", dev)
		}
		t.Cleanup(func() {
			if n == local {
				run(t, "ip", "link", "set", dev, "down")
				run(t, "ip", "address", "flush", dev)
				return
			}
			run(t, "ip", "-n", dev, "link", "set", dev, "netns", "1")
			run(t, "ip", "netns", "delete", dev)
		})
		run(t, append(ip, "address", "add", n.ip().String()+"/24", "dev", dev)...)
		run(t, append(ip, "link", "set", dev, "up")...)
		waitFor(t, dev+" to join its broadcast group", func() bool {
			return strings.Contains(run(t, append(ip, "link", "show", dev)...), "LOWER_UP")
		})
	}
}

// restartIPoIB makes the local interface forget its paths and join its groups anew.
func restartIPoIB(t *testing.T) {
	t.Helper()
	run(t, "ip", "link", "set", local.netdev(), "down")
	run(t, "ip", "link", "set", local.netdev(), "up")
	waitFor(t, "IPoIB to join its broadcast group", func() bool {
		return readFile(t, "/sys/class/net/"+local.netdev()+"/carrier") == "1"
	})
}

// ping waits until the peer answers the local node over IPoIB.
func ping(t *testing.T, to node) {
	t.Helper()
	waitFor(t, "an answer to ping", func() bool {
		_, status := try(t, "ping", "-c", "1", "-W", "1", to.ip().String())
		return status == 0
	})
}

// ipoibPaths returns the DLID, SL and rate of the paths that the local interface holds.
func ipoibPaths(t *testing.T) string {
	t.Helper()
	return readFile(t, "/sys/kernel/debug/ipoib/"+local.netdev()+"_path")
}
