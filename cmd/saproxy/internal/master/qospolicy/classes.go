package qospolicy

import (
	"fmt"
	"math"
	"slices"
)

// Bounds on a policy.
const (
	MaxSize  = 1 << 20 // of the file, in bytes
	maxSpans = 2047    // of either component, so that there are under 4,096 Ranges
)

const maxQoSClass = 0xfff

// Classes divides the values of two components of a PathRecord query. Each list is sorted
// and covers all values once. A query without the component belongs to no class.
type Classes struct {
	ServiceIDs, QoSClasses []Range
}

// Range is a run of values of one class. Several ranges may share a class.
type Range struct {
	First, Last uint64
	Class       uint64 // the class's lowest value
}

// Divide returns the classes that hold whichever of the versions OpenSM has loaded, and
// whatever it has kept of the earlier ones: see LeavesRules. It fails if a version has a mistake.
// OpenSM only tests a value against the ranges of its rules, so two that lie in the ranges of
// the same rules get the same answer.
func Divide(versions, earlier []*Policy) (c Classes, err error) {
	var serviceIDs, qosClasses []set
	for _, p := range versions {
		if p.Err != nil {
			return Classes{}, p.Err
		}
		for _, r := range p.rules {
			serviceIDs, qosClasses = append(serviceIDs, r.serviceIDs), append(qosClasses, r.qosClasses)
		}
	}
	for _, p := range earlier {
		if p.unseen {
			return Classes{}, Unseen.Err
		}
		serviceIDs = append(serviceIDs, p.leftovers...)
	}
	if c.ServiceIDs, err = divide(serviceIDs, math.MaxUint64); err != nil {
		return Classes{}, fmt.Errorf("ServiceIDs: %w", err)
	}
	if c.QoSClasses, err = divide(qosClasses, maxQoSClass); err != nil {
		return Classes{}, fmt.Errorf("QoSClasses: %w", err)
	}
	return c, nil
}

// span is the values from first to last.
type span struct{ first, last uint64 }

// set is the values that one rule accepts. Its spans may overlap.
type set []span

func (s set) has(v uint64) bool {
	return slices.ContainsFunc(s, func(s span) bool { return s.first <= v && v <= s.last })
}

// divide cuts 0 to top at the ends of all spans, and gives two pieces one class if every
// set holds both or neither.
func divide(sets []set, top uint64) ([]Range, error) {
	starts, count := []uint64{0}, 0
	for _, s := range slices.Concat(sets...) {
		count++
		if s.first <= top {
			starts = append(starts, s.first)
		}
		if s.last < top {
			starts = append(starts, s.last+1)
		}
	}
	if count > maxSpans {
		return nil, fmt.Errorf("the policy has %d ranges, and classes are made of %d at most", count, maxSpans)
	}
	slices.Sort(starts)
	starts = slices.Compact(starts)

	class := make([]uint64, len(starts))
	for _, values := range sets {
		split(class, starts, values)
	}

	var ranges []Range
	for i, first := range starts {
		if i > 0 && class[i] == class[i-1] {
			continue
		}
		if i > 0 {
			ranges[len(ranges)-1].Last = first - 1
		}
		ranges = append(ranges, Range{First: first, Last: top, Class: class[i]})
	}
	return ranges, nil
}

// split parts each class of the pieces that begin at starts into what values holds, and the rest.
func split(class, starts []uint64, values set) {
	type part struct {
		class uint64
		held  bool
	}
	lowest := map[part]uint64{}
	for i, first := range starts {
		p := part{class[i], values.has(first)}
		if _, seen := lowest[p]; !seen {
			lowest[p] = first
		}
		class[i] = lowest[p]
	}
}
