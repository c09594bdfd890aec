package bench_test

import (
	"cmp"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

const hugeFabric = 48_000

var masterCores = flag.Int("master-cores", 8, "cores that sign vouchers in the scale runs of shared tables")

// What a master's replies cost it. The first is BenchmarkMasterLoad's on a 2.0 GHz core; the others
// are assumed, as the kernel sends a document's segments.
const (
	voucherCost = 83 * time.Microsecond
	pieceCost   = 10 * time.Microsecond
	segmentCost = 2 * time.Microsecond
)

// slowPort makes a master's replies take time on a fake clock, and each as long as those to all
// the nodes that a sampled one stands for. In a bubble the master has one signer.
type slowPort struct {
	port.Port
	weight float64
}

func (p slowPort) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	agent, err := p.Port.(port.ClassPort).RegisterClass(c, h, methods...)
	return slowAgent{agent, p.weight}, err
}

type slowAgent struct {
	port.Agent
	weight float64
}

func (a slowAgent) Send(m mad.Message, to port.Addr, timeout time.Duration) error {
	cost := voucherCost / time.Duration(*masterCores)
	if m.Attr() == mad.AttrPiece || m.Attr() == mad.AttrDocument {
		cost = pieceCost + time.Duration(len(m)/mad.Size)*segmentCost
	}
	time.Sleep(time.Duration(float64(cost) * a.weight))
	return a.Agent.Send(m, to, timeout)
}

// makeUneven slows every 50th link, and shuffles the LIDs, as documents would else pack into nothing.
func makeUneven(f *sim.Fabric) {
	f.ReassignLIDs()
	var nodes []int
	for node := 0; node < f.Nodes(); node += 50 {
		nodes = append(nodes, node+node/50%7) // some of which ask
	}
	f.SetLink(sim.Link{Rate: 7}, nodes...)
}

// traffic counts the packets that the SM's host sends to the nodes.
type traffic struct{ sa, documents, vouchers atomic.Int64 }

func (s *site) countTraffic() *traffic {
	t, sm := new(traffic), s.Fabric.LID(s.Fabric.SM())
	s.Fabric.SetFilter(func(p sim.Packet) sim.Fate {
		switch {
		case p.SLID != sm || p.DLID == sm:
		case p.MAD.Class() == mad.ClassSA:
			t.sa.Add(1)
		case p.MAD.Attr() == mad.AttrPiece:
			t.documents.Add(1)
		default:
			t.vouchers.Add(1)
		}
		return sim.Fate{}
	})
	return t
}

// take describes the packets so far, for the whole fabric, and starts again.
func (t *traffic) take(weight float64) string {
	whole := func(n *atomic.Int64) float64 { return float64(n.Swap(0)) * weight }
	return fmt.Sprintf("%.0f\t%.0f\t%.0f", whole(&t.sa), whole(&t.documents), whole(&t.vouchers))
}

// lookUpNeighbours has each node ask for the path to every other, as a cold IPoIB does.
func (s *site) lookUpNeighbours(t *testing.T, inFlight int, tally *cluster.Tally) {
	ipoib := bench.Shape{Method: mad.Get, Mask: mad.MaskIPoIB}
	var wg sync.WaitGroup
	for _, n := range s.Nodes {
		for first := range inFlight {
			wg.Go(func() {
				for peer := first; peer < s.Fabric.Nodes(); peer += inFlight {
					if _, err := n.Ask(t.Context(), policy.IPoIB, ipoib.Request(s.Peer(n.Number), s.Peer(peer), 0)); err != nil {
						tally.Failed.Add(1)
					} else {
						tally.Right.Add(1)
					}
				}
			})
		}
	}
	wg.Wait()
}

// TestScaleSharedLaunch starts a job on all nodes of a large fabric with QoS on, whose daemons were idle.
func TestScaleSharedLaunch(t *testing.T) {
	needScale(t)
	out := tabwriter.NewWriter(t.Output(), 0, 0, 2, ' ', tabwriter.AlignRight)
	defer out.Flush()
	fmt.Fprintln(t.Output(), "Simulated and sampled; counts are for the whole fabric. The SA's time includes the master's queries.")
	fmt.Fprintln(out, "\tlookups\tSA busy\tlaunch\tfailed\tpackets: the SA's\tdocuments\tvouchers\t")
	for _, c := range []struct {
		name          string
		nodes, asking int
		job           cluster.Job
		share, ipoib  bool
		budget        time.Duration // of the SA's time, with no lookup failing; 0 for any
	}{
		{name: "5000-unshared", nodes: bigFabric, asking: 25, job: cluster.Job{Ranks: 4, InFlight: 8}},
		{name: "5000-shared", nodes: bigFabric, asking: 100, job: cluster.Job{Ranks: 4, InFlight: 8}, share: true, budget: 2 * time.Second},
		{name: "5000-with-ipoib", nodes: bigFabric, asking: 25, job: cluster.Job{Ranks: 4, InFlight: 8}, share: true, ipoib: true},
		{name: "48000-shared", nodes: hugeFabric, asking: 100, job: cluster.Job{Ranks: 1, InFlight: 8, Within: 5 * time.Second}, share: true, budget: 10 * time.Second},
	} {
		inBubble(t, c.name, func(t *testing.T) {
			s := startSite(t, siteConfig{nodes: c.nodes, asking: cmp.Or(*sample, c.asking), engine: new(proxy.DefaultConfig()), qos: true, master: true, share: c.share})
			packets := s.countTraffic()
			time.Sleep(20 * time.Minute) // since the nodes booted
			if c.share && !c.ipoib {
				fmt.Fprintf(out, "%s: 20 idle minutes\t\t\t\t\t%s\t\n", c.name, packets.take(s.weight))
			}
			packets.take(0)
			s.Fabric.ResetStats()
			c.job.Ports = ephemeralPorts(c.nodes*c.job.Ranks, 1)
			var tally cluster.Tally
			start := time.Now()
			if c.ipoib {
				s.lookUpNeighbours(t, c.job.InFlight, &tally)
			}
			if _, err := s.Launch(t.Context(), c.job, &tally); err != nil {
				t.Fatal(err)
			}
			took := time.Since(start)
			time.Sleep(time.Second) // for tables that were fetched beside the lookups
			busy, failed := s.Fabric.Stats().Busy, float64(tally.Failed.Load())*s.weight
			fmt.Fprintf(out, "%s\t%.0f\t%.2f s\t%.2f s\t%.0f\t%s\t\n", c.name, float64(tally.Done())*s.weight, busy.Seconds(), took.Seconds(), failed, packets.take(s.weight))
			if tally.Wrong.Load() > 0 || c.budget > 0 && (busy >= c.budget || failed > 0) {
				t.Errorf("%s: the SA took %v, %d answers were wrong and %.0f failed; want under %v, and none", c.name, busy, tally.Wrong.Load(), failed, c.budget)
			}
		})
	}
}

// TestScaleSharedSteady is TestScaleMasterSteady with QoS on and shared tables.
func TestScaleSharedSteady(t *testing.T) {
	needScale(t)
	inBubble(t, "qos-on", func(t *testing.T) {
		cfg := siteConfig{asking: cmp.Or(*sample, 25), engine: new(proxy.DefaultConfig()), qos: true, master: true, share: true}
		background(t, cfg, steady(2*proxy.DefaultMasterTTL).within(0.0046))
	})
}

// TestScaleSharedEvents is TestScaleMasterEdit with shared tables, and a reboot after it.
func TestScaleSharedEvents(t *testing.T) {
	needScale(t)
	inBubble(t, "always", func(t *testing.T) {
		cfg := siteConfig{asking: cmp.Or(*sample, 100), engine: configure(replicaAlways), qos: true, master: true, share: true}
		background(t, cfg, boot, policyEdit.within(5/policyEdit.window.Seconds()), reboot.within(0.015))
	})
}
