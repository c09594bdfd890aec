package proxy

import (
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// sink stands in for the port, so that only the engine's work is measured.
type sink struct {
	port.Agent
	replies int
}

func (s *sink) Send(mad.Message, port.Addr, time.Duration) error {
	s.replies++
	return nil
}

// warmEngine returns an engine that holds the answers to the packets, and where its replies go.
func warmEngine(tb testing.TB, mode ReplicaMode, peers int) (*Engine, []port.Packet, *sink) {
	f := sim.New(sim.Config{Nodes: peers + 1})
	tb.Cleanup(func() { f.Close() })
	cfg := DefaultConfig()
	cfg.Replica.Mode, cfg.Notices.Heartbeat = mode, time.Hour
	e, err := New(f.Port(0), cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { e.Close() })
	var packets []port.Packet
	for _, req := range (&node{fabric: f}).paths(cmMask, 1, peers+1) {
		if _, err := e.Ask(tb.Context(), policy.API, req); err != nil {
			tb.Fatal(err)
		}
		packets = append(packets, port.Packet{Message: req, From: port.Addr{LID: f.LID(0), QP: port.GSIQP}})
	}
	s := &sink{Agent: *e.front.agent.Load()}
	e.front.agent.Store(new(port.Agent(s)))
	return e, packets, s
}

func TestAHitAllocatesNothing(t *testing.T) {
	for _, mode := range []ReplicaMode{ReplicaOff, ReplicaAuto} {
		e, packets, s := warmEngine(t, mode, 20)
		e.SetPolicy(always(policy.Decision{Rule: "all"}))
		if allocs := testing.AllocsPerRun(999, func() { e.front.serve(packets[19]) }); allocs != 0 || s.replies != 1000 {
			t.Errorf("replica %s: %v allocations a hit, and %d replies", mode, allocs, s.replies)
		}
	}
}

// BenchmarkHitPath takes turns between a bare simplelru Get with a copy of one MAD, and
// the engine's whole way from a client's MAD to its reply, over 1,024 peers.
func BenchmarkHitPath(b *testing.B) {
	for name, mode := range map[string]ReplicaMode{"lru": ReplicaOff, "replica": ReplicaAuto} {
		b.Run(name, func(b *testing.B) {
			e, packets, s := warmEngine(b, mode, 1024)
			bare, _ := simplelru.NewLRU[cache.Key, *[mad.Size]byte](len(packets), nil)
			keys := make([]cache.Key, len(packets))
			for i, p := range packets {
				keys[i].Set(p.Message)
				bare.Add(keys[i], new([mad.Size]byte))
			}
			out := new([mad.Size]byte)
			var bareTimes, hitTimes []time.Duration
			for b.Loop() {
				start := time.Now()
				for i := range keys {
					held, _ := bare.Get(keys[i])
					*out = *held
				}
				middle := time.Now()
				for i := range packets {
					e.front.serve(packets[i])
				}
				bareTimes, hitTimes = append(bareTimes, middle.Sub(start)), append(hitTimes, time.Since(middle))
			}
			if s.replies != b.N*len(packets) || out[0] != 0 {
				b.Fatalf("%d replies", s.replies)
			}
			median := func(times []time.Duration) float64 {
				slices.Sort(times)
				return float64(times[len(times)/2]) / float64(len(packets))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(bareTimes), "bare-ns")
			b.ReportMetric(median(hitTimes), "hit-ns")
			b.ReportMetric(median(hitTimes)/median(bareTimes), "hit/bare")
		})
	}
}
