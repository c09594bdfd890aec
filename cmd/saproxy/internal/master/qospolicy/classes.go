// Package qospolicy reads OpenSM's QoS policy file, to learn which ServiceIDs and which
// QoSClasses the SA cannot tell apart. OpenSM only tests them against the ranges of its
// rules, so two values that lie in the ranges of the same rules get the same answer.
//
// It never works out an SL. It follows OpenSM's lexer and grammar, also where they
// surprise: a leading 0 means octal, and CRLF line ends are a syntax error.
package qospolicy

import (
	"errors"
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
	// Leftovers says that OpenSM may hold rules of an earlier file, which divide the classes
	// too. They go at its next heavy sweep, which changes answers without any edit.
	Leftovers bool
}

// Range is a run of values of one class. Several ranges may share a class.
type Range struct {
	First, Last uint64
	Class       uint64 // the class's lowest value
}

// Parse returns the classes of a policy. An empty one has a single class. An error means
// that there are none: OpenSM would reject the file, or it has a word that is not known here.
//
// earlier is what the file held before, back to the last version that OpenSM surely accepted.
// When OpenSM gives up on a file, it keeps the qos-ulps rules that it has read so far, and
// adds them to the next policy that it accepts.
func Parse(text []byte, earlier ...[]byte) (Classes, error) {
	p, err := read(text)
	if err != nil {
		return Classes{}, err
	}
	var c Classes
	for _, text := range earlier {
		old, _ := read(text)
		if old.leftoversUnknown {
			return Classes{}, errors.New("OpenSM may still hold rules of an earlier version of the file, which was too long to read: send it another SIGHUP")
		}
		c.Leftovers = c.Leftovers || old.leavesRules
		p.serviceIDs = append(p.serviceIDs, old.leftovers...)
	}
	if c.ServiceIDs, err = divide(p.serviceIDs, math.MaxUint64); err != nil {
		return Classes{}, fmt.Errorf("ServiceIDs: %w", err)
	}
	if c.QoSClasses, err = divide(p.qosClasses, maxQoSClass); err != nil {
		return Classes{}, fmt.Errorf("QoSClasses: %w", err)
	}
	return c, nil
}

// span is the values from first to last.
type span struct{ first, last uint64 }

// set is the values that one rule accepts. Its spans may overlap.
type set []span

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
		p := part{class[i], slices.ContainsFunc(values, func(s span) bool { return s.first <= first && first <= s.last })}
		if _, seen := lowest[p]; !seen {
			lowest[p] = first
		}
		class[i] = lowest[p]
	}
}
