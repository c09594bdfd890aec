package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/policy"
)

// RuleChange is one way in which two sets of rules differ on a host.
type RuleChange struct {
	Text string
	// DeniesMore means that a rule which was there now denies what it did not, as when a line
	// of it was commented out.
	DeniesMore bool
}

// HasHosts reports whether any rule is for certain hosts only.
func (s RuleSet) HasHosts() bool {
	return slices.ContainsFunc(s.RuleList, func(r policy.Rule) bool { return len(r.Match.Hosts) > 0 })
}

// Applying returns the indexes of the rules that can match on a host.
func (s RuleSet) Applying(host string) (indexes []int) {
	for i := range s.RuleList {
		if s.RuleList[i].Match.AppliesOn(host) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// ChangesOn returns what changes on a host when next replaces s.
func (s RuleSet) ChangesOn(host string, next RuleSet) (changes []RuleChange) {
	old, fresh := s.Applying(host), next.Applying(host)
	// A rule is known again by its name, or else by its content. What is left without a name
	// is paired in order.
	former := map[int]int{}
	for _, same := range []func(a, b *policy.Rule) bool{
		func(a, b *policy.Rule) bool { return a.Name != "" && a.Name == b.Name },
		func(a, b *policy.Rule) bool { return len(changedKeys(a, b)) == 0 },
		func(a, b *policy.Rule) bool { return a.Name == "" && b.Name == "" },
	} {
		for _, j := range fresh {
			if _, paired := former[j]; paired {
				continue
			}
			if at := slices.IndexFunc(old, func(i int) bool { return same(&s.RuleList[i], &next.RuleList[j]) }); at >= 0 {
				former[j] = old[at]
				old = slices.Delete(old, at, at+1)
			}
		}
	}
	for _, i := range old {
		changes = append(changes, RuleChange{Text: fmt.Sprintf("%q goes (%v)", s.name(i), s.RuleList[i].Action)})
	}
	last := -1
	for _, j := range fresh {
		i, paired := former[j]
		if !paired {
			changes = append(changes, RuleChange{Text: fmt.Sprintf("%q is new (%v)", next.name(j), next.RuleList[j].Action)})
			continue
		}
		if c, changed := changeOf(&s.RuleList[i], &next.RuleList[j]); changed {
			c.Text = fmt.Sprintf("%q %s", next.name(j), c.Text)
			changes = append(changes, c)
		}
		if i < last {
			changes = append(changes, RuleChange{Text: fmt.Sprintf("%q now comes after %q", next.name(j), s.name(last))})
		}
		last = max(last, i)
	}
	return changes
}

// changeOf tells which keys of a rule come, go or change.
func changeOf(was, is *policy.Rule) (c RuleChange, changed bool) {
	var parts []string
	widens := false
	for _, key := range changedKeys(was, is) {
		switch {
		case key.name == "action":
			parts, widens = append(parts, fmt.Sprintf("changes from %v to %v", was.Action, is.Action)), true
		case reflect.ValueOf(key.of(was)).IsZero():
			parts = append(parts, "gains "+key.name)
		case reflect.ValueOf(key.of(is)).IsZero():
			parts, widens = append(parts, "loses "+key.name), true
		default:
			parts = append(parts, "changes its "+key.name)
		}
	}
	return RuleChange{strings.Join(parts, ", "), widens && is.Action == policy.Deny}, parts != nil
}

type ruleKey struct {
	name string
	of   func(*policy.Rule) any
}

// ruleKeys are all but the name and the hosts, which change nothing where a rule applies.
var ruleKeys = []ruleKey{
	{"action", func(r *policy.Rule) any { return r.Action }},
	{"match.client", func(r *policy.Rule) any { return r.Match.Clients }},
	{"match.port", func(r *policy.Rule) any { return r.Match.Ports }},
	{"match.attribute", func(r *policy.Rule) any { return r.Match.Attrs }},
	{"match.method", func(r *policy.Rule) any { return r.Match.Methods }},
	{"match.pkey", func(r *policy.Rule) any { return r.Match.PKeys }},
	{"match.service_id or tcp_port", func(r *policy.Rule) any { return r.Match.ServiceIDs }},
	{"match.qos_class", func(r *policy.Rule) any { return r.Match.QoSClasses }},
	{"match.tclass", func(r *policy.Rule) any { return r.Match.TClasses }},
	{"match.sgid", func(r *policy.Rule) any { return r.Match.SGIDs }},
	{"match.dgid", func(r *policy.Rule) any { return r.Match.DGIDs }},
	{"match.dguid", func(r *policy.Rule) any { return r.Match.DGUIDs }},
	{"ttl", func(r *policy.Rule) any { return r.TTL }},
	{"spread", func(r *policy.Rule) any { return r.Spread }},
	{"equivalent", func(r *policy.Rule) any { return [2]bool{r.EquivalentServiceIDs, r.EquivalentQoSClasses} }},
	{"sl", func(r *policy.Rule) any { return r.SL }},
	{"mtu", func(r *policy.Rule) any { return r.MTU }},
	{"rate", func(r *policy.Rule) any { return r.Rate }},
}

func changedKeys(a, b *policy.Rule) []ruleKey {
	return slices.DeleteFunc(slices.Clone(ruleKeys), func(key ruleKey) bool { return reflect.DeepEqual(key.of(a), key.of(b)) })
}
