package bench_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// saTarget returns the SA of a port as a target, with queries for up to that many peers.
func saTarget(tb testing.TB, p port.Port, peers int, shapes ...bench.Shape) bench.Target {
	tb.Helper()
	plan := bench.Plan{Targets: []string{"sa"}, Shapes: shapes, Peers: peers}
	targets, err := plan.Prepare(tb.Context(), p, nil)
	if err != nil {
		tb.Fatal(err)
	}
	return targets[0]
}

func TestLoadMeasuresAKnownSA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(sim.Config{Nodes: 9, LMC: 1, TransactionCost: time.Millisecond})
		defer f.Close()
		target := saTarget(t, f.Port(0), 100, bench.Shapes...)
		// Three shapes have four ServiceIDs for each of 8 nodes and 2 SMs, and four have none.
		if len(target.Queries) != 160 || slices.ContainsFunc(target.Queries, func(q bench.Query) bool { return q.Want.Status() != mad.StatusOK }) {
			t.Fatalf("%d queries, want 160 that all have a path", len(target.Queries))
		}
		results, err := bench.Compare(t.Context(), bench.Load{InFlight: 8, Duration: time.Second}, 3, []bench.Target{target})
		if r := results[0]; err != nil || math.Round(r.Rate) != 1000 || r.P50 != 0.008 || r.P99 != 0.008 || r.Wrong+r.Unanswered != 0 {
			t.Errorf("got %+v, %v; want 1000 right answers a second, each after 8 ms", r, err)
		}
	})
}

func TestLoadFindsWrongAndMissingAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(sim.Config{})
		defer f.Close()
		target := saTarget(t, f.Port(0), 5, bench.RDMACM)
		f.SetLink(sim.Link{MTU: 2}, 1)
		r, err := bench.Load{InFlight: 3}.Run(t.Context(), target)
		if err != nil || r.Right != 16 || r.Wrong != 4 || !strings.Contains(r.FirstWrong, "MTU:512") {
			t.Errorf("after one peer's MTU changed: %+v, %v", r, err)
		}
		f.SetFaults(sim.Faults{Silent: true})
		if r, err = (bench.Load{InFlight: 3}).Run(t.Context(), target); err != nil || r != (bench.Round{Unanswered: 20}) {
			t.Errorf("from a silent SA: %+v, %v", r, err)
		}
	})
}

func TestPrepareFindsTheTargets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(sim.Config{})
		defer f.Close()
		e, err := proxy.New(f.Port(1), proxy.DefaultConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close()
		f.Down(2)
		for _, tc := range []struct {
			node    int
			targets []string
			want    string
		}{
			{1, nil, "sa local"},
			{0, nil, "no proxy answers on this port, so only the SA is measured sa"},
			{f.SM(), nil, "sa"},
			{0, []string{"LOCAL"}, "target LOCAL at LID 2 does not answer"},
			{0, []string{"0x3"}, "target 0x3 at LID 3 does not answer"},
			{2, nil, "port sim is down"},
		} {
			plan := bench.DefaultPlan()
			plan.Targets = tc.targets
			var got []string
			targets, err := plan.Prepare(t.Context(), f.Port(tc.node), func(note string) { got = append(got, note) })
			for _, target := range targets {
				got = append(got, target.Name)
			}
			if err != nil {
				problem, _, _ := strings.Cut(err.Error(), ":")
				got = append(got, problem)
			}
			if strings.Join(got, " ") != tc.want {
				t.Errorf("node %d, targets %v: got %q, want %q", tc.node, tc.targets, got, tc.want)
			}
		}
	})
}
