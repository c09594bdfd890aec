package cluster

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

// The bounds of a Job.
const (
	MaxRanks    = 16
	MaxInFlight = 64
)

// firstPortNumber is where rank 0 listens. Each rank has its own, so ServiceIDs vary.
const firstPortNumber = 1024

// Job is a parallel job on every node, whose ranks connect all to all through rdma_cm.
type Job struct {
	Ranks    int // on each node
	InFlight int // lookups that each rank has under way
	// Ports are the port numbers on which the ranks listen. Without them, they count up.
	Ports []uint16
	// Within spreads the nodes' starts evenly over that time.
	Within time.Duration
}

func (j Job) port(rank int) uint16 {
	if len(j.Ports) == 0 {
		return uint16(firstPortNumber + rank)
	}
	return j.Ports[rank%len(j.Ports)]
}

// Tally counts lookups as they end. It may be read meanwhile.
type Tally struct {
	Right, Wrong, Failed atomic.Int64
}

// Done returns the number of lookups that have ended.
func (t *Tally) Done() int64 { return t.Right.Load() + t.Wrong.Load() + t.Failed.Load() }

// peers returns how many ranks the given one connects to: those that follow it, half
// way round the ring. So each pair makes one lookup, and each rank about as many.
func peers(rank, ranks int) int {
	if ranks%2 == 0 && rank >= ranks/2 {
		return ranks/2 - 1
	}
	return ranks / 2
}

// Lookups returns how many lookups the job makes on the nodes that ask.
func (c *Cluster) Lookups(job Job) (n int64) {
	for _, node := range c.Nodes {
		for i := range job.Ranks {
			n += int64(peers(node.Number*job.Ranks+i, c.Fabric.Nodes()*job.Ranks))
		}
	}
	return n
}

// Launch starts all ranks, and returns how long it took the last to finish.
func (c *Cluster) Launch(ctx context.Context, job Job, tally *Tally) (time.Duration, error) {
	ranks := c.Fabric.Nodes() * job.Ranks
	addresses := make([]bench.Peer, c.Fabric.Nodes())
	for i := range addresses {
		addresses[i] = c.Peer(i)
	}
	var wg sync.WaitGroup
	gate := make(chan struct{})
	for _, node := range c.Nodes {
		for i := range job.Ranks * job.InFlight {
			rank := node.Number*job.Ranks + i%job.Ranks
			wg.Go(func() {
				<-gate
				time.Sleep(job.Within * time.Duration(node.Number) / time.Duration(len(addresses)))
				for k := i / job.Ranks; k < peers(rank, ranks) && ctx.Err() == nil; k += job.InFlight {
					peer := (rank + 1 + k) % ranks
					service := mad.TCPService(job.port(peer))
					c.Lookup(ctx, node, bench.RDMACM.Request(addresses[node.Number], addresses[peer/job.Ranks], service), tally)
				}
			})
		}
	}
	start := time.Now()
	close(gate)
	wg.Wait()
	return time.Since(start), ctx.Err()
}

// Lookup asks as rdma_cm does, and holds the answer against the SA's of that moment.
func (c *Cluster) Lookup(ctx context.Context, n *Node, req mad.Message, tally *Tally) {
	switch got, err := n.Ask(ctx, policy.RDMACM, req); {
	case err != nil:
		tally.Failed.Add(1)
	case bench.Same(got, c.Fabric.Answer(n.Number, req)):
		tally.Right.Add(1)
	default:
		tally.Wrong.Add(1)
	}
}
