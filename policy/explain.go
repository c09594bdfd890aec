package policy

import (
	"fmt"
	"strings"
)

// Step is one rule's verdict on a query.
type Step struct {
	Index   int    `json:"index"` // among the rules, from 0
	Rule    string `json:"rule"`
	Matched bool   `json:"matched"`
	Reason  string `json:"reason"` // for people; its wording may change
}

// Explain returns the rules that Decide tries for q, in order, with the reason why each
// does or does not match. Only the last can have matched.
func (r *Rules) Explain(q Query) []Step {
	steps := []Step{}
	for i, rule := range r.list {
		var met, failed []string
		for _, c := range rule.conditions {
			if c.holds(&q) {
				met = append(met, c.explain(&q))
			} else {
				failed = append(failed, c.explain(&q))
			}
		}
		if len(failed) > 0 {
			steps = append(steps, Step{i, rule.decision.Rule, false, strings.Join(failed, "; ")})
			continue
		}
		if len(met) == 0 {
			met = []string{"it has no conditions"}
		}
		return append(steps, Step{i, rule.decision.Rule, true, strings.Join(met, "; ")})
	}
	return steps
}

func (c *condition) explain(q *Query) string {
	got, wanted := q.Port, strings.Join(c.names, " or ")
	if c.field == fieldHost {
		got = c.host
	} else if c.field != fieldPort {
		v, ok := c.field.read(q)
		if !ok {
			return fmt.Sprintf("the query has no %v", c.field)
		}
		spans := make([]string, len(c.spans))
		for i, s := range c.spans {
			spans[i] = c.field.formatSpan(s)
		}
		got, wanted = c.field.format(v), strings.Join(spans, " or ")
	}
	switch {
	case got == "":
		return fmt.Sprintf("the query has no %v", c.field)
	case !c.holds(q):
		return fmt.Sprintf("%v is %s, not %s", c.field, got, wanted)
	case got == wanted:
		return fmt.Sprintf("%v is %s", c.field, got)
	}
	return fmt.Sprintf("%v %s is in %s", c.field, got, wanted)
}
