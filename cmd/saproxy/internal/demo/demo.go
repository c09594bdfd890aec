// Package demo launches a parallel job on the embedded fabric, without and with a proxy
// on each node, and shows what each launch cost the SA. It ends with an edit of the
// partitions, which only a master catches.
package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

const (
	// inFlight is how many lookups each rank has under way.
	inFlight = 32
	// saQueue is shorter than OpenSM's, so that a job small enough for a demo fills it.
	saQueue = 8192
	// maxRanks bounds the job, whose lookups grow with the square of its ranks.
	maxRanks = 2048
)

// Size is the size of the job.
type Size struct {
	Nodes int `json:"nodes"`
	Ranks int `json:"ranks_per_node"`
}

// DefaultSize keeps the SA busy for a few seconds.
var DefaultSize = Size{Nodes: 128, Ranks: 4}

// Check reports whether a job of this size can run.
func (s Size) Check() error {
	if s.Nodes < 2 || s.Nodes > maxRanks || s.Ranks < 1 || s.Ranks > cluster.MaxRanks || s.Nodes*s.Ranks > maxRanks {
		return fmt.Errorf("cannot run %d nodes x %d ranks: give 2 nodes or more, 1 to %d ranks on each, and at most %d ranks in all",
			s.Nodes, s.Ranks, cluster.MaxRanks, maxRanks)
	}
	return nil
}

// Report is the outcome of the demo.
type Report struct {
	Simulated bool `json:"simulated"`
	Size
	Lookups  int64    `json:"lookups"` // in each launch
	Launches []Launch `json:"launches"`
	Edit     Edit     `json:"edit"`
}

// Mode is the way in which the nodes of a launch ask.
type Mode string

// The modes, in the order in which they run.
const (
	Direct    Mode = "direct"
	Proxied   Mode = "proxy"
	Preloaded Mode = "preload"
)

// Launch is the outcome of one launch. The counts and the time include a preload.
type Launch struct {
	Mode        Mode    `json:"mode"`
	SAQueries   uint64  `json:"sa_queries"` // of any kind, retries too
	PathQueries uint64  `json:"sa_path_queries"`
	Dropped     uint64  `json:"sa_dropped"`
	Packets     uint64  `json:"packets"`
	SABusy      float64 `json:"sa_busy_seconds"`
	Seconds     float64 `json:"seconds"` // that this machine took to simulate it
	Right       int64   `json:"right"`
	Wrong       int64   `json:"wrong"`
	Failed      int64   `json:"failed"`
}

// Check reports a wrong answer, or a lookup that failed although there was a proxy.
func (r Report) Check() error {
	for _, l := range r.Launches {
		if l.Wrong > 0 || l.Failed > 0 && l.Mode != Direct {
			return fmt.Errorf("%s, %d answers were wrong and %d lookups failed", l.Mode.title(), l.Wrong, l.Failed)
		}
	}
	return nil
}

// Run runs the launches, each on a fabric of its own, and shows them on the screen.
func Run(ctx context.Context, size Size, screen *Screen) (Report, error) {
	ranks := int64(size.Nodes * size.Ranks)
	report := Report{Simulated: true, Size: size, Lookups: ranks * (ranks - 1) / 2}
	screen.introduce(report)
	for _, mode := range []Mode{Direct, Proxied, Preloaded} {
		var tally cluster.Tally
		stop := screen.follow(mode, report.Lookups, tally.Done)
		l, err := launch(ctx, size, mode, &tally)
		stop()
		if err != nil {
			return report, err
		}
		report.Launches = append(report.Launches, l)
	}
	screen.conclude(report)
	var err error
	if report.Edit, err = edit(ctx); err != nil {
		return report, err
	}
	screen.showEdit(report.Edit)
	return report, nil
}

func launch(ctx context.Context, size Size, mode Mode, tally *cluster.Tally) (Launch, error) {
	cfg := cluster.Config{Fabric: sim.DefaultConfig()}
	cfg.Fabric.Nodes, cfg.Fabric.Queue = size.Nodes, saQueue
	if mode != Direct {
		cfg.Proxy = new(proxy.DefaultConfig())
	}
	c, err := cluster.New(cfg)
	if err != nil {
		return Launch{}, err
	}
	defer c.Close()
	start := time.Now()
	if mode == Preloaded {
		if err := c.Preload(ctx); err != nil {
			return Launch{}, err
		}
	}
	_, err = c.Launch(ctx, cluster.Job{Ranks: size.Ranks, InFlight: inFlight}, tally)
	s := c.Fabric.Stats()
	return Launch{
		Mode: mode, SAQueries: s.Transactions(), PathQueries: s.Transactions(mad.AttrPathRecord),
		Dropped: s.Dropped, Packets: s.Packets, SABusy: s.Busy.Seconds(), Seconds: time.Since(start).Seconds(),
		Right: tally.Right.Load(), Wrong: tally.Wrong.Load(), Failed: tally.Failed.Load(),
	}, err
}
