// Package cluster runs jobs on the embedded fabric, with a real engine on each node or
// with none, and checks every answer against the fabric's SA.
package cluster

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Config describes a cluster.
type Config struct {
	Fabric sim.Config
	// Proxy configures the engines. If it is nil, the nodes ask the SA themselves.
	Proxy *proxy.Config
	// Sample, if not 0, is how many of the nodes ask. They are spread evenly; the others
	// are only destinations.
	Sample int
	// Prepare, if set, is given the fabric before any node starts, and may change *Proxy.
	Prepare func(*sim.Fabric)
}

// Cluster is a fabric, and those of its nodes that ask.
type Cluster struct {
	Fabric *sim.Fabric
	Nodes  []*Node
}

// Node is a node that asks.
type Node struct {
	Number int
	Engine *proxy.Engine // nil without a proxy
	direct *sa.Client
}

// direct is how the kernel asks without a proxy: all at once, each lookup by itself.
var direct = sa.Config{Timeout: time.Second, Retries: 3, Window: 2 * MaxRanks * MaxInFlight, Queue: MaxRanks * MaxInFlight}

// New starts a cluster.
func New(cfg Config) (*Cluster, error) {
	if err := cfg.Fabric.Check(); err != nil {
		return nil, err
	}
	c := &Cluster{Fabric: sim.New(cfg.Fabric)}
	if cfg.Prepare != nil {
		cfg.Prepare(c.Fabric)
	}
	asking := c.Fabric.Nodes()
	if cfg.Sample > 0 {
		asking = min(asking, cfg.Sample)
	}
	for i := range asking {
		n := &Node{Number: i * c.Fabric.Nodes() / asking}
		var err error
		if p := c.Fabric.Port(n.Number); cfg.Proxy == nil {
			n.direct, err = sa.New(p, direct)
		} else {
			n.Engine, err = proxy.New(p, *cfg.Proxy)
		}
		if err != nil {
			c.Close()
			return nil, fmt.Errorf("start node %d: %w", n.Number, err)
		}
		c.Nodes = append(c.Nodes, n)
	}
	return c, nil
}

// Close stops the nodes, and then the fabric.
func (c *Cluster) Close() {
	c.each(func(n *Node) {
		if n.Engine != nil {
			n.Engine.Close()
		} else {
			n.direct.Close()
		}
	})
	c.Fabric.Close()
}

// each runs fn on all nodes at once.
func (c *Cluster) each(fn func(*Node)) {
	var wg sync.WaitGroup
	for _, n := range c.Nodes {
		wg.Go(func() { fn(n) })
	}
	wg.Wait()
}

// Preload has every engine fetch the rdma_cm table at once, as a job's prolog would.
func (c *Cluster) Preload(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	c.each(func(n *Node) {
		if err := n.Engine.Preload(ctx, []string{bench.RDMACM.Name}, func(proxy.Preloaded) {}); err != nil {
			fail(fmt.Errorf("preload node %d: %w", n.Number, err))
		}
	})
	return context.Cause(ctx)
}

// Peer returns the addresses that a node has now.
func (c *Cluster) Peer(node int) bench.Peer {
	return bench.Peer{GID: c.Fabric.GID(node), LID: c.Fabric.LID(node)}
}

// Ask puts a query to the node's engine, or without one to the SA.
func (n *Node) Ask(ctx context.Context, client policy.Client, req mad.Message) (mad.Message, error) {
	if n.Engine != nil {
		return n.Engine.Ask(ctx, client, req)
	}
	return n.direct.DoWith(ctx, req, sa.Options{Alone: true})
}
