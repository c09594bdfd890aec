// Package harness is what the lab, the rig and the soak share: programs that end with their
// test, waiting for a condition, and a measure of the heap.
package harness

import (
	"os"
	"runtime"
	"time"
)

// Patience is how long anything is waited for. It is generous, for loaded machines,
// and only keeps a broken test from hanging.
const Patience = 60 * time.Second

// ShortestPause is the least time that Await leaves between two polls. Where polling would
// starve the programs that are waited for, TestMain raises it.
var ShortestPause = time.Millisecond

// T is the part of testing.TB that the harness needs.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// GiveUp skips a test that this machine cannot run, except in CI, which must not pass without it.
func GiveUp(t T, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Await polls until done reports true, and returns how long that took.
func Await(t T, what string, done func() bool) time.Duration {
	t.Helper()
	start := time.Now()
	for !done() {
		elapsed := time.Since(start)
		if elapsed > Patience {
			t.Fatalf("waited %v for %s", Patience, what)
		}
		// Often at first, so that the result is good to a few percent.
		time.Sleep(min(ShortestPause+elapsed/20, 100*time.Millisecond))
	}
	return time.Since(start)
}

// LiveHeap returns the bytes of this process's heap that are still in use.
func LiveHeap() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
