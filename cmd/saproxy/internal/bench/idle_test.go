package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// BenchmarkIdle should show at most 25 MB resident and 5 wake-ups a second, for a daemon
// that holds nothing, one that holds paths and so has a heartbeat, and one that holds them under
// a master. Each time that one of its threads goes back to sleep counts as a wake-up.
func BenchmarkIdle(b *testing.B) {
	l, config := startSubnetWithMaster(b)
	empty := l.StartDaemon(1, "")
	_, target, warm := contenders(b, l, 2, "")
	warmUp(b, target)
	_, target, led := contenders(b, l, 3, config)
	warmUp(b, target)
	expectVouchers(b, led)
	pids := map[string]int{"master": status(b, led).PID, "empty": status(b, empty).PID, "warm": status(b, warm).PID}
	time.Sleep(12 * time.Second) // an engine watches its port for 10 s after its start

	sleeps := func(pid int) float64 {
		return procSum(b, fmt.Sprintf("/proc/%d/task/*/status", pid), "voluntary_ctxt_switches")
	}
	const window = 4 * time.Minute // several reports to the master, and two periodic garbage collections
	for b.Loop() {
		before := map[string]float64{}
		for name, pid := range pids {
			before[name] = sleeps(pid)
		}
		time.Sleep(window)
		for name, pid := range pids {
			b.ReportMetric((sleeps(pid)-before[name])/window.Seconds(), name+"-wakeups/s")
			b.ReportMetric(procSum(b, fmt.Sprintf("/proc/%d/status", pid), "VmRSS")*1024/1e6, name+"-MB")
		}
	}
	b.ReportMetric(0, "ns/op")
}

// procSum adds up a field of the status files that match a pattern.
func procSum(b *testing.B, pattern, field string) (sum float64) {
	files, _ := filepath.Glob(pattern)
	if len(files) == 0 {
		b.Fatalf("no %s: the daemon has ended", pattern)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		_, rest, found := strings.Cut(string(text), "\n"+field+":")
		if !found {
			b.Fatalf("%s has no %s: %v", file, field, err)
		}
		n, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		if err != nil {
			b.Fatal(err)
		}
		sum += n
	}
	return sum
}
