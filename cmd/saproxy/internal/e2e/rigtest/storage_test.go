//go:build rig

package rigtest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

var (
	srpScan      = []string{"ibsrpdm", "-c", "-d", local.umad()}
	queryTargets = []string{"saproxy", "query", "storage", "--targets", "--port", local.port()}
)

// newStorageSubnet is newSubnet with a target on every port. ibsrpdm prints no line without ib_srp.
func newStorageSubnet(t *testing.T, options smOptions) *sm {
	t.Helper()
	s := newSubnet(t, options)
	startSRPTargets(t)
	run(t, "modprobe", "-a", "ib_srp", "sd_mod")
	return s
}

// targetLines returns the lines of query storage. On a busy host a target can take a second, and
// is listed as waiting meanwhile, so it asks until all are read.
func targetLines(t *testing.T, args ...string) (lines string) {
	t.Helper()
	waitFor(t, "all targets to be read", func() bool {
		var status int
		lines, status = try(t, slices.Concat(queryTargets, args)...)
		return status == 0 && !strings.Contains(lines, "out of date")
	})
	return lines
}

func wantTargetLines(t *testing.T, want string, args ...string) {
	t.Helper()
	if got := targetLines(t, args...); got != want {
		t.Errorf("query storage --targets %s:\n%s\nwant:\n%s", args, got, want)
	}
}

// scanRequests returns the local node's requests to the SA and to targets.
func scanRequests(all packets) (toSA, toTargets packets) {
	sent := all.where(func(p packet) bool { return p.from == local && !p.mad.Method().IsResponse() })
	toSA = sent.where(func(p packet) bool {
		return p.class() == mad.ClassSA && p.to == smNode && (!p.mad.IsRMPP() || p.mad.RMPP().Type == mad.RMPPData)
	})
	return toSA, sent.where(func(p packet) bool { return p.class() == mad.ClassDevice })
}

// notOfTheKernel leaves out Gets of the SA's ClassPortInfo, which the kernel sends in its own time.
func notOfTheKernel(p packet) bool { return p.mad.Attr() != mad.AttrClassPortInfo }

func TestStorageTargetsAreThoseOfIbsrpdm(t *testing.T) {
	partitions := fmt.Sprintf("Default=0x7fff: ALL=full;\nblue=0x0002: ALL=limited, %v=full;\nred=0x0003: %v=full;\n", local.guid(), peer.guid())
	sm := newStorageSubnet(t, smOptions{conf: "lmc 1", partitions: partitions})
	allMADs(t)
	startProxy(t, quiet)
	toSA, toTargets := scanRequests(allMADs(t))
	if toSA = toSA.where(notOfTheKernel); len(toSA)+len(toTargets) > 0 {
		t.Errorf("before its first use the daemon sent %d requests to the SA and %d to targets", len(toSA), len(toTargets))
	}

	want := run(t, srpScan...)
	if n := strings.Count(want, "\n"); n != 2*numNodes {
		t.Fatalf("ibsrpdm printed %d lines:\n%s", n, want)
	}
	wantTargetLines(t, want)
	wantTargetLines(t, want, "--direct")
	ofPeer := strings.Join(strings.SplitAfter(want, "\n")[2*peer:][:2], "")
	wantTargetLines(t, ofPeer, "node2")
	wantTargetLines(t, ofPeer, "--direct", peer.guid().String())
	wantTargetLines(t, ofPeer, "--direct", "--lid", fmt.Sprint(peer.lid(t)+1))
	wantTargetLines(t, ofPeer, "--lid", fmt.Sprint(peer.lid(t)+1))

	sm.freeze()
	wantTargetLines(t, want)
	run(t, "saproxy", "flush") // the sweep that this calls for gets no answer
	contains(t, run(t, queryTargets...), "may be out of date", want)
	sm.thaw()

	// Both add an option when ib_srp would send more immediate data than the target takes.
	for name, value := range map[string]string{"use_imm_data": "Y", "max_imm_data": "16384"} {
		file := "/sys/module/ib_srp/parameters/" + name
		defer writeFile(t, file, readFile(t, file))
		writeFile(t, file, value)
	}
	want = run(t, srpScan...)
	contains(t, want, ",max_it_iu_size=")
	wantTargetLines(t, want)

	// As a limited member the local port shares a new partition with all but itself. ibsrpdm
	// asks there all the same, and the timeout can cost it another target's line, or end it.
	writeFile(t, filepath.Join(sm.dir, "partitions.conf"), partitions+fmt.Sprintf("green=0x0004: ALL=full, %v=limited;\n", local.guid()))
	sm.heavySweep(t)
	waitFor(t, "the new partition's lines", func() bool { return strings.Count(targetLines(t), "pkey=0004") == numNodes-1 })
	out, _ := exec.Command(srpScan[0], srpScan[1:]...).Output()
	got, scanned := targetLines(t), string(out)
	contains(t, scanned, "pkey=0004")
	for line := range strings.Lines(scanned) {
		contains(t, got, line)
	}
}

func TestStorageIsBuiltAhead(t *testing.T) {
	sm := newStorageSubnet(t, smOptions{})
	want := run(t, srpScan...)
	servesWithoutTheSA := func(t *testing.T) {
		sm.freeze()
		defer sm.thaw()
		waitFor(t, "all targets to be listed", func() bool {
			got, _ := try(t, queryTargets...)
			return strings.Contains(got, want)
		})
	}
	t.Run("by preload", func(t *testing.T) {
		startProxy(t, defaultReplica)
		allMADs(t)
		run(t, "saproxy", "preload")
		if _, toTargets := scanRequests(allMADs(t)); len(toTargets) > 0 {
			t.Error("a preload that does not name storage asked targets")
		}
		contains(t, run(t, "saproxy", "preload", "--only", "storage", "--json"), fmt.Sprint(`"records":`, numNodes))
		contains(t, run(t, "saproxy", "status"), fmt.Sprint(numNodes, " I/O units"))
		servesWithoutTheSA(t)
	})
	t.Run("by the configuration", func(t *testing.T) {
		allMADs(t)
		startProxy(t, defaultReplica+"\n[replica]\nstorage = true")
		asked := map[node]bool{}
		waitFor(t, "the daemon to ask every target", func() bool {
			_, toTargets := scanRequests(allMADs(t))
			for _, p := range toTargets {
				asked[p.to] = true
			}
			return len(asked) == numNodes
		})
		servesWithoutTheSA(t)
	})
}

func TestStorageLineLogsIn(t *testing.T) {
	newStorageSubnet(t, smOptions{})
	peer.exportDisk(t, local)
	startProxy(t, quiet)
	line, block := targetLines(t, "node2"), bytes.Repeat([]byte("found by saproxy"), 4096)

	disk, _ := local.srpAddTarget(t, line)
	waitFor(t, "the disk to open", func() bool { // its device file comes first
		f, err := os.Open(disk)
		return err == nil && f.Close() == nil
	})
	writeFile(t, disk, string(block))
	syscall.Sync()
	writeFile(t, "/proc/sys/vm/drop_caches", "1") // so that only the target can answer
	if !bytes.HasPrefix(must(os.ReadFile(disk))(t), block) {
		t.Error("the disk does not hold what was written")
	}
}

func TestStorageFollowsOneTarget(t *testing.T) {
	newStorageSubnet(t, smOptions{})
	d := startProxy(t, quiet)
	targetLines(t) // a subscription that comes late calls for another sweep
	waitFor(t, "the subscription", func() bool { return d.port(t, local).Subscribed })
	followTargets(t, d)
}

func TestStorageFollowsTheMaster(t *testing.T) {
	sm, key := newStorageSubnet(t, smOptions{}), newMasterKey(t)
	m := startMaster(t, sm, key)
	m.Await(t, "full coverage", func() bool { return m.status(t).FullCoverage })
	d := startLedNode(t, key).daemon
	waitFor(t, "a voucher", func() bool {
		targetLines(t)
		s := d.port(t, local)
		return s.Master != nil && s.Master.Vouched && s.Subscriptions == 0
	})
	followTargets(t, d)
}

// followTargets takes targets away and brings them back, and checks what the daemon asks for that.
func followTargets(t *testing.T, d *daemon) {
	all, lid := targetLines(t), peer.lid(t)

	// change checks that the daemon comes to list so many units, and asks only about the peer.
	change := func(what string, units int, do func()) {
		t.Helper()
		allMADs(t)
		began := time.Now()
		do()
		d.waitUnits(t, units)
		took := time.Since(began)
		toSA, toTargets := scanRequests(allMADs(t))
		t.Logf("%s: shown after %v, for %d queries to the SA and %d to the target", what, took, len(toSA), len(toTargets))
		if *measure && took > 2*time.Second {
			t.Error("that is over 2 s")
		}
		for _, p := range slices.Concat(toSA.where(notOfTheKernel), toTargets) {
			if !asksAbout(p, peer, lid) {
				t.Errorf("%s: a request about something else: %x", what, p.mad[:mad.HeaderSize+mad.PathRecordSize])
			}
		}
	}
	change("a target leaves", numNodes-1, func() { peer.unplug(t) })
	wantTargetLines(t, run(t, srpScan...))
	change("it returns", numNodes, func() { peer.plug(t) })
	wantTargetLines(t, all)

	// With ib_srpt, each port loses and regains the capability, and sends trap 144.
	allMADs(t)
	for _, step := range []struct {
		command string
		units   int
	}{{"rmmod", 0}, {"modprobe", numNodes}} {
		run(t, step.command, "ib_srpt")
		began := time.Now()
		d.waitUnits(t, step.units)
		t.Logf("%s ib_srpt: shown after %v", step.command, time.Since(began))
	}
	toSA, _ := scanRequests(allMADs(t))
	alone := d.port(t, local).Master == nil // a master names the local port too, which means everything
	for _, p := range toSA {
		if alone && p.mad.Attr() == mad.AttrPortInfoRecord && !p.mad.Mask().Has(mad.PortInfoLID) {
			t.Error("trap 144 led to a sweep")
		}
	}
	wantTargetLines(t, all)
}

// waitUnits waits until the daemon has read so many units, and lists no other.
func (d *daemon) waitUnits(t *testing.T, want int) {
	t.Helper()
	waitFor(t, fmt.Sprint(want, " I/O units"), func() bool {
		units := must(control.StorageCall.Do(t.Context(), d.client, control.Ports{}))(t).Units
		return len(units) == want && !slices.ContainsFunc(units, func(u sa.IOUnit) bool { return len(u.Controllers) == 0 })
	})
}

func asksAbout(p packet, n node, lid mad.LID) bool {
	if p.class() == mad.ClassDevice {
		return p.to == n
	}
	switch data, mask := p.mad.Data(), p.mad.Mask(); p.mad.Attr() {
	case mad.AttrPathRecord:
		path, _ := mad.ParsePathRecord(data)
		return mask.Has(mad.PathDGID) && path.DGID == n.gid() || mask.Has(mad.PathDLID) && path.DLID == lid
	case mad.AttrNodeRecord, mad.AttrPortInfoRecord: // both start with the LID
		record, _ := mad.ParseNodeRecord(data)
		return mask.Has(mad.NodeLID) && record.LID == lid
	}
	return false
}
