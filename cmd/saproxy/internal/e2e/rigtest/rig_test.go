//go:build rig

package rigtest

import (
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// TestRig shows, without saproxy, that the rig does what the other tests take it to do.
func TestRig(t *testing.T) {
	master := newSubnet(t, smOptions{
		conf:       "lmc 1\nsm_priority 5",
		partitions: "Default=0x7fff,ipoib: ALL=full;\nBlue=0x11: " + local.guid().String() + "=full, " + peer.guid().String() + "=full;",
		qos:        "qos-ulps\ndefault : 0\nany, service-id 0x01061000 : 3\nend-qos-ulps",
	})
	startIPoIB(t, peer)
	ping(t, peer)
	contains(t, ipoibPaths(t), "DLID:")

	wire(t)
	for tcpPort, sl := range map[uint16]mad.SL{0x1000: 3, 0x2000: 0} {
		path := must(resolveRoute(t, peer, tcpPort))(t)
		if path.DGID != peer.gid() || path.DLID != peer.lid(t) || path.SL != sl {
			t.Errorf("the route to port %#x is %+v, want SL %d", tcpPort, path, sl)
		}
	}
	if n := len(wire(t).requests(local, smNode, mad.AttrPathRecord)); n != 2 {
		t.Errorf("two lookups put %d path queries on the wire", n)
	}
	if info := must(local.open(t).Info())(t); info.LMC != 1 || len(info.PKeys) != 2 || info.PKeys[1] != 0x8011 {
		t.Errorf("the SM left the port as %+v", info)
	}

	listed := func() bool { return strings.Contains(run(t, local.saquery("NR")...), "node15") }
	node(15).unplug(t)
	waitFor(t, "the SM to drop the node", func() bool { return !listed() })
	node(15).plug(t)
	waitFor(t, "the SM to list the node", listed)

	second := startSM(t, standby, smOptions{conf: "lmc 1"})
	second.waitStandby(t)
	master.kill()
	second.waitUp(t)
	if got, want := local.smLID(t), standby.lid(t); got != want {
		t.Errorf("after the failover the SM LID is %d, want %d", got, want)
	}
}
