package cluster

import (
	"testing"
	"testing/synctest"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func start(t *testing.T, cfg Config) *Cluster {
	c, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestEachPairOfRanksAsksTheSAOnce(t *testing.T) {
	for _, nodes := range []int{5, 6} {
		synctest.Test(t, func(t *testing.T) {
			c, job := start(t, Config{Fabric: sim.Config{Nodes: nodes}}), Job{Ranks: 3, InFlight: 2}
			var tally Tally
			c.Launch(t.Context(), job, &tally)
			want := int64(nodes*3) * int64(nodes*3-1) / 2
			if asked := c.Fabric.Stats().Transactions(mad.AttrPathRecord); int64(asked) != want || tally.Right.Load() != want || c.Lookups(job) != want {
				t.Errorf("%d nodes: %d planned, %d asked and %d right, want %d", nodes, c.Lookups(job), asked, tally.Right.Load(), want)
			}
		})
	}
}

func TestLaunchTellsWrongAndFailedLookups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, job := start(t, Config{Fabric: sim.Config{Nodes: 5}, Proxy: new(proxy.DefaultConfig())}), Job{Ranks: 1, InFlight: 1}
		if err := c.Preload(t.Context()); err != nil {
			t.Fatal(err)
		}
		c.Fabric.SetLink(sim.Link{MTU: 1}, 0) // no proxy can know
		var tally Tally
		if c.Launch(t.Context(), job, &tally); tally.Wrong.Load() != 4 || tally.Right.Load() != 6 {
			t.Errorf("%d wrong and %d right, want node 0's 4 paths and the other 6", tally.Wrong.Load(), tally.Right.Load())
		}
	})
	synctest.Test(t, func(t *testing.T) {
		c := start(t, Config{Fabric: sim.Config{Nodes: 5}})
		c.Fabric.SetFaults(sim.Faults{Silent: true})
		var tally Tally
		if c.Launch(t.Context(), Job{Ranks: 1, InFlight: 1}, &tally); tally.Failed.Load() != 10 {
			t.Errorf("%d of 10 lookups at a silent SA failed", tally.Failed.Load())
		}
	})
}
