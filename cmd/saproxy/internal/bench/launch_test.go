package bench_test

import (
	"cmp"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"text/tabwriter"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// The scale runs count, and time nothing. They are tests because they run on a fake
// clock, which a benchmark cannot have.
var (
	scale  = flag.Bool("scale", false, "run the scale runs on the embedded fabric")
	sample = flag.Int("sample", 0, "engines in a sampled scale run, if not its own default")

	sampledNodes = flag.Int("nodes", 2560, "nodes of the sampled launch")
)

func needScale(t *testing.T) {
	if !*scale {
		t.Skip("a scale run: give -scale, or run 'make bench'")
	}
}

// start starts a cluster of the given size, of which only some nodes ask. The SA is
// slowed so that each of those loads it like all the nodes that it stands for, whose
// number is returned.
func start(t *testing.T, nodes, asking int, engine *proxy.Config) (*cluster.Cluster, float64) {
	fabric := sampled(nodes, asking)
	c, err := cluster.New(cluster.Config{Fabric: fabric, Proxy: engine, Sample: asking})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c, fabric.Weight
}

func sampled(nodes, asking int) sim.Config {
	fabric := sim.DefaultConfig()
	fabric.Nodes, fabric.Weight = nodes, float64(nodes)/float64(asking)
	fabric.Queue = int(float64(fabric.Queue) / fabric.Weight)
	return fabric
}

// inBubble runs a subtest on a fake clock. That wakes one goroutine at a time, and a
// second thread would only spin.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func configure(change func(*proxy.Config)) *proxy.Config {
	cfg := proxy.DefaultConfig()
	change(&cfg)
	return &cfg
}

func TestScaleWholeLaunch(t *testing.T) {
	needScale(t)
	launches(t, 256, 256)
}

func TestScaleSampledLaunch(t *testing.T) {
	needScale(t)
	launches(t, *sampledNodes, min(cmp.Or(*sample, 32), *sampledNodes))
}

// launches runs an all-to-all job of 4 ranks a node in each way of asking.
func launches(t *testing.T, nodes, asking int) {
	job := cluster.Job{Ranks: 4, InFlight: 8}
	out := tabwriter.NewWriter(t.Output(), 0, 0, 2, ' ', tabwriter.AlignRight)
	defer out.Flush()
	fmt.Fprintf(t.Output(), "Simulated: %d nodes x %d ranks, %d nodes asking; counts are for the whole fabric.\n", nodes, job.Ranks, asking)
	fmt.Fprintln(out, "\tlookups\tpath queries\ttimes fewer\tall queries\tand a minute later\trecords\tpackets\tSA busy\tlaunch\tfailed\t")
	for _, way := range []struct {
		name    string
		engine  *proxy.Config
		preload bool
		target  float64 // times fewer path transactions than lookups
	}{
		{name: "no proxy"},
		{name: "LRU only", engine: configure(func(c *proxy.Config) { c.Replica.Mode = proxy.ReplicaOff })},
		{name: "from cold", engine: new(proxy.DefaultConfig()), target: 100},
		{name: "preloaded", engine: new(proxy.DefaultConfig()), preload: true, target: 1000},
	} {
		if way.engine == nil && asking < nodes {
			continue // the SA collapses under retries, which would take long to simulate
		}
		inBubble(t, way.name, func(t *testing.T) {
			c, weight := start(t, nodes, asking, way.engine)
			began := time.Now()
			if way.preload {
				if err := c.Preload(t.Context()); err != nil {
					t.Error(err)
				}
			}
			var tally cluster.Tally
			if _, err := c.Launch(t.Context(), job, &tally); err != nil {
				t.Fatal(err)
			}
			took, s := time.Since(began), c.Fabric.Stats()
			time.Sleep(time.Minute)
			whole := func(n uint64) float64 { return float64(n) * weight }
			fewer := float64(tally.Done()) / float64(s.Transactions(mad.AttrPathRecord))
			fmt.Fprintf(out, "%s\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.2f s\t%.2f s\t%.0f\t\n", way.name,
				whole(uint64(tally.Done())), whole(s.Transactions(mad.AttrPathRecord)), fewer, whole(s.Transactions()),
				whole(c.Fabric.Stats().Transactions()), whole(s.Records), whole(s.Packets), s.Busy.Seconds(), took.Seconds(),
				whole(uint64(tally.Failed.Load())))
			if tally.Done() != c.Lookups(job) || tally.Wrong.Load() > 0 {
				t.Errorf("%s: %d of %d lookups ended, %d wrongly", way.name, tally.Done(), c.Lookups(job), tally.Wrong.Load())
			}
			if way.target > 0 && (fewer < way.target || tally.Failed.Load() > 0) {
				t.Errorf("%s: %.0f times fewer and %d failed, want %.0f and none", way.name, fewer, tally.Failed.Load(), way.target)
			}
		})
	}
}

// BenchmarkGrowth measures one proxy's part in a launch, from cold, on fabrics of three
// sizes. A ratio of 1 means growth in step with the fabric. The time includes the
// simulated SA's and the checking of answers.
func BenchmarkGrowth(b *testing.B) {
	sizes := []int{256, 2560, 48_000}
	seconds, bytes := make([][]float64, len(sizes)), make([][]float64, len(sizes))
	for b.Loop() {
		for range rounds {
			for i, nodes := range sizes {
				s, n := oneProxysLaunch(b, nodes)
				seconds[i], bytes[i] = append(seconds[i], s), append(bytes[i], n)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, nodes := range sizes {
		s, n := middle(seconds[i]), middle(bytes[i])
		b.ReportMetric(s*1000, fmt.Sprintf("ms@%d", nodes))
		b.ReportMetric(n/1000, fmt.Sprintf("kB@%d", nodes))
		if growth := float64(nodes) / float64(sizes[0]); i > 0 {
			b.ReportMetric(s/middle(seconds[0])/growth, fmt.Sprintf("time-ratio@%d", nodes))
			b.ReportMetric(n/middle(bytes[0])/growth, fmt.Sprintf("memory-ratio@%d", nodes))
		}
	}
}

// oneProxysLaunch returns the time that node 0's ranks take, and what its engine then holds.
func oneProxysLaunch(b *testing.B, nodes int) (seconds, bytes float64) {
	c, err := cluster.New(cluster.Config{Fabric: sim.Config{Nodes: nodes}, Proxy: new(proxy.DefaultConfig()), Sample: 1})
	if err != nil {
		b.Fatal(err)
	}
	defer c.Close()
	var tally cluster.Tally
	took, err := c.Launch(b.Context(), cluster.Job{Ranks: 4, InFlight: 1}, &tally)
	if err != nil || tally.Right.Load() != tally.Done() {
		b.Fatalf("%d of %d answers were right: %v", tally.Right.Load(), tally.Done(), err)
	}
	with := harness.LiveHeap()
	c.Nodes[0].Engine.Close()
	c.Nodes = nil
	return took.Seconds(), float64(with - harness.LiveHeap())
}

func middle(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
