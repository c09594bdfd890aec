package bench_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// TestScaleMasterBounds measures what a master alone costs the SA, and how soon it finds a
// change of one port that no notice tells of.
func TestScaleMasterBounds(t *testing.T) {
	needScale(t)
	for _, nodes := range []int{5000, 16000, 48000} {
		inBubble(t, fmt.Sprint(nodes), func(t *testing.T) {
			cfg := sampled(nodes, nodes)
			cfg.Switches = true
			f := sim.New(cfg)
			defer f.Close()
			m := startMaster(t, f, newFiles(f, false), false, f.Port(f.SM()))
			defer m.Close()
			follow := func(change func()) time.Duration {
				before, start := m.Status().Changes.Ports, time.Now()
				for change(); m.Status().Changes.Ports == before; time.Sleep(100 * time.Millisecond) {
					if time.Since(start) > time.Hour {
						t.Fatalf("the change was not found: %+v", m.Status())
					}
				}
				return time.Since(start).Round(100 * time.Millisecond)
			}

			const window = 20 * time.Minute
			time.Sleep(5 * time.Minute)
			f.ResetStats()
			var blocks atomic.Int64 // of routes, that it asks for
			f.SetFilter(func(p sim.Packet) sim.Fate {
				if p.MAD.Attr() == mad.AttrLFTRecord && p.MAD.Method() == mad.GetTable && p.MAD.RMPP().Type == 0 {
					blocks.Add(1)
				}
				return sim.Fate{}
			})
			time.Sleep(window)
			allRoutes := (window * time.Duration(m.Status().Ports/mad.LFTBlockSize+1) / time.Duration(blocks.Load())).Round(time.Second)
			steady := f.Stats().Busy.Seconds() / window.Seconds()

			// Each change comes just after the reading that found the one before, which is the worst moment.
			follow(func() { f.SetAlias(7, 1, 0xabc) })
			unswept := follow(func() { f.SetAlias(8, 1, 0xdef) })
			var swept []time.Duration
			for node := range 6 {
				swept = append(swept, follow(func() { f.SetPKeys(node, mad.DefaultPKey, 0x8010) }))
			}
			t.Logf("steady load %.2f%%; with no sweep %v; after each of a series of sweeps %v; all routes in %v", 100*steady, unswept, swept, allRoutes)
			const budget = 2.0 / 250 // the tables and the witnesses each rest for 250 times their cost
			if s := m.Status(); steady > budget || !s.FullCoverage || s.Changes.Everything > 0 {
				t.Errorf("%+v", s)
			}
		})
	}
}
