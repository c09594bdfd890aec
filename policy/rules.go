package policy

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Rule says what happens to the queries that it matches.
type Rule struct {
	Name   string // "rule N" if empty, counting from 1
	Match  Match
	Action Action
	TTL    time.Duration // if not zero, replaces the TTL that applies while subscribed
	Spread bool          // rotate Gets over all the paths that LMC gives

	// The rest is local QoS: it applies to path queries, while the SA has QoS on.

	// EquivalentServiceIDs declares that the SA treats all of Match.ServiceIDs alike, so
	// that the first stands in for them. EquivalentQoSClasses does so for Match.QoSClasses.
	EquivalentServiceIDs bool
	EquivalentQoSClasses bool
	// SL is set in the paths returned, and MTU and Rate cap them. Nil and zero do nothing.
	SL   *mad.SL
	MTU  mad.MTU
	Rate mad.Rate
}

// Rules is a Policy in which the first rule that matches decides. A query that none
// matches is cached. The zero value has no rules. Rules never changes, and Decide does
// not allocate.
type Rules struct {
	list []compiled
}

type compiled struct {
	conditions []condition
	decision   Decision
}

// NewRules checks the rules, and keeps a copy of what they say.
func NewRules(rules ...Rule) (*Rules, error) {
	list := make([]compiled, len(rules))
	for i, r := range rules {
		if r.Name == "" {
			r.Name = fmt.Sprintf("rule %d", i+1)
		}
		conditions, err := r.Match.conditions()
		if err == nil {
			err = r.check()
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w", r.Name, err)
		}
		list[i] = compiled{conditions, Decision{
			Action: r.Action, Spread: r.Spread, Rule: r.Name, TTL: r.TTL, QoS: r.qos(),
			CacheIPoIB: r.Action == Cache && slices.Contains(r.Match.Clients, IPoIB),
		}}
	}
	return &Rules{list}, nil
}

// check refuses what is out of range, and settings that would silently do nothing.
func (r *Rule) check() error {
	stores := r.Action == Cache || r.Action == Refresh
	switch {
	case r.Action > Deny:
		return fmt.Errorf("unknown action %v", r.Action)
	case r.TTL < 0:
		return errors.New("the ttl is negative")
	case r.SL != nil && *r.SL > 15:
		return fmt.Errorf("SL %d is out of range: the most is 15", *r.SL)
	case r.MTU != 0 && r.MTU.Bytes() == 0:
		return fmt.Errorf("there is no MTU of %v", r.MTU)
	case r.Rate != 0 && r.Rate.Mbps() == 0:
		return fmt.Errorf("there is no rate of %v", r.Rate)
	case r.EquivalentServiceIDs && len(r.Match.ServiceIDs) == 0:
		return errors.New("to declare ServiceIDs equivalent, match on service_id")
	case r.EquivalentQoSClasses && len(r.Match.QoSClasses) == 0:
		return errors.New("to declare classes equivalent, match on qos_class")
	case !stores && (r.TTL != 0 || r.Spread || r.qos() != nil):
		return fmt.Errorf("ttl, spread, equivalent, sl, mtu and rate go with cache or refresh, not with %v", r.Action)
	}
	return nil
}

func (r *Rule) qos() *QoS {
	q := QoS{MTU: r.MTU, Rate: r.Rate}
	if r.EquivalentServiceIDs {
		q.ServiceID = new(r.Match.ServiceIDs[0].First)
	}
	if r.EquivalentQoSClasses {
		q.QoSClass = new(r.Match.QoSClasses[0].First)
	}
	if r.SL != nil {
		q.SL = new(*r.SL)
	}
	if q == (QoS{}) {
		return nil
	}
	return &q
}

// Decide implements Policy.
func (r *Rules) Decide(q Query) Decision {
next:
	for i := range r.list {
		rule := &r.list[i]
		for j := range rule.conditions {
			if !rule.conditions[j].holds(&q) {
				continue next
			}
		}
		d := rule.decision
		if q.Request.Attr() != mad.AttrPathRecord {
			d.QoS, d.Spread = nil, false
		}
		return d
	}
	return Decision{}
}
