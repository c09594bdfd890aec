package demo

import (
	"context"
	"errors"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

const (
	askPeriod    = 20 * time.Millisecond
	editPatience = 30 * time.Second
)

// Edit is how two nodes followed a peer's removal from their partition.
type Edit struct {
	Alone      Reaction `json:"alone"`
	WithMaster Reaction `json:"with_master"`
}

// Reaction is whether a node still gave the old path when it was last asked, and how long
// after the edit that was.
type Reaction struct {
	Stale   bool    `json:"stale"`
	Seconds float64 `json:"seconds"`
}

// edit has two nodes hold the path to a peer, one of them under a master. It then edits
// the partitions, and asks both until that one agrees with the SA.
func edit(ctx context.Context) (Edit, error) {
	const peer = 1
	c, err := cluster.New(cluster.Config{Fabric: sim.DefaultConfig(), Proxy: new(proxy.DefaultConfig()), Sample: 2})
	if err != nil {
		return Edit{}, err
	}
	defer c.Close()
	site := simmaster.New(c.Fabric, "")
	m, err := site.Start(c.Fabric.SM())
	if err != nil {
		return Edit{}, err
	}
	defer m.Close()
	alone, led := c.Nodes[0], c.Nodes[1]

	ctx, cancel := context.WithTimeoutCause(ctx, editPatience, errors.New("the node under a master did not follow the edit"))
	defer cancel()
	until := func(done func() bool) {
		for ctx.Err() == nil && !done() {
			time.Sleep(askPeriod)
		}
	}
	stale := func(n *cluster.Node) bool {
		req := bench.RDMACM.Request(c.Peer(n.Number), c.Peer(peer), mad.TCPService(988))
		got, err := n.Ask(ctx, bench.RDMACM.Client, req)
		return err != nil || !bench.Same(got, c.Fabric.Answer(n.Number, req))
	}

	until(func() bool { return m.Status().FullCoverage })
	cfg := proxy.DefaultConfig()
	cfg.Master = &proxy.MasterConfig{PublicKey: site.PublicKey}
	if err := led.Engine.Reconfigure(cfg); err != nil {
		return Edit{}, err
	}
	until(func() bool {
		return !stale(alone) && !stale(led) && alone.Engine.Status().Hits > 0 && led.Engine.Status().Hits > 0
	})

	applied := make(chan struct{})
	site.EditPartitions(func() { c.Fabric.SetPKeys(peer, 0x8010); close(applied) })
	c.Fabric.Sweep()
	<-applied
	start := time.Now()
	until(func() bool { return !stale(led) })
	took := time.Since(start).Seconds()
	return Edit{Alone: Reaction{stale(alone), took}, WithMaster: Reaction{stale(led), took}}, context.Cause(ctx)
}
