package bench_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

const (
	bigFabric = 5000
	// lookupPeriod keeps each node's table in use, so that it is refreshed, not dropped.
	lookupPeriod = 10 * time.Second
)

// An event is watched for its window, which is long enough for its effects to end.
type event struct {
	name   string
	window time.Duration
	happen func(*site)
	// budget is the share of the SA's time that it may take, with no lookup failing; 0 for any.
	budget float64
}

func (e event) within(budget float64) event {
	e.budget = budget
	return e
}

const steadyState = "steady state"

func steady(window time.Duration) event {
	return event{name: steadyState, window: window, happen: func(*site) {}}
}

var (
	sameFlap   = event{name: "flap, same paths", window: 2 * time.Minute, happen: func(s *site) { s.Fabric.FlapLink(sim.Link{}) }}
	slowerFlap = event{name: "flap, half of the paths slower", window: 5 * time.Minute, happen: func(s *site) { s.Fabric.FlapLink(sim.Link{Rate: 7}, everyNth(2)...) }}
	failover   = event{name: "SM failover", window: 5 * time.Minute, happen: func(s *site) { s.Fabric.Failover() }}
	reboot     = event{name: "500 nodes reboot", window: 10 * time.Minute, happen: func(s *site) {
		for _, node := range everyNth(10) {
			s.Fabric.Down(node)
			time.Sleep(20 * time.Millisecond)
		}
		time.Sleep(3 * time.Minute)
		for _, node := range everyNth(10) {
			s.Fabric.Up(node)
			time.Sleep(60 * time.Millisecond)
		}
	}}
)

// everyNth returns one node in n, in runs of 50 as racks would be.
func everyNth(n int) (nodes []int) {
	for i := range bigFabric {
		if i/50%n == 0 {
			nodes = append(nodes, i)
		}
	}
	return nodes
}

// TestScaleBackground measures what 5,000 proxies that each hold a table cost the SA.
func TestScaleBackground(t *testing.T) {
	needScale(t)
	for _, setting := range []struct {
		name   string
		change func(*proxy.Config)
	}{
		{"default", func(*proxy.Config) {}},
		{"no-link-changes", func(c *proxy.Config) { c.Notices.LinkChanges = false }},
		{"no-reports", func(c *proxy.Config) {
			c.Notices.Reports, c.Cache.UnsubscribedTTL, c.Replica.UnsubscribedSweep = false, 5*time.Minute, 5*time.Minute
		}},
	} {
		inBubble(t, setting.name, func(t *testing.T) {
			cfg := siteConfig{asking: cmp.Or(*sample, 200), engine: configure(setting.change)}
			background(t, cfg, steady(30*time.Minute).within(0.1), sameFlap, slowerFlap, reboot, failover)
		})
	}
}

func background(t *testing.T, cfg siteConfig, events ...event) {
	cfg.nodes, cfg.asking = bigFabric, min(cfg.asking, bigFabric)
	c := startSite(t, cfg)
	asking, weight, packets := cfg.asking, c.weight, c.countTraffic()
	// Jobs start at different times, and so do the proxies' periods.
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var tally cluster.Tally
	for i, node := range c.Nodes {
		wg.Go(func() {
			time.Sleep(5 * time.Minute * time.Duration(i) / time.Duration(asking))
			if err := node.Engine.Preload(ctx, []string{bench.RDMACM.Name}, nil); err != nil {
				t.Error(err)
			}
			keepAsking(ctx, c.Cluster, node, &tally)
		})
	}
	time.Sleep(6 * time.Minute)

	out := tabwriter.NewWriter(t.Output(), 0, 0, 2, ' ', tabwriter.AlignRight)
	defer out.Flush()
	fmt.Fprintf(t.Output(), "Simulated: %d nodes, %d of them with an engine; counts are for the whole fabric.\n", bigFabric, asking)
	fmt.Fprintln(out, "\twindow\tnodes' queries\tReports\tdropped\tSA busy\tmean load\tpeak 1 s\tpeak 10 s\tlookups\tstale\tlast stale\tfailed\tpackets: the SA's\tdocuments\tvouchers\t")
	for _, e := range events {
		c.Fabric.ResetStats()
		c.queries.Store(0)
		packets.take(0)
		done, wrong, failed := tally.Done(), tally.Wrong.Load(), tally.Failed.Load()
		wg.Go(func() { e.happen(c) })
		busy := []time.Duration{0} // so far, second by second
		lastStale, stale := 0, wrong
		for second := range int(e.window / time.Second) {
			time.Sleep(time.Second)
			busy = append(busy, c.Fabric.Stats().Busy)
			if n := tally.Wrong.Load(); n > stale {
				lastStale, stale = second+1, n
			}
		}
		s := c.Fabric.Stats()
		reports := float64(s.Reports)
		if !cfg.master { // or they are the master's, which stands only for itself
			reports *= weight
		}
		mean := s.Busy.Seconds() / e.window.Seconds()
		fmt.Fprintf(out, "%s\t%.0f min\t%.0f\t%.0f\t%.0f\t%.1f s\t%.2f%%\t%.0f%%\t%.0f%%\t%.0f\t%.0f\t%d s\t%.0f\t%s\t\n",
			e.name, e.window.Minutes(), float64(c.queries.Load())*weight, reports,
			float64(s.Dropped)*weight, s.Busy.Seconds(), 100*mean, 100*peak(busy, 1), 100*peak(busy, 10),
			float64(tally.Done()-done)*weight, float64(stale-wrong)*weight, lastStale, float64(tally.Failed.Load()-failed)*weight, packets.take(weight))
		if failed := tally.Failed.Load() - failed; e.budget > 0 && (mean >= e.budget || failed > 0) {
			t.Errorf("%s: load %.4f and %d failed lookups, want under %v and none", e.name, mean, failed, e.budget)
		}
		if e.name == steadyState && tally.Right.Load() != tally.Done() {
			t.Errorf("steady state: %d of %d answers were right", tally.Right.Load(), tally.Done())
		}
	}

	time.Sleep(cfg.engine.Cache.TTL)
	done, right := tally.Done(), tally.Right.Load()
	time.Sleep(5 * time.Minute)
	if done, right = tally.Done()-done, tally.Right.Load()-right; done == 0 || right != done {
		t.Errorf("a TTL after the last event, %d of %d answers were right", right, done)
	}
}

// keepAsking looks up a random peer now and then, while the node is up.
func keepAsking(ctx context.Context, c *cluster.Cluster, node *cluster.Node, tally *cluster.Tally) {
	random := rand.New(rand.NewPCG(uint64(node.Number), 0))
	self := c.Fabric.Port(node.Number)
	for tick := time.Tick(lookupPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if info, err := self.Info(); err == nil && info.State == port.Active {
			service := mad.TCPService(uint16(random.Uint32()))
			c.Lookup(ctx, node, bench.RDMACM.Request(c.Peer(node.Number), c.Peer(random.IntN(bigFabric)), service), tally)
		}
	}
}

// peak returns the SA's highest load over any span of that many seconds.
func peak(busy []time.Duration, seconds int) (load float64) {
	for i := seconds; i < len(busy); i++ {
		load = max(load, (busy[i]-busy[i-seconds]).Seconds()/float64(seconds))
	}
	return min(load, 1) // a job is counted whole when it starts
}
