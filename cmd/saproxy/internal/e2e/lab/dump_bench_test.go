package lab_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

var dumpPackets = flag.Int("dump.packets", 1_000_000, "packets in BenchmarkDump's smaller file; the larger has ten times as many")

// BenchmarkDump times dump and tshark on one file, each printing a line a message to
// nowhere, and compares dump's peak memory there with that on a file ten times as long.
// The JSON and the summary are held against the same plain lines of tshark.
func BenchmarkDump(b *testing.B) {
	needTshark(b)
	saproxy, small, large := lab.Binary(b), writeStorm(b, *dumpPackets), writeStorm(b, 10**dumpPackets)
	packets := float64(*dumpPackets)
	tshark, tsharkCPU, tsharkPeak := measure(b, "tshark", "-n", "-r", small)
	for _, mode := range []struct{ name, flag string }{{"lines", "--json=false"}, {"json", "--json"}, {"summary", "--summary"}} {
		b.Run(mode.name, func(b *testing.B) {
			for b.Loop() {
				took, cpu, peak := measure(b, saproxy, "dump", mode.flag, small)
				tookLarge, _, peakLarge := measure(b, saproxy, "dump", mode.flag, large)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(tshark/took, "x-tshark")
				b.ReportMetric(tsharkCPU/cpu, "x-tshark-cpu")
				b.ReportMetric(packets/took, "packets/s")
				b.ReportMetric(10*packets/tookLarge, "packets/s-10x")
				b.ReportMetric(peak, "MiB")
				b.ReportMetric(peakLarge, "MiB-10x")
				b.ReportMetric(packets/tshark, "tshark-packets/s")
				b.ReportMetric(tsharkPeak, "tshark-MiB")
			}
		})
	}
}

// measure runs a program, and returns its elapsed and CPU seconds and its peak resident MiB.
// That is read from /proc, because getrusage would count what this process had at the fork.
func measure(b *testing.B, name string, args ...string) (seconds, cpu, peak float64) {
	cmd, start := exec.Command(name, args...), time.Now()
	check(b, cmd.Start())
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for tick := time.Tick(5 * time.Millisecond); ; {
		select {
		case err := <-done:
			check(b, err)
			return time.Since(start).Seconds(), (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), peak
		case <-tick:
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if _, rest, ok := strings.Cut(string(status), "VmHWM:"); ok {
				fmt.Sscan(rest, &peak)
				peak /= 1024
			}
		}
	}
}

// writeStorm writes what ibdump would see at the SA while 128 nodes ask for paths to each
// other: Gets, and every hundredth time a table of 12 paths.
func writeStorm(b *testing.B, packets int) (path string) {
	path = filepath.Join(b.TempDir(), "storm.pcap")
	file := must(os.Create(path))(b)
	defer file.Close()
	w, random, now := pcap.NewWriter(file, pcap.Pcap), rand.New(rand.NewPCG(1, 2)), time.Unix(1_700_000_000, 0)
	for tid := mad.TID(1); packets > 0; tid++ {
		from, to := lab.Host(random.IntN(128)), lab.Host(random.IntN(128))
		query := mad.PathRecord{SGID: from.GID(), DGID: to.GID(), NumbPath: 1, PKey: mad.DefaultPKey}
		answer := query
		answer.SLID, answer.DLID, answer.MTU, answer.Rate = mad.LID(from+2), mad.LID(to+2), 5, 16
		req, data := mad.NewRequest(mad.Get, mad.AttrPathRecord, 0x340c, query.Append(nil)), answer.Append(nil)
		req.SetTID(tid)
		if packets -= 2; tid%100 == 0 {
			req.SetMethod(mad.GetTable)
			for range 11 {
				data = answer.Append(data)
			}
			packets -= 3
		}
		node, sa := pcap.Endpoint{LID: answer.SLID, QP: 1}, pcap.Endpoint{LID: 1, QP: 1}
		w.Add(&pcap.Record{Time: now, Src: node, Dst: sa, PKey: mad.DefaultPKey, Message: req})
		now = now.Add(time.Duration(15_000 + random.IntN(10_000)))
		w.Add(&pcap.Record{Time: now, Src: sa, Dst: node, PKey: mad.DefaultPKey, Message: req.AppendReply(nil, mad.PathRecordSize, data)})
		if w.Buffered() > 1<<20 || packets <= 0 {
			check(b, w.Flush())
		}
	}
	check(b, file.Sync()) // so that writing it back does not slow what is timed
	return path
}
