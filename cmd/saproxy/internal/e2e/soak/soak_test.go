package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

var (
	length = flag.Duration("soak", 4*time.Second, "how long to soak, a quarter of it in each of four ways")
	seed   = flag.Uint64("seed", 1, "the seed of the events; 0 picks one")
)

const (
	nodes, proxies = 48, 4
	sweep          = 50 * time.Millisecond
	// maxGrowth is how much the live heap, without the test's record of answers, may grow after the first third of a run.
	maxGrowth = 4 << 20
)

type soak struct {
	*cluster.Cluster
	t       *testing.T
	dir     string
	truth   truth
	stop    context.CancelFunc
	engine  proxy.Config
	masters *masters // nil without
	// operating is full during an operator's command, whose buffers are no leak.
	operating chan struct{}

	realTime           bool
	queryGap, eventGap time.Duration // means

	mu     sync.Mutex
	counts map[string]int
}

// TestSoak runs on two clocks, without and with masters. The fake one covers hours of the default configuration,
// and holds each answer to its exact bound. The real one has short TTLs, and real races.
func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("-seed %d", *seed)
	for name, withMasters := range map[string]bool{"alone": false, "with masters": true} {
		t.Run("fake clock, "+name, func(t *testing.T) {
			s := &soak{engine: proxy.DefaultConfig(), queryGap: 100 * time.Millisecond, eventGap: 30 * time.Second}
			withoutLeaks(t, func(elapsed func() time.Duration) {
				synctest.Test(t, func(t *testing.T) { s.run(t, withMasters, elapsed) })
			})
		})
		t.Run("real clock, "+name, func(t *testing.T) {
			s := &soak{engine: proxy.DefaultConfig(), queryGap: time.Millisecond, eventGap: 150 * time.Millisecond, realTime: true}
			c := &s.engine
			c.Cache.TTL, c.Cache.UnsubscribedTTL, c.Cache.NegativeTTL, c.Cache.ServeStale = 3*time.Second, time.Second, time.Second/4, time.Second
			c.Replica.Sweep, c.Replica.UnsubscribedSweep, c.Notices.Heartbeat = 3*time.Second, time.Second, time.Second/2
			withoutLeaks(t, func(elapsed func() time.Duration) { s.run(t, withMasters, elapsed) })
		})
	}
}

// run soaks until elapsed, which tells real time, reaches a quarter of the length.
func (s *soak) run(t *testing.T, withMasters bool, elapsed func() time.Duration) {
	s.t, s.dir, s.counts, s.operating = t, t.TempDir(), map[string]int{}, make(chan struct{}, 1)
	s.engine.Cache.Entries = 256 // fewer than the questions, so that entries are evicted
	fabric := sim.DefaultConfig()
	fabric.Nodes, fabric.LMC, fabric.Sweep, fabric.Seed = nodes, 1, sweep, *seed
	var err error
	if s.Cluster, err = cluster.New(cluster.Config{Fabric: fabric, Proxy: &s.engine, Sample: proxies}); err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	s.truth.fabric, s.truth.worst = s.Fabric, s.engine.Cache.TTL+s.engine.Cache.ServeStale
	if withMasters {
		ttl := proxy.DefaultMasterTTL
		if s.realTime {
			ttl = s.engine.Cache.TTL
		}
		s.masters = startMasters(t, s.Cluster, s.engine, ttl)
		defer s.masters.close()
		s.truth.worst += surveyBound
		s.truth.unsettle(reunionBound)
	}
	if s.realTime {
		s.truth.worst += 5 * time.Second // for a loaded machine
	}
	own := map[*cluster.Node][]*question{}
	for _, n := range s.Nodes {
		own[n] = s.questions(n.Number)
		s.truth.questions = append(s.truth.questions, own[n]...)
	}

	var ctx context.Context
	ctx, s.stop = context.WithCancel(t.Context())
	var tasks sync.WaitGroup
	seeds := rand.New(rand.NewPCG(*seed, 0))
	start := func(task func(context.Context, *rand.Rand)) {
		r := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		tasks.Go(func() { task(ctx, r) })
	}
	start(s.churn)
	start(s.operate)
	for _, n := range s.Nodes {
		for range 3 {
			start(func(ctx context.Context, r *rand.Rand) { s.ask(ctx, r, n, own[n]) })
		}
	}

	began := time.Now()
	runUntil := func(end time.Duration) (heap int64, goroutines int) {
		// However slow the machine, each stage sees some answers.
		right := s.counted("(right)")
		for (elapsed() < end || s.counted("(right)") < right+100 && elapsed() < end+time.Minute) && sleep(ctx, s.eventGap/2) {
		}
		s.operating <- struct{}{}
		defer func() { <-s.operating }()
		return harness.LiveHeap() - s.truth.size(), runtime.NumGoroutine()
	}
	warmHeap, warmGoroutines := runUntil(*length / 12)
	heap, goroutines := runUntil(*length / 4)
	s.stop()
	tasks.Wait()

	var hits uint64
	for _, n := range s.Nodes {
		hits += n.Engine.Status().Hits
	}
	t.Logf("%v on its clock, %d hits, heap %d then %d kB: %v", time.Since(began).Round(time.Second), hits, warmHeap/1000, heap/1000, s.counts)
	if s.counts["(right)"] < 200 || hits == 0 {
		t.Error("too few queries were answered to show anything")
	}
	if heap > warmHeap+maxGrowth || goroutines > 2*warmGoroutines {
		t.Errorf("grew from %d to %d bytes, and from %d to %d goroutines", warmHeap, heap, warmGoroutines, goroutines)
	}
}

func (s *soak) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[what]++
}

func (s *soak) counted(what string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[what]
}

// withoutLeaks fails if run leaves a goroutine or a descriptor behind. It gives run a
// way to tell real time, even in a bubble.
func withoutLeaks(t *testing.T, run func(elapsed func() time.Duration)) {
	descriptors := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(open)
	}
	// The runtime's poller opens its own descriptors with the first file that needs it.
	if r, w, err := os.Pipe(); err == nil {
		r.Close()
		w.Close()
	}
	before, goroutines := descriptors(), runtime.NumGoroutine()
	var elapsed atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		for start := time.Now(); sleep(ctx, 20*time.Millisecond); {
			elapsed.Store(int64(time.Since(start)))
		}
	}()
	run(func() time.Duration { return time.Duration(elapsed.Load()) })
	stop()

	if after := descriptors(); after > before {
		t.Errorf("%d descriptors are open, and %d were", after, before)
	}
	for deadline := time.Now().Add(30 * time.Second); runtime.NumGoroutine() > goroutines; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			stacks := make([]byte, 1<<20)
			t.Fatalf("%d goroutines run, and %d did:\n%s", runtime.NumGoroutine(), goroutines, stacks[:runtime.Stack(stacks, true)])
		}
	}
}
