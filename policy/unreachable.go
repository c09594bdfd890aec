package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/mad"
)

// Bounds on the search for a query that reaches a rule: for one rule, and for all.
const (
	maxProofSteps = 1_000_000
	maxTotalSteps = 20_000_000
)

// Unreachable is a rule that can never match.
type Unreachable struct {
	Index  int    `json:"index"` // among the rules, from 0
	Rule   string `json:"rule"`
	Reason string `json:"reason"` // for people; its wording may change
}

// Unreachable returns the rules that no client's query can meet, and those whose queries
// are all taken by earlier rules, alone or together. It may miss one in a very tangled
// policy, but never names a rule that can match.
func (r *Rules) Unreachable() []Unreachable {
	found := []Unreachable{}
	for i, steps := 0, 0; i < len(r.list) && steps < maxTotalSteps; i++ {
		p := proof{rules: r.list[:i], took: make([]bool, i), steps: i}
		if reason := r.whyUnreachable(i, &p); reason != "" {
			found = append(found, Unreachable{i, r.list[i].decision.Rule, reason})
		}
		steps += p.steps
	}
	return found
}

func (r *Rules) whyUnreachable(index int, p *proof) string {
	earlier := make([]int, index)
	for i := range earlier {
		earlier[i] = i
	}
	var reasons []string
	for client := range Client(len(clientNames)) {
		if c := r.list[index].on(fieldClient); c != nil && !c.has(value{low: uint64(client)}) {
			continue
		}
		queries, impossible := r.list[index].from(client)
		if impossible != "" {
			if !slices.Contains(reasons, impossible) {
				reasons = append(reasons, impossible)
			}
		} else if !p.covers(queries, earlier) {
			return ""
		}
	}
	var takers []string
	for i, took := range p.took {
		if took {
			takers = append(takers, fmt.Sprintf("%q", r.list[i].decision.Rule))
		}
	}
	if len(takers) > 0 {
		return "all its queries are taken earlier, by " + strings.Join(takers, " and ")
	}
	return strings.Join(reasons, "; ")
}

func (r *compiled) on(f field) *condition {
	if i := slices.IndexFunc(r.conditions, func(c condition) bool { return c.field == f }); i >= 0 {
		return &r.conditions[i]
	}
	return nil
}

// neverSent lists what each of the kernel's clients leaves out of its lookups.
var neverSent = map[Client][]field{
	IPoIB: {fieldServiceID, fieldQoSClass}, RDMACM: nil, SRP: {fieldQoSClass, fieldTClass},
}

// from narrows r's conditions to the queries that client can send, or says why there are none.
func (r *compiled) from(client Client) (queries []condition, impossible string) {
	attrs, methods := r.on(fieldAttr), r.on(fieldMethod)
	narrow := func(c **condition, f field, to ...span) bool {
		to = slices.DeleteFunc(to, func(s span) bool { return *c != nil && !(*c).has(s.first) })
		*c = &condition{field: f, spans: to}
		return len(to) > 0
	}
	isRequest := func(s span) bool { return !mad.Method(s.first.low).IsResponse() }
	if methods != nil && !slices.ContainsFunc(methods.spans, isRequest) {
		return nil, "rules see requests, not responses"
	}
	for _, c := range r.conditions {
		if c.field >= fieldPKey {
			holders := []span{single(mad.AttrPathRecord)}
			if c.field.in(mad.AttrServiceRecord).size > 0 {
				holders = slices.Insert(holders, 0, single(mad.AttrServiceRecord)) // in order
			}
			if !narrow(&attrs, fieldAttr, holders...) {
				return nil, fmt.Sprintf("rules see no %v in queries of that attribute", c.field)
			}
		}
		if slices.Contains(neverSent[client], c.field) {
			return nil, fmt.Sprintf("%v never sends a %v", client, c.field)
		}
		if c.field == fieldPort || c.field == fieldHost || c.field >= fieldPKey {
			queries = append(queries, c)
		}
	}
	if _, kernel := neverSent[client]; kernel {
		if !narrow(&attrs, fieldAttr, single(mad.AttrPathRecord)) || !narrow(&methods, fieldMethod, single(mad.Get)) {
			return nil, fmt.Sprintf("%v sends only Get of a PathRecord", client)
		}
	}
	for _, c := range []*condition{attrs, methods, {field: fieldClient, spans: []span{single(client)}}} {
		if c != nil {
			queries = append(queries, *c)
		}
	}
	return queries, ""
}

// A proof looks for a query that gets past all of some rules.
type proof struct {
	rules []compiled
	took  []bool
	steps int
}

// covers reports whether each query that meets the conditions matches one of the candidates.
func (p *proof) covers(conditions []condition, candidates []int) bool {
	// A query may leave out any other field, so a rule that tests one cannot be relied on.
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(i int) bool {
		return slices.ContainsFunc(p.rules[i].conditions, func(c condition) bool {
			return (&compiled{conditions: conditions}).on(c.field) == nil
		})
	})
	return p.split(conditions, candidates)
}

// split tries one value from each stretch of the first condition within which the
// candidates all behave alike.
func (p *proof) split(conditions []condition, candidates []int) bool {
	p.steps += len(candidates)
	if len(candidates) == 0 || p.steps > maxProofSteps {
		return false
	}
	if len(conditions) == 0 {
		p.took[candidates[0]] = true
		return true
	}
	c := &conditions[0]
	var previous []int
	try := func(meets func(*condition) bool) bool {
		p.steps += len(candidates)
		if p.steps > maxProofSteps {
			return false
		}
		left := slices.DeleteFunc(slices.Clone(candidates), func(i int) bool {
			theirs := p.rules[i].on(c.field)
			return theirs != nil && !meets(theirs)
		})
		done := len(left) > 0 && slices.Equal(left, previous)
		previous = left
		return done || p.split(conditions[1:], left)
	}
	for _, name := range c.names {
		if !try(func(theirs *condition) bool { return theirs.hasName(name) }) {
			return false
		}
	}
	edges := p.edges(c, candidates)
	p.steps += len(edges)
	for _, v := range edges {
		if c.has(v) && !try(func(theirs *condition) bool { return theirs.has(v) }) {
			return false
		}
	}
	return true
}

// edges returns the values at which one of c's spans starts, or a candidate's has just ended.
// A gap in the candidates' spans can start nowhere else.
func (p *proof) edges(c *condition, candidates []int) (edges []value) {
	for _, s := range c.spans {
		edges = append(edges, s.first)
	}
	for _, i := range candidates {
		if theirs := p.rules[i].on(c.field); theirs != nil {
			for _, s := range theirs.spans {
				next := value{s.last.high, s.last.low + 1}
				if next.low == 0 {
					next.high++
				}
				edges = append(edges, next)
			}
		}
	}
	return edges
}
