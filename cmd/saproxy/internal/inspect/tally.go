package inspect

import (
	"cmp"
	"slices"
	"strings"
)

// maxKeys bounds a tally. It exceeds the unicast LIDs of a subnet.
const maxKeys = 1 << 16

// tally counts by key. When it is full it forgets its less frequent half, so the
// frequent keys survive, and counts become lower bounds.
type tally[K comparable] struct {
	counts map[K]uint64
	total  uint64
	pruned bool
}

func (t *tally[K]) add(key K) { t.addMany(key, 1) }

func (t *tally[K]) addMany(key K, n uint64) {
	if t.counts == nil {
		t.counts = map[K]uint64{}
	}
	t.total += n
	t.counts[key] += n
	if len(t.counts) > maxKeys {
		t.prune()
	}
}

func (t *tally[K]) prune() {
	counts := make([]uint64, 0, len(t.counts))
	for _, n := range t.counts {
		counts = append(counts, n)
	}
	slices.Sort(counts)
	median, surplus := counts[len(counts)/2], len(counts)/2
	ties := surplus - slices.Index(counts, median)
	for key, n := range t.counts {
		if n == median && ties > 0 {
			ties--
		} else if n >= median {
			continue
		}
		delete(t.counts, key)
	}
	t.pruned = true
}

// Ranking is the head of a tally.
type Ranking struct {
	Total    uint64 `json:"total"`
	Distinct int    `json:"distinct"`
	// Approximate means that there were too many keys: Distinct and the counts are lower bounds.
	Approximate bool   `json:"approximate,omitempty"`
	Top         []Rank `json:"top"`
}

// Rank is a line of a Ranking.
type Rank struct {
	Name  string `json:"name"`
	Count uint64 `json:"count"`
}

func (t *tally[K]) top(n int, name func(K) string) Ranking {
	ranks := make([]Rank, 0, len(t.counts))
	for key, count := range t.counts {
		ranks = append(ranks, Rank{name(key), count})
	}
	slices.SortFunc(ranks, func(a, b Rank) int { return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Name, b.Name)) })
	return Ranking{Total: t.total, Distinct: len(ranks), Approximate: t.pruned, Top: ranks[:min(n, len(ranks))]}
}
