//go:build rig

package rigtest

import (
	"os/exec"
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

// TestRigAdapters shows, without saproxy, that the kernel takes softib's variants for what they imitate.
func TestRigAdapters(t *testing.T) {
	const split node = 5
	split.splitQP0(t)
	newSubnet(t, smOptions{conf: "m_key 0x5ec2e7\nm_key_protection_level 2"})

	localSMP := func(device, key string) (string, int) {
		return try(t, "smpquery", "-C", device, "-P", "1", "-y", key, "-D", "nodedesc", "0")
	}
	if out, status := localSMP(local.device(), "1"); status == 0 || !strings.Contains(out, "send failed") {
		t.Errorf("a local SMP with a wrong M_Key was not refused at once:\n%s", out)
	}

	contains(t, run(t, split.saquery("NR")...), "node15")
	for device, class := range map[string]string{split.device(): "1", "smi0": "3"} {
		out, _ := localSMP(device, "0x5ec2e7")
		contains(t, out, "client_register for mgmt "+class+" failed")
	}

	before := local.firmwareCommands(t)
	local.lid(t)
	if n := local.firmwareCommands(t) - before; n != 5 {
		t.Errorf("reading the LID cost %d commands", n)
	}

	startIPoIB(t, peer)
	pinNeighbour(t, peer)
	local.makeVirtual(t)
	waitFor(t, "ib_sa to ask and be answered with a GRH", func() bool {
		wire(t)
		_, err := resolveRoute(t, peer, 1000)
		withGRH := wire(t).where(func(p packet) bool { return p.grh && p.mad.Attr() == mad.AttrPathRecord })
		return err == nil && len(withGRH) == 2
	})
	if out, status := try(t, local.saquery("NR")...); status == 0 {
		t.Errorf("a virtual function asked without a GRH:\n%s", out)
	}
}

// TestRigConnections shows that a connection works only while its path does.
func TestRigConnections(t *testing.T) {
	master := newSubnet(t, smOptions{})
	startIPoIB(t, peer)
	address := peer.ip().String()
	connect(t, local, peer, []string{"udaddy", "-s", address}, []string{"udaddy", "-b", address})

	breaks := func(change func()) {
		t.Helper()
		ping(t, peer)
		server := peer.listen(t, "rping", "-s", "-a", address)
		client := start(t, exec.Command("rping", "-c", "-v", "-a", address))
		client.waitOutput(t, "rdma-ping-")
		change()
		waitFor(t, "the retries to run out", func() bool {
			return strings.Contains(client.output(t)+server.output(t), "status 12")
		})
		client.kill()
		server.kill()
	}
	breaks(func() { peer.unplug(t) })
	peer.plug(t)
	breaks(func() {
		writeFile(t, master.dir+"/partitions.conf", "Default=0x7fff,ipoib: ALL=limited, SELF=full;")
		master.heavySweep(t)
	})
}
