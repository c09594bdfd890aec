//go:build rig

package rigtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

func TestHostCaptureHoldsTheWire(t *testing.T) {
	const busiest, greediest = node(4), node(5)
	powerOn(t)
	// They start before the ports have LIDs.
	atSM, atClient := startHostCapture(t, smNode, "--keys"), startHostCapture(t, local, "--keys")
	blanked := startHostCapture(t, smNode, "--attr", "PortInfoRecord")
	wire(t)
	opensm := startSM(t, smNode, smOptions{conf: "sm_sl 2\nm_key 0x4d5f4b6579212121"})
	opensm.waitUp(t)
	startIPoIB(t, peer)
	ping(t, peer)
	for range 3 {
		run(t, local.saquery("NR")...)
	}
	run(t, smNode.saquery("NR")...) // looped back
	run(t, local.saquery("--smkey", "1", "PIR")...)
	run(t, greediest.saquery("PR")...)
	asker, toSA := newAsker(t, busiest), must(busiest.open(t).Info())(t)
	routed := toSA.SA()
	routed.GRH.Present, routed.GRH.GID, routed.GRH.HopLimit = true, smNode.gid(), 1
	path := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathDGID|mad.PathSGID, mad.PathRecord{DGID: peer.gid(), SGID: busiest.gid()}.Append(nil))
	for range 40 {
		asker.ask(t, toSA.SA(), path)
		asker.ask(t, routed, path)
	}

	trace := holdWire(t, map[node]hostCapture{smNode: atSM, local: atClient})
	blanked.stop(t)

	const key = "M_Key!!!"
	keys, tables := bytes.Count(must(os.ReadFile(atSM.file))(t), []byte(key)), trace.where(func(p packet) bool { return p.mad.Attr() == 0x12 })
	if keys == 0 || strings.Contains(strings.Join(blanked.packets(t), " "), fmt.Sprintf("%x", key[:4])) || len(blanked.packets(t)) != len(tables) {
		t.Errorf("%d M_Keys with --keys; the filtered capture has %d of %d packets, or a key", keys, len(blanked.packets(t)), len(tables))
	}

	contains(t, run(t, "saproxy", "dump", atSM.file), "opensm["+opensm.pid()+"]", "Set MCMemberRecord", " ipoib ", "records=17")
	contains(t, run(t, "saproxy", "dump", atClient.file), "program=kernel", "program=saquery[")
	var summary struct {
		Clients struct {
			Requesters, Records struct{ Top []struct{ Name string } }
			Stray, Repeats      int
		}
	}
	out := run(t, "saproxy", "dump", "--summary", "--json", atSM.file)
	if err := json.Unmarshal([]byte(out), &summary); err != nil || summary.Clients.Stray > summary.Clients.Repeats { // a retry is answered again
		t.Fatalf("%v: %s", err, out)
	}
	contains(t, summary.Clients.Requesters.Top[0].Name, fmt.Sprintf("LID %d ", busiest.lid(t)))
	contains(t, summary.Clients.Records.Top[0].Name, fmt.Sprintf("LID %d ", greediest.lid(t)))
	contains(t, run(t, "saproxy", "dump", "--summary", "--names", atSM.file), "(node4)")

	out = run(t, "saproxy", "replay", atSM.file, "--port", standby.port(), "--speed", "0")
	if !regexp.MustCompile(`: \d{2,} same, 0 different\n`).MatchString(out) {
		t.Errorf("replay printed:\n%s", out)
	}
}

// A packet that finds the send queue full is posted later, from another place in the kernel.
func TestHostCaptureOfABurstBeyondTheSendQueue(t *testing.T) {
	const burst = 200 // the queue takes 128
	newSubnet(t, smOptions{})
	wire(t)
	c := startHostCapture(t, local, "--attr", "NodeRecord")
	asker, toSA := newAsker(t, local), must(local.open(t).Info())(t)
	request := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: peer.lid(t)}.Append(nil))
	// With real-time priority, this thread keeps the guest's one processor from the completions.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 1, Flags: unix.SCHED_FLAG_RESET_ON_FORK}, 0); err != nil {
		t.Fatal(err)
	}
	defer unix.SchedSetAttr(0, &unix.SchedAttr{}, 0)
	for tid := range mad.TID(burst) {
		request.SetTID(tid + 1)
		asker.send(t, request, toSA.SA(), time.Minute)
	}
	unix.SchedSetAttr(0, &unix.SchedAttr{}, 0)
	for range burst {
		asker.next(t)
	}
	c.stop(t)
	want := wire(t).where(func(p packet) bool { return p.mad.Attr() == mad.AttrNodeRecord }).at(local)
	if got := c.packets(t); !slices.Equal(got, want) || len(got) != 2*burst {
		t.Errorf("%d packets captured, and %d on the wire", len(got), len(want))
	}
}

func TestAHostsNoticesAreReplayed(t *testing.T) {
	const leaving, stage = node(7), node(8)
	newSubnet(t, smOptions{})
	c := startHostCapture(t, local)
	path := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathDGID|mad.PathSGID, mad.PathRecord{DGID: leaving.gid(), SGID: local.gid()}.Append(nil))
	s := newSubscriber(t, local)
	incident := func(sa port.Addr, unplug func(*testing.T)) {
		heard := len(s.subjects())
		s.inform(t, sa, mad.TrapPortDown, true)
		if status := s.ask(t, sa, path).Status(); status != mad.StatusOK {
			t.Fatalf("before the notice: %v", status)
		}
		unplug(t)
		waitFor(t, "the notice", func() bool { return slices.Contains(s.subjects()[heard:], leaving.gid()) })
		if status := s.ask(t, sa, path).Status(); status == mad.StatusOK {
			t.Fatal("after the notice, the path is still there")
		}
		s.inform(t, sa, mad.TrapPortDown, false)
	}
	incident(smNode.addr(t), leaving.unplug)
	c.stop(t)
	played := start(t, exec.Command("saproxy", "replay", c.file, "--serve", "--port", stage.port()))
	played.waitOutput(t, "1 notices")
	incident(stage.addr(t), func(*testing.T) {})
}

func TestHostCaptureOfAStorageScan(t *testing.T) {
	newSubnet(t, smOptions{})
	startSRPTargets(t)
	wire(t)
	atTarget, atInitiator := startHostCapture(t, peer, "--class", "device"), startHostCapture(t, local, "--class", "device")
	run(t, "ibsrpdm", "-c", "-d", local.umad())
	atTarget.stop(t)
	atInitiator.stop(t)
	scan := allMADs(t).where(func(p packet) bool { return p.class() == mad.ClassDevice })
	for n, c := range map[node]hostCapture{peer: atTarget, local: atInitiator} {
		if diff := cmp.Diff(scan.at(n), c.packets(t)); diff != "" {
			t.Errorf("%s (-wire +captured):\n%s", n.port(), diff)
		}
	}
	contains(t, run(t, "saproxy", "dump", atTarget.file), "present=[1]", `id="Linux SRP target"`, "name=SRP.T10:", "program=kernel")
}

func TestTopShowsTheHost(t *testing.T) {
	newSubnet(t, smOptions{})
	top := start(t, exec.Command("saproxy", "top", "--host", "--port", smNode.port(), "--names", "--interval", "200ms"))
	top.waitOutput(t, "Queries")
	run(t, peer.saquery("PR")...)
	top.waitOutput(t, "GetTable PathRecord")
	greediest := regexp.MustCompile(fmt.Sprintf(`BY RECORDS\n.* 2\d\d  LID %d %s \(node2\)`, peer.lid(t), smNode.port()))
	waitFor(t, "the peer to lead by records", func() bool { return greediest.MatchString(top.output(t)) })
	top.stop(t)
}

func TestHostCaptureLosesPacketsToASlowReader(t *testing.T) {
	newSubnet(t, smOptions{conf: "lmc 2"})
	c := startHostCapture(t, smNode)
	c.signal(syscall.SIGSTOP)
	wire(t)
	asker, toSA := newAsker(t, local), must(local.open(t).Info())(t)
	sent := 0
	for sent < 38_000 {
		asker.ask(t, toSA.SA(), mad.NewRequest(mad.GetTable, mad.AttrPathRecord, 0, nil))
		sent += len(wire(t))
	}
	c.signal(syscall.SIGCONT)
	waitFor(t, "the ring to drain", func() bool { return must(os.Stat(c.file))(t).Size() > 4<<20 })
	run(t, local.saquery("-c")...) // its packets tell of the loss
	c.stop(t)
	sent += len(wire(t))
	totals := regexp.MustCompile(`(\d+) packets captured, (\d+) dropped`).FindStringSubmatch(c.output(t))
	captured, dropped := must(strconv.Atoi(totals[1]))(t), must(strconv.Atoi(totals[2]))(t)
	// The kernel may have asked something just before the first look at the wire, or after the stop.
	if off := captured + dropped - sent; dropped == 0 || max(off, -off) > 2*numNodes {
		t.Errorf("%d captured and %d dropped, of %d packets", captured, dropped, sent)
	}
	contains(t, run(t, "saproxy", "dump", "--summary", "--json", c.file), fmt.Sprintf(`"lost":%d}`, dropped))
}

func TestHostCaptureSaysWhatIsMissing(t *testing.T) {
	newSubnet(t, smOptions{})
	capture := []string{"saproxy", "capture", "--host", "-w", "/dev/null", "--duration", "10ms"}
	hiding := func(dirs string) []string {
		return append([]string{"unshare", "-m", "sh", "-c", dirs + ` && exec "$@"`, "sh"}, capture...)
	}
	const noModuleBTF = "cp /sys/kernel/btf/vmlinux /sys/kernel/btf/ib_core /tmp && mount -t tmpfs none /sys/kernel/btf && mv /tmp/vmlinux /tmp/ib_core /sys/kernel/btf"
	for want, argv := range map[string][]string{
		"run as root":            asUser(capture...),
		"CONFIG_DEBUG_INFO_BTF":  hiding("mount -t tmpfs none /sys/kernel/btf"),
		"MLNX_OFED: record with": hiding(noModuleBTF),
		"run 'modprobe ib_umad'": hiding(noModuleBTF + " && mount -t tmpfs none /sys/module"),
		"use one of sib0:1":      append(slices.Clone(capture), "--port", "sib0:2"),
	} {
		if out, status := try(t, argv...); status != 1 || !strings.Contains(out, want) {
			t.Errorf("status %d, want 1 and %q:\n%s", status, want, out)
		}
	}

	startDaemon(t, quiet, "--port", smNode.port())
	contains(t, run(t, "saproxy", "capture", "-w", "/dev/null", "--duration", "100ms"),
		"takes no queries from the fabric on "+smNode.port(), "0 messages captured", "Only what passes through the daemon is seen:\nadd --host")
}
