package watch

import (
	"bytes"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
)

func TestSweepFinder(t *testing.T) {
	const ports, light, heavy, dump = 100, 10, 1000, -1
	type found struct {
		poll, began int
		whole       bool
	}
	for name, c := range map[string]struct {
		polls []int // how much ActCount grew; dump adds a dump to the poll before
		want  []found
	}{
		"light sweeps":          {slices.Repeat([]int{light, 0}, 50), nil},
		"within one poll":       {[]int{0, heavy, dump, 0, 0, 0}, []found{{2, 1, true}}},
		"without a dump":        {[]int{0, heavy, heavy, 0, 0, 0}, []found{{5, 1, false}}},
		"a pause is no end":     {[]int{heavy, 0, 0, 0, light, dump}, []found{{3, 0, false}, {5, 0, true}}},
		"a dump seen twice":     {[]int{heavy, dump, 0, dump}, []found{{1, 0, true}, {2, 0, false}}},
		"one after another":     {[]int{heavy, heavy, dump, heavy, dump}, []found{{2, 0, true}, {3, 1, true}}},
		"one that does not end": {slices.Repeat([]int{heavy}, 10), []found{{9, 0, false}}},
	} {
		start := time.Unix(1e9, 0)
		r := reading{time: start, actCount: 1<<32 - 500, ports: ports}
		var f sweepFinder
		f.restart(r)
		var got []found
		for i, grown := range c.polls {
			if grown == dump {
				continue
			}
			r.time, r.actCount, r.dumped = r.time.Add(pollPeriod), r.actCount+uint32(grown), i+1 < len(c.polls) && c.polls[i+1] == dump
			if sweep, ended := f.next(r); ended {
				got = append(got, found{int(r.time.Sub(start) / pollPeriod), int(sweep.Began.Sub(start) / pollPeriod), sweep.Whole})
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestRouteComparison(t *testing.T) {
	const host = 5
	a, b := switchPort{1, 1}, switchPort{1, 2}
	read := func(first, second string, via byte) *routing {
		block := bytes.Repeat([]byte{noRoute}, lftBlock)
		block[host] = via
		r := &routing{ends: traits{host: "fast"}, trunks: map[switchPort]string{b: second}, blocks: map[switchBlock][]byte{{lid: 1}: block}}
		if first != "" {
			r.trunks[a] = first
		}
		return r
	}
	for name, c := range map[string]struct {
		old, now          *routing
		named, everything uint64
	}{
		"a move between alike links":  {read("fast", "fast", 1), read("", "fast", 2), 0, 0},
		"a move between unlike links": {read("fast", "slow", 1), read("fast", "slow", 2), 1, 0},
		"the last fast link fails":    {read("fast", "slow", 1), read("", "slow", 2), 1, 0},
		"a link slows down":           {read("fast", "fast", 1), read("fast", "slow", 1), 0, 1},
		"the route is lost":           {read("fast", "fast", 1), read("", "fast", noRoute), 1, 0},
	} {
		l := ledger.New(slog.New(slog.DiscardHandler))
		v := routeSurvey{directory: newDirectory(l), ledger: l}
		v.compare(c.old, c.now)
		if got := l.Totals(); got.Ports != c.named || got.Everything != c.everything || v.directory.namedSince(mad.LID(host), time.Unix(1, 0)) != (c.named > 0) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
