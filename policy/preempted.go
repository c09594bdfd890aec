package policy

import (
	"iter"
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// Preempted yields the index of each rule that sets an SL, and of the first earlier rule
// that takes some of its path queries and neither sets an SL nor denies them. Those queries
// keep the SA's SL. Like Unreachable, it may miss some in a very large policy.
func (r *Rules) Preempted() iter.Seq2[int, int] {
	return func(yield func(later, earlier int) bool) {
		steps := 0
		for i := range r.list {
			later := &r.list[i]
			for j := 0; j < i && later.setsSL() && steps < maxTotalSteps; j++ {
				earlier := &r.list[j]
				steps += earlier.size() + later.size()
				if earlier.setsSL() || earlier.decision.Action == Deny || !earlier.sharesPaths(later) {
					continue
				}
				if !yield(i, j) {
					return
				}
				break
			}
		}
	}
}

func (r *compiled) setsSL() bool { return r.decision.QoS != nil && r.decision.QoS.SL != nil }

// size is a measure of the work that it takes to compare r with another rule.
func (r *compiled) size() int {
	n := 1
	for _, c := range r.conditions {
		n += len(c.spans) + len(c.names)
	}
	return n
}

// sharesPaths reports whether some client can send a path query that both rules match.
func (r *compiled) sharesPaths(other *compiled) bool {
	for _, c := range r.conditions {
		if theirs := other.on(c.field); theirs != nil && !c.overlaps(theirs) {
			return false
		}
	}
	for client := range Client(len(clientNames)) {
		if r.takesPathsOf(client) && other.takesPathsOf(client) {
			return true
		}
	}
	return false
}

func (r *compiled) takesPathsOf(client Client) bool {
	allows := func(f field, s span) bool { return r.on(f) == nil || r.on(f).has(s.first) }
	if !allows(fieldClient, single(client)) || !allows(fieldAttr, single(mad.AttrPathRecord)) ||
		!allows(fieldMethod, single(mad.Get)) && !allows(fieldMethod, single(mad.GetTable)) {
		return false
	}
	_, impossible := r.from(client)
	return impossible == ""
}

// overlaps reports whether a value meets both conditions. Of two spans that overlap, one
// starts within the other.
func (c *condition) overlaps(other *condition) bool {
	startsIn := func(a, b *condition) bool {
		return slices.ContainsFunc(a.spans, func(s span) bool { return b.has(s.first) }) || slices.ContainsFunc(a.names, b.hasName)
	}
	return startsIn(c, other) || startsIn(other, c)
}
