package qospolicy

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/saproxy/saproxy/mad"
)

const (
	perRule = 2
	// perVagueRule are drawn for a rule that may or may not match them.
	perVagueRule = 16
	drawsPerRule = 60
)

// Sampler draws queries between the ports of a fabric. It draws none that has no path
// for want of a shared partition, as OpenSM logs an error for those.
type Sampler struct {
	versions               []*Policy
	kinds                  [][]Port // ports with the same P_Keys and groups
	serviceIDs, qosClasses []uint64 // on both sides of each end of a range
}

// NewSampler prepares to draw for any of the versions.
func NewSampler(ports []Port, versions []*Policy) *Sampler {
	s := &Sampler{versions: versions}
	kinds := map[string][]Port{}
	for _, port := range ports {
		key := fmt.Sprint(port.PKeys)
		for _, p := range versions {
			key += p.Groups(port)
		}
		kinds[key] = append(kinds[key], port)
	}
	s.kinds = slices.Collect(maps.Values(kinds))
	for _, p := range versions {
		for _, r := range p.rules {
			s.serviceIDs, s.qosClasses = r.serviceIDs.appendEdges(s.serviceIDs), r.qosClasses.appendEdges(s.qosClasses)
		}
	}
	s.qosClasses = slices.DeleteFunc(s.qosClasses, func(v uint64) bool { return v > maxQoSClass })
	return s
}

func (s set) appendEdges(edges []uint64) []uint64 {
	for _, r := range s {
		edges = append(edges, r.first-1, r.first, r.last, r.last+1)
	}
	return edges
}

// Any returns about n queries of any kind.
func (s *Sampler) Any(n int) []Query { return s.draw(rule{}, n, func(Query) bool { return true }) }

// ForPartitions returns a few queries with the P_Key of each partition.
func (s *Sampler) ForPartitions() (queries []Query) {
	seen := map[uint64]bool{}
	for _, kind := range s.kinds {
		for _, pkey := range kind[0].PKeys {
			if p := uint64(pkey.Partition()); !seen[p] {
				seen[p] = true
				queries = append(queries, s.draw(rule{partitions: set{{p, p}}}, perRule, func(Query) bool { return true })...)
			}
		}
	}
	return queries
}

// ForRules returns a few queries for each rule of each version, which no rule before it takes.
func (s *Sampler) ForRules() (queries []Query) {
	for _, p := range s.versions {
		n := perRule
		if p.anyGroup(func(g group) bool { return g.partitionNames != nil }) {
			n = perVagueRule
		}
		for i, r := range p.rules {
			queries = append(queries, s.draw(r, n, func(q Query) bool { first, match := p.match(q); return first == i || match == maybe })...)
		}
	}
	return queries
}

// Telling returns a few queries to which two versions give different SLs, if it finds any.
func (s *Sampler) Telling(a, b *Policy) []Query {
	for _, r := range slices.Concat(a.rules, b.rules) {
		queries := s.draw(r, perRule, func(q Query) bool {
			slA, sureA := a.SL(q)
			slB, sureB := b.SL(q)
			return sureA && sureB && slA != slB
		})
		if queries != nil {
			return queries
		}
	}
	return nil
}

// draw returns about n wanted queries that meet the conditions of a rule. It goes on while one
// port's reboot would take them all.
func (s *Sampler) draw(r rule, n int, wanted func(Query) bool) (queries []Query) {
	ends := func(groups []group) [][]Port {
		return slices.DeleteFunc(slices.Clone(s.kinds), func(kind []Port) bool {
			return in(groups, kind[0]) == no || r.partitions != nil && !r.partitions.hasAny(kind[0].pkeys())
		})
	}
	// The end with fewer kinds is drawn first, and the other among those that share a partition with it.
	var q Query
	one, other, few, many := &q.From, &q.To, ends(r.sources), ends(r.destinations)
	if len(few) > len(many) {
		one, other, few, many = other, one, many, few
	}
	var needed []mad.GUID // by all queries so far
	for i := 0; i < drawsPerRule && (len(queries) < n || len(needed) > 0) && len(few) > 0; i++ {
		q = Query{}
		*one = pick(pick(few))
		var pkeys []mad.PKey
		for j, first := 0, rand.IntN(len(many)); j < len(many) && pkeys == nil; j++ {
			*other = pick(many[(first+j)%len(many)])
			pkeys = q.shared(r.partitions)
		}
		// A port's path to itself is the last resort, as it shows no lifetime.
		if pkeys == nil || q.From.GUID == q.To.GUID && i < drawsPerRule/2 {
			continue
		}
		q.PKey = pick(pkeys)
		if r.partitions != nil || rand.IntN(2) == 0 {
			q.Mask |= mad.PathPKey
		}
		q.ServiceID = mad.ServiceID(q.drawValue(mad.PathServiceID, r.serviceIDs, s.serviceIDs))
		q.QoSClass = mad.QoSClass(q.drawValue(mad.PathQoSClass, r.qosClasses, s.qosClasses))
		still := []mad.GUID{q.From.GUID, q.To.GUID}
		if queries != nil {
			still = slices.DeleteFunc(slices.Clone(needed), func(g mad.GUID) bool { return g != q.From.GUID && g != q.To.GUID })
		}
		if (len(queries) < n || len(still) < len(needed)) && s.HasPath(q) && wanted(q) {
			queries, needed = append(queries, q), still
		}
	}
	return queries
}

// drawValue draws one of the edges that a rule allows, and adds the component to the mask.
// Where the rule has no condition, it may leave the component out.
func (q *Query) drawValue(component mad.Mask, allowed set, edges []uint64) uint64 {
	if allowed != nil {
		edges = slices.DeleteFunc(slices.Clone(edges), func(v uint64) bool { return !allowed.has(v) })
	}
	if len(edges) == 0 || allowed == nil && rand.IntN(2) == 0 {
		return 0
	}
	q.Mask |= component
	return pick(edges)
}

// HasPath reports whether the ports of a query share a partition that all versions allow it.
func (s *Sampler) HasPath(q Query) bool {
	return q.shared(nil) != nil && !slices.ContainsFunc(s.versions, func(p *Policy) bool {
		i, match := p.match(q)
		if match == no {
			return false
		}
		pkeys := q.shared(p.rules[i].level.partitions)
		return pkeys == nil || q.Mask.Has(mad.PathPKey) && !slices.Contains(pkeys, q.PKey)
	})
}

// shared returns the source's P_Keys by which it reaches the destination, among those allowed.
func (q Query) shared(allowed set) (pkeys []mad.PKey) {
	for _, own := range q.From.pkeys() {
		matches := func(other mad.PKey) bool { return other.Partition() == own.Partition() && own|other != own.Partition() }
		if (allowed == nil || allowed.has(uint64(own.Partition()))) && slices.ContainsFunc(q.To.pkeys(), matches) {
			pkeys = append(pkeys, own)
		}
	}
	return pkeys
}

// pkeys returns the port's P_Keys, or where they are not known, what most ports have.
func (p Port) pkeys() []mad.PKey {
	if p.PKeys == nil {
		return []mad.PKey{mad.DefaultPKey}
	}
	return p.PKeys
}

func pick[T any](from []T) T { return from[rand.IntN(len(from))] }
