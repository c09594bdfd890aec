package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Result sums up a target's rounds: counts are totals, and the rest medians.
type Result struct {
	Target     string  `json:"target"`
	LID        mad.LID `json:"lid"`
	Rate       float64 `json:"answers_per_second"`
	P50        float64 `json:"p50_seconds"`
	P99        float64 `json:"p99_seconds"`
	Right      int     `json:"right"`
	Wrong      int     `json:"wrong"`
	Unanswered int     `json:"unanswered"`
	FirstWrong string  `json:"first_wrong,omitempty"`
}

// Compare warms each target with each of its queries, and then has the targets take
// turns, so that a change in the machine's load falls on all of them.
func Compare(ctx context.Context, load Load, rounds int, targets []Target) ([]Result, error) {
	results := make([]Result, len(targets))
	measured := make([][]Round, len(targets))
	for round := range rounds + 1 {
		for i, target := range targets {
			turn := load
			if round == 0 {
				turn.Duration = 0
			}
			r, err := turn.Run(ctx, target)
			if err != nil {
				return nil, fmt.Errorf("load %s: %w", target.Name, err)
			}
			res := &results[i]
			res.Right, res.Wrong, res.Unanswered = res.Right+r.Right, res.Wrong+r.Wrong, res.Unanswered+r.Unanswered
			res.FirstWrong = cmp.Or(res.FirstWrong, r.FirstWrong)
			if round > 0 {
				measured[i] = append(measured[i], r)
			}
		}
	}
	for i, target := range targets {
		res := &results[i]
		res.Target, res.LID = target.Name, target.Addr.LID
		res.Rate = median(measured[i], func(r Round) float64 { return r.Rate })
		res.P50 = median(measured[i], func(r Round) float64 { return r.P50.Seconds() })
		res.P99 = median(measured[i], func(r Round) float64 { return r.P99.Seconds() })
	}
	return results, nil
}

func median(rounds []Round, value func(Round) float64) float64 {
	values := make([]float64, len(rounds))
	for i, r := range rounds {
		values[i] = value(r)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// Check reports the first target that gave a wrong answer, or none.
func Check(results []Result) error {
	for _, r := range results {
		if r.Wrong > 0 {
			return fmt.Errorf("%d answers of target %s were not the SA's; did the fabric change meanwhile? The first: %s", r.Wrong, r.Target, r.FirstWrong)
		}
		if r.Unanswered > 0 {
			return fmt.Errorf("target %s left %d queries unanswered for %v", r.Target, r.Unanswered, timeout)
		}
	}
	return nil
}

// Print writes a table of results, with each rate as a multiple of the first.
func Print(w io.Writer, results []Result) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "TARGET\tLID\tANSWERS/S\tRATIO\tP50\tP99\tRIGHT\tWRONG\tUNANSWERED")
	for _, r := range results {
		ratio := "-"
		if results[0].Rate > 0 {
			ratio = fmt.Sprintf("%.2f", r.Rate/results[0].Rate)
		}
		fmt.Fprintf(table, "%s\t%d\t%.0f\t%s\t%v\t%v\t%d\t%d\t%d\n",
			r.Target, r.LID, r.Rate, ratio, latency(r.P50), latency(r.P99), r.Right, r.Wrong, r.Unanswered)
	}
	return table.Flush()
}

func latency(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Microsecond)
}
