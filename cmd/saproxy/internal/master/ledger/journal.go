package ledger

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// maxWeight bounds the journal, and so a voucher, in changes and the ports that they name.
const maxWeight = 8192

// Change is what nodes must forget. Even an empty one ends their "no path" entries.
type Change struct {
	LIDs       []mad.LIDRange
	GUIDs      []mad.GUID
	Recheck    bool
	Everything bool
}

func (c Change) weight() int { return 1 + len(c.LIDs) + len(c.GUIDs) }

// journal numbers the changes, and keeps the latest.
type journal struct {
	now     mad.Position
	changes []Change // the last is number now.Number
	weight  int
}

func newJournal() journal { return journal{now: mad.Position{Incarnation: rand.Uint64() | 1}} }

func (j *journal) add(c Change) {
	j.now.Number++
	if c.Everything {
		j.changes, j.weight = nil, 0 // whoever has missed it is too far behind
		return
	}
	j.changes, j.weight = append(j.changes, c), j.weight+c.weight()
	for j.weight > maxWeight {
		j.weight -= j.changes[0].weight()
		j.changes = j.changes[1:]
	}
}

// since returns the changes after p as one. A node that comes from another incarnation has
// missed them all, and one that has never had a voucher has none to follow on from.
func (j *journal) since(p mad.Position) Change {
	var sum Change
	if p == (mad.Position{}) {
		return sum
	}
	if p.Incarnation != j.now.Incarnation {
		p.Number = 0
	}
	missed := j.now.Number - p.Number // a number from the future wraps around
	if missed > uint64(len(j.changes)) {
		return Change{Everything: true}
	}
	for _, c := range j.changes[len(j.changes)-int(missed):] {
		sum.LIDs, sum.GUIDs = append(sum.LIDs, c.LIDs...), append(sum.GUIDs, c.GUIDs...)
		sum.Recheck = sum.Recheck || c.Recheck
	}
	slices.Sort(sum.GUIDs)
	sum.LIDs, sum.GUIDs = merge(sum.LIDs), slices.Compact(sum.GUIDs)
	return sum
}

// merge sorts ranges, and joins those that touch. It reuses their memory.
func merge(ranges []mad.LIDRange) []mad.LIDRange {
	slices.SortFunc(ranges, func(a, b mad.LIDRange) int { return cmp.Compare(a.First, b.First) })
	merged := ranges[:0]
	for _, r := range ranges {
		if n := len(merged) - 1; n >= 0 && int(r.First) <= int(merged[n].Last)+1 {
			merged[n].Last = max(merged[n].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}
