//go:build rig

package rigtest

import (
	"bytes"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// defaultReplica is quiet with the replica's usual mode.
const defaultReplica = "[notices]\nheartbeat = \"1h\""

func TestRepeatedScanSparesTheSA(t *testing.T) {
	newStorageSubnet(t, smOptions{partitions: "Default=0x7fff: ALL=full;\nblue=0x0002: ALL=full;"})
	want := run(t, srpScan...)
	for name, way := range map[string]struct{ daemon, scan []string }{
		"exec":  {nil, proxied(srpScan...)},
		"steer": {[]string{"--steer"}, srpScan},
	} {
		t.Run(name, func(t *testing.T) {
			d := startProxy(t, defaultReplica, way.daemon...)
			if way.daemon != nil {
				waitFor(t, "the port to be steered", func() bool { return local.smLID(t) == local.lid(t) })
			}
			scan := func() (toSA packets) {
				allMADs(t)
				if got := run(t, way.scan...); got != want {
					t.Fatalf("through saproxy:\n%s\nwithout:\n%s", got, want)
				}
				toSA, _ = scanRequests(allMADs(t))
				return toSA
			}
			scan()
			// What the first scan got before the subscriptions stood is not kept.
			waitFor(t, "the subscription", func() bool { return d.port(t, local).Subscribed })
			scan()
			for _, p := range scan() {
				if attr := p.mad.Attr(); attr == mad.AttrNodeRecord || attr == mad.AttrPathRecord {
					t.Errorf("a repeated scan cost the SA a %v(%v) with mask %v", p.mad.Method(), attr, p.mad.Mask())
				}
			}
		})
	}
}

// TestStorageScanSpeed is a benchmark. It counts and times the ways to list 16 targets, in turns.
func TestStorageScanSpeed(t *testing.T) {
	if !*measure {
		t.Skip("a benchmark: run it with -measure")
	}
	const turns = 15
	newStorageSubnet(t, smOptions{})
	startProxy(t, defaultReplica)
	want := run(t, srpScan...)
	ways := [][]string{srpScan, proxied(srpScan...), append(slices.Clone(queryTargets), "--direct"), queryTargets}
	times := make([][]time.Duration, len(ways))
	for turn := range turns {
		for i, argv := range ways {
			allMADs(t)
			began := time.Now()
			got := run(t, argv...)
			times[i] = append(times[i], time.Since(began))
			if got != want {
				t.Fatalf("%s printed:\n%s", argv, got)
			}
			if all := allMADs(t); turn == 0 || turn == turns-1 {
				toSA, toTargets := scanRequests(all)
				t.Logf("turn %d, %s: %d queries to the SA, %d to targets, %d MADs in all; %v",
					turn+1, argv, len(toSA), len(toTargets), len(all), times[i][turn])
			}
		}
	}
	for i, argv := range ways {
		t.Logf("%s: median %v, %.2f of ibsrpdm's", argv, median(times[i]), float64(median(times[i]))/float64(median(times[0])))
	}
	var idle, started []time.Duration
	for range turns {
		began := time.Now()
		run(t, "saproxy", "version")
		idle, began = append(idle, time.Since(began)), time.Now()
		run(t, proxied("true")...)
		started = append(started, time.Since(began))
	}
	t.Logf("of which starting saproxy: %v, and saproxy exec: %v", median(idle), median(started))
}

var recordDevice = flag.Bool("record", false, "print the recording testdata/mads/device/ib_srpt.hex")

// The recording is what ibsrpdm exchanges with one target. saproxy's requests to it must be the same.
func TestDeviceRequestsAreThoseOfIbsrpdm(t *testing.T) {
	newStorageSubnet(t, smOptions{})
	exchanged := func(argv ...string) (string, packets) {
		allMADs(t)
		out := run(t, argv...)
		return out, allMADs(t).where(func(p packet) bool { return p.class() == mad.ClassDevice && (p.from == peer || p.to == peer) })
	}
	printed, theirs := exchanged("ibsrpdm", "-d", local.umad())
	_, ours := exchanged(append(slices.Clone(queryTargets), "--direct")...)
	sameButTID := func(a, b packet) bool {
		return bytes.Equal(a.mad[:8], b.mad[:8]) && bytes.Equal(a.mad[16:], b.mad[16:])
	}
	for _, p := range slices.Concat(theirs, ours) { // a busy host can cause a retry
		same := func(q packet) bool { return sameButTID(p, q) }
		if !slices.ContainsFunc(theirs, same) || !slices.ContainsFunc(ours, same) {
			t.Errorf("only one of them exchanged %x", p.mad)
		}
	}
	if len(theirs) != 6 {
		t.Errorf("ibsrpdm exchanged %d MADs with the target", len(theirs))
	}
	if !*recordDevice {
		return
	}
	fmt.Print("# Requests of `ibsrpdm` to one target, and the responses of the kernel's ib_srpt.\n")
	fmt.Printf("# Recorded in the rig with Linux %s.\n", readFile(t, "/proc/sys/kernel/osrelease"))
	for line := range strings.Lines(strings.Split(printed, "IO Unit Info:\n")[1+peer]) {
		if line = strings.Join(strings.Fields(line), " "); line != "" {
			fmt.Println("# >", line)
		}
	}
	for _, p := range theirs {
		fmt.Printf("\n# %v(%v)\n", p.mad.Method(), mad.DeviceAttr(p.mad.Attr()))
		for row := range slices.Chunk([]byte(p.mad), 32) {
			fmt.Printf("%x\n", row)
		}
	}
}
