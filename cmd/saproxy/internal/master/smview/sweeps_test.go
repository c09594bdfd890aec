package smview

import (
	"slices"
	"testing"
	"time"
)

func TestSweepFinder(t *testing.T) {
	const period = 250 * time.Millisecond
	const ports, light, heavy, dump, arrival, unread = 100, 10, 1000, -1, -2, -1
	type found struct{ poll, read int }
	for name, c := range map[string]struct {
		polls []int // how much ActCount grew; a dump or an arrival belongs to the poll before
		want  []found
	}{
		"light sweeps":          {slices.Repeat([]int{light, 0}, 50), nil},
		"within one poll":       {[]int{0, heavy, dump, 0, 0, 0}, []found{{2, 1}}},
		"without a dump":        {[]int{0, heavy, heavy, 0, 0, 0}, []found{{5, unread}}},
		"a port that came":      {[]int{0, heavy, arrival, 0, 0, 0}, []found{{4, 1}}},
		"and then the dump":     {[]int{0, heavy, arrival, 0, dump}, []found{{3, 1}}},
		"a pause is no end":     {slices.Concat([]int{heavy}, make([]int, 99), []int{heavy, dump}), []found{{3, unread}, {101, 0}}},
		"a slow beginning":      {[]int{0, light, heavy, dump}, []found{{3, 1}}},
		"a dump seen twice":     {[]int{heavy, dump, 0, dump}, []found{{1, 0}, {2, unread}}},
		"one after another":     {[]int{heavy, heavy, dump, heavy, dump}, []found{{2, 0}, {3, 1}}},
		"one that does not end": {slices.Repeat([]int{heavy}, 10), []found{{9, unread}}},
	} {
		start := time.Unix(1e9, 0)
		p := Poll{Time: start, ActCount: 1<<32 - 500, Ports: ports}
		f := newSweepFinder(p)
		var got []found
		for i, grown := range c.polls {
			if grown < 0 {
				continue
			}
			next := append(c.polls, 0)[i+1]
			p.Time, p.ActCount, p.Dumped, p.Arrived, p.Notified = p.Time.Add(period), p.ActCount+uint32(grown), next == dump, next == arrival, next == arrival
			if sweep, ended := f.next(p); ended {
				got = append(got, found{int(p.Time.Sub(start) / period), max(unread, int(sweep.Read.Sub(start)/period))})
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
