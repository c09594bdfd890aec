//go:build rig

package rigtest

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

func TestAReadingOfThePortIsCheap(t *testing.T) {
	newSubnet(t, smOptions{conf: "sweep_interval 0\nlmc 1", partitions: "Default=0x7fff: ALL=full;\nBlue=0x11: ALL=full;"})
	p := local.open(t)
	info := must(p.Info())(t)
	if info.LID != local.lid(t) || info.SMLID != smNode.lid(t) || info.LMC != 1 || info.IsSM || info.NeedsGRH ||
		!slices.Equal(info.PKeys, []mad.PKey{0xffff, 0x8011}) || !must(smNode.open(t).Info())(t).IsSM {
		t.Errorf("the port is read as %+v", info)
	}
	const readings = 10
	before := local.firmwareCommands(t)
	for range readings {
		must(p.Info())(t)
	}
	if n := local.firmwareCommands(t) - before; n > 6*readings {
		t.Errorf("%d readings cost %d firmware commands", readings, n)
	}
}

func TestAVirtualFunction(t *testing.T) {
	newSubnet(t, smOptions{})
	startIPoIB(t, peer)
	pinNeighbour(t, peer)
	want := must(resolveRoute(t, peer, 1000))(t)
	local.makeVirtual(t)
	d := startProxy(t, quiet, "--steer")
	contains(t, strings.Join(d.port(t, local).Degraded, "\n"), "not steered", "virtual function")
	contains(t, run(t, proxied("true")...), "warning", "virtual function")
	diagnose(t, doctorOnLocal, "warn loopback", "warn daemon")

	d.wake(t)
	hits := d.answered(t, policy.RDMACM, proxy.OutcomeHit)
	wire(t)
	for range 2 {
		if got := must(resolveRoute(t, peer, 1000))(t); got != want {
			t.Errorf("the path is %+v, want %+v", got, want)
		}
	}
	asked := wire(t).requests(local, smNode, mad.AttrPathRecord)
	if len(asked) != 1 || !asked[0].grh || asked[0].dgid.GUID() != 0x0200000000000002 || d.answered(t, policy.RDMACM, proxy.OutcomeHit) != hits+1 {
		t.Errorf("two lookups asked the SA with %+v", asked)
	}
	contains(t, run(t, "saproxy", "query", "path", "--direct", "--port", local.port(), peer.gid().String()), peer.gid().String())

	t.Log("a Report arrives with a GRH, and is acknowledged with one")
	standby.unplug(t)
	waitFor(t, "the acknowledgement", func() bool {
		return slices.ContainsFunc(wire(t), func(p packet) bool {
			return p.from == local && p.to == smNode && p.grh && p.mad.Method() == mad.ReportResp
		})
	})
}

func TestAGRHIsAnsweredWithAGRH(t *testing.T) {
	newSubnet(t, smOptions{})
	startProxy(t, quiet+"[access]\nremote = true\n")
	peer.makeVirtual(t) // it receives nothing without one
	query := mad.PathRecord{SGID: local.gid(), DGID: standby.gid(), NumbPath: 1}
	request := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID|mad.PathNumbPath, query.Append(nil))
	want := newAsker(t, local).ask(t, smNode.addr(t), request)
	to := local.addr(t)
	to.GRH = port.GRH{Present: true, GID: local.gid()}
	// The kernel drops a reply without a GRH to a request with one. The second is a hit.
	for _, n := range []node{local, local, peer} {
		if got := newAsker(t, n).ask(t, to, request); !bytes.Equal(got[:mad.HeaderSize+mad.PathRecordSize], want[:mad.HeaderSize+mad.PathRecordSize]) {
			t.Errorf("node %d got %x, want %x", n, got, want)
		}
	}
}

func TestADeviceSplitInTwo(t *testing.T) {
	local.splitQP0(t)
	newSubnet(t, smOptions{})
	d := startDaemon(t, quiet, "--steer")
	if all := d.status(t).Ports; len(all) != numNodes {
		t.Errorf("the daemon has %d ports: %+v", len(all), all)
	}
	contains(t, strings.Join(d.port(t, local).Degraded, "\n"), "not steered", "no QP0")
	contains(t, run(t, proxied(local.saquery("--src-to-dst", "2:3")...)...), "PathRecord dump")
	if d.answered(t, policy.MAD, proxy.OutcomeMiss) != 1 {
		t.Error("saquery did not ask the daemon")
	}
	if out := run(t, "saproxy", "doctor"); strings.Contains(out, "smi0") {
		t.Errorf("the doctor speaks of smi0:\n%s", out)
	}
	d.stop(t)

	t.Log("under another name, only its missing QP1 gives it away")
	run(t, "rdma", "dev", "set", "smi0", "name", "mgmt0")
	contains(t, run(t, "saproxy", "doctor"), "0 failed")
	if out, status := try(t, "saproxy", "run", "--port", "mgmt0"); status == 0 || !strings.Contains(out, "no QP1") {
		t.Errorf("exit status %d\n%s", status, out)
	}
}

// TestTheModulesAreReloaded does what systemd does for "systemctl restart openibd", since the
// unit is part of that one and ordered after it.
func TestTheModulesAreReloaded(t *testing.T) {
	master := newSubnet(t, smOptions{})
	d := startProxy(t, "", "--steer")
	waitSteered(t)
	job := startShell(t, proxied("sh")...) // outlives the restart, and must pin nothing
	master.kill()
	if out, status := try(t, "rmmod", "ib_umad"); status == 0 {
		t.Fatalf("a running daemon does not pin ib_umad, so its unit need not stop with openibd\n%s", out)
	}

	d.stop(t)
	run(t, "saproxy", "unsteer", "--port", local.port())
	unloadStack(t)
	loadStack(t)
	d = startProxy(t, "", "--steer")
	startSM(t, smNode, smOptions{}).waitUp(t)

	waitSteered(t)
	startIPoIB(t, peer)
	expectJoinsVia(t, local, smNode)
	must(resolveRoute(t, peer, 1000))(t)
	if d.answered(t, policy.RDMACM, proxy.OutcomeMiss)+d.answered(t, policy.RDMACM, proxy.OutcomeHit) == 0 {
		t.Error("the kernel's lookup did not reach the new daemon")
	}
	contains(t, job.run(t, local.saquery("NR")...), "node15")
}
