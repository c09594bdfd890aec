package bench_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/proxy"
)

// ephemeralPorts returns a port number for each rank, as Linux would draw them.
func ephemeralPorts(ranks int, seed uint64) []uint16 {
	random, ports := rand.New(rand.NewPCG(seed, 0)), make([]uint16, ranks)
	for i := range ports {
		ports[i] = uint16(32768 + random.IntN(61000-32768))
	}
	return ports
}

// spreadPorts gives each of the ten classes a tenth of the ranks.
func spreadPorts(ranks int, seed uint64) []uint16 {
	ports := ephemeralPorts(ranks, seed)
	for i := range ports {
		if class := i % (len(ruledPorts) + 1); class < len(ruledPorts) {
			ports[i] = ruledPorts[class]
		}
	}
	return ports
}

func replicaAlways(c *proxy.Config) { c.Replica.Mode = proxy.ReplicaAlways }

// TestScaleQoSLaunch runs the job of TestScaleWholeLaunch under a QoS policy of ten classes.
func TestScaleQoSLaunch(t *testing.T) {
	needScale(t)
	const nodes, ranks = 256, 4
	out := tabwriter.NewWriter(t.Output(), 0, 0, 2, ' ', tabwriter.AlignRight)
	defer out.Flush()
	fmt.Fprintf(t.Output(), "Simulated: %d nodes x %d ranks with QoS on. The SA's time includes the master's queries.\n", nodes, ranks)
	fmt.Fprintln(out, "\tSA busy\ttimes less\tnodes' path queries\ttimes fewer\tlaunch\tfailed\t")
	for _, way := range []struct {
		name   string
		engine *proxy.Config
		master bool
		ports  func(int, uint64) []uint16
		again  bool // an hour later, on other port numbers
	}{
		{name: "no proxy", ports: ephemeralPorts},
		{name: "no master", engine: new(proxy.DefaultConfig()), ports: ephemeralPorts},
		{name: "from cold", engine: new(proxy.DefaultConfig()), master: true, ports: ephemeralPorts, again: true},
		{name: "ports spread", engine: new(proxy.DefaultConfig()), master: true, ports: spreadPorts},
		{name: "replica always", engine: configure(replicaAlways), master: true, ports: ephemeralPorts},
	} {
		inBubble(t, way.name, func(t *testing.T) {
			s := startSite(t, siteConfig{nodes: nodes, asking: nodes, engine: way.engine, qos: true, master: way.master})
			launch := func(name string, seed uint64) {
				job := cluster.Job{Ranks: ranks, InFlight: 8, Ports: way.ports(nodes*ranks, seed)}
				s.Fabric.ResetStats()
				s.pathQueries.Store(0)
				var tally cluster.Tally
				took, err := s.Launch(t.Context(), job, &tally)
				if err != nil || tally.Right.Load() != s.Lookups(job) {
					t.Errorf("%s: %d of %d answers were right: %v", name, tally.Right.Load(), s.Lookups(job), err)
				}
				time.Sleep(time.Second) // for tables that were fetched beside the lookups
				stats, queries := s.Fabric.Stats(), float64(s.pathQueries.Load())
				if way.engine == nil {
					queries = float64(stats.Transactions())
				}
				direct := time.Duration(s.Lookups(job)) * sampled(nodes, nodes).TransactionCost
				fmt.Fprintf(out, "%s\t%.4f s\t%.1f\t%.0f\t%.1f\t%.2f s\t%d\t\n", name, stats.Busy.Seconds(), float64(direct)/float64(stats.Busy),
					queries, float64(s.Lookups(job))/queries, took.Seconds(), tally.Failed.Load())
			}
			time.Sleep(5 * time.Minute) // since the nodes booted
			launch(way.name, 1)
			if way.again {
				time.Sleep(time.Hour)
				launch("again an hour later", 2)
			}
		})
	}
}
