//go:build rig

package rigtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/gopacket"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// hostCapture is a running "saproxy capture --host".
type hostCapture struct {
	*process
	file string
}

func startHostCapture(t *testing.T, n node, args ...string) hostCapture {
	t.Helper()
	file := filepath.Join(t.TempDir(), "host.pcapng")
	p := start(t, exec.Command("saproxy", append([]string{"capture", "--host", "--port", n.port(), "-w", file}, args...)...))
	p.waitOutput(t, "Capturing to")
	return hostCapture{p, file}
}

// packets returns the file's packets as describePacket gives them, sorted.
func (c hostCapture) packets(t *testing.T) (all []string) {
	t.Helper()
	source := gopacket.NewPacketSource(must(pcap.NewPacketReader(bytes.NewReader(must(os.ReadFile(c.file))(t))))(t), pcap.LayerTypeERF)
	for {
		p, err := source.NextPacket()
		if err == io.EOF {
			slices.Sort(all)
			return all
		}
		lrh := must(p, err)(t).Layer(pcap.LayerTypeLRH).(*pcap.LRH)
		all = append(all, describePacket(packet{
			slid: lrh.SLID, dlid: lrh.DLID, sl: lrh.SL, grh: p.Layer(pcap.LayerTypeGRH) != nil,
			srcQP: uint32(p.Layer(pcap.LayerTypeDETH).(*pcap.DETH).SrcQP), destQP: uint32(p.Layer(pcap.LayerTypeBTH).(*pcap.BTH).DestQP),
			mad: p.Layer(pcap.LayerTypeMAD).(*pcap.MAD).Message,
		}))
	}
}

func describePacket(p packet) string {
	return fmt.Sprintf("%d.%d > %d.%d sl=%d grh=%v %x", p.slid, p.srcQP, p.dlid, p.destQP, p.sl, p.grh, []byte(p.mad))
}

// at returns the packets of a node's port as hostCapture.packets does.
func (all packets) at(n node) (described []string) {
	for _, p := range all.where(func(p packet) bool { return p.from == n || p.to == n }) {
		described = append(described, describePacket(p))
	}
	slices.Sort(described)
	return described
}

// missing returns what is in some and not in all, counting copies. Both are sorted.
func missing(some, all []string) (rest []string) {
	all = slices.Clone(all)
	for _, p := range some {
		if i, found := slices.BinarySearch(all, p); found {
			all = slices.Delete(all, i, i+1)
		} else {
			rest = append(rest, p)
		}
	}
	return rest
}

// holdWire stops the captures of the SM's port and the local one. Each must have all that
// was on its wire before, and nothing that was never there. It returns the whole trace.
func holdWire(t *testing.T, captures map[node]hostCapture) packets {
	t.Helper()
	// The kernel asks in its own time, so there is no quiet moment. But packets keep their
	// order: once this query is answered, both ports have dealt with all before it.
	flush := func() { run(t, local.saquery("-c")...) }
	before := wire(t)
	flush()
	for _, c := range captures {
		c.stop(t)
		contains(t, c.output(t), " 0 dropped")
	}
	flush()
	all := append(slices.Clone(before), wire(t)...)
	for n, c := range captures {
		captured := c.packets(t)
		if lacks, extra := missing(before.at(n), captured), missing(captured, all.at(n)); lacks != nil || extra != nil {
			t.Errorf("the capture of %s lacks %q, and adds %q", n.port(), lacks, extra)
		}
		t.Logf("%d packets on %s", len(captured), n.port())
	}
	return all
}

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
			Stray               int
		}
	}
	out := run(t, "saproxy", "dump", "--summary", "--json", atSM.file)
	if err := json.Unmarshal([]byte(out), &summary); err != nil || summary.Clients.Stray != 0 {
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
		"with pahole installed":  hiding(noModuleBTF),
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
