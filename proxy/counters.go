package proxy

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

const (
	clients = int(policy.API) + 1 // the number of kinds

	maxRuleNames = 1024
	maxFailures  = 16
)

// drop is why a message was not served. The names are keys of Status.Drops.
type drop uint8

const (
	dropMalformed drop = iota
	dropUnsupported
	dropStranger
	dropRetransmission
	dropOverload
	dropForgedReport
	dropSendFailed
)

var dropNames = [...]string{"malformed", "unsupported", "stranger", "retransmission", "overload", "forged_report", "send_failed"}

// counters is what Status tells of past queries.
type counters struct {
	drops [len(dropNames)]atomic.Uint64 // these need no lock

	queries      [clients][len(outcomeNames)]uint64
	rules        map[string]*uint64
	failedMisses uint64
	denied       uint64 // by a rule
	notices      uint64
	failures     []Failure // the latest last
	serviceIDs   serviceIDMisses
}

func (c *counters) drop(why drop) { c.drops[why].Add(1) }

// answered counts a query that has ended, and the rule that decided it, if any.
func (c *counters) answered(client policy.Client, o Outcome, rule string) {
	c.queries[client][o]++
	if rule != "" {
		c.countRule(rule)
	}
}

func (c *counters) countRule(name string) {
	if n := c.rules[name]; n != nil {
		*n++
	} else if len(c.rules) < maxRuleNames {
		c.rules[name] = new(uint64(1))
	}
}

// failed remembers a path lookup that left its client without a path.
func (c *counters) failed(client policy.Client, req mad.Message, reason string) {
	path, err := mad.ParsePathRecord(req.Data())
	if err != nil || req.Attr() != mad.AttrPathRecord {
		return
	}
	failure := Failure{Time: time.Now(), Client: client, Mask: req.Mask(), Query: &path, Reason: reason}
	c.failures = append(c.failures[max(0, len(c.failures)+1-maxFailures):], failure)
}

func (c *counters) total(outcomes ...Outcome) (n uint64) {
	for client := range c.queries {
		for _, o := range outcomes {
			n += c.queries[client][o]
		}
	}
	return n
}

func (c *counters) hits() uint64 { return c.total(OutcomeHit, OutcomeReplica, OutcomeStale) }

func (c *counters) report(s *Status, now store.Time) {
	s.Queries, s.Rules = []QueryCount{}, []RuleCount{}
	for client, outcomes := range c.queries {
		for o, n := range outcomes {
			if n > 0 {
				s.Queries = append(s.Queries, QueryCount{policy.Client(client), Outcome(o), n})
			}
		}
	}
	for name, n := range c.rules {
		s.Rules = append(s.Rules, RuleCount{name, *n})
	}
	slices.SortFunc(s.Rules, func(a, b RuleCount) int { return cmp.Compare(a.Rule, b.Rule) })
	s.Hits, s.Misses, s.SAQueries = c.hits(), c.total(OutcomeMiss)+c.failedMisses, s.SA.Sent
	answered := s.Hits + c.total(OutcomeMiss, OutcomeForwarded, OutcomeSubscription)
	s.Saved = answered - min(answered, s.SAQueries)
	for i, name := range dropNames {
		s.Drops[name] = c.drops[i].Load()
	}
	s.Denied = c.denied
	s.Notices, s.Failures, s.Warnings = c.notices, append([]Failure{}, c.failures...), []string{}
	if n := c.serviceIDs.recent(now); n >= manyServiceIDMisses {
		s.Warnings = append(s.Warnings, fmt.Sprintf(
			"ServiceIDs are defeating the cache: %d recent lookups missed only because of theirs, as the SA has QoS on; run a master, or add a rule with equivalent", n))
	}
}

const (
	manyServiceIDMisses = 64
	serviceIDWindow     = 10 * time.Minute
	recentDestinations  = 1024
)

// serviceIDMisses counts the misses that differ from a recent one only in their ServiceID.
type serviceIDMisses struct {
	last   *simplelru.LRU[cache.Key, mad.ServiceID] // by the key without it
	count  int
	latest store.Time
}

// noteMiss is called once for each miss.
func (c *counters) noteMiss(plan *store.Plan, view *store.View, now store.Time) {
	m, key := &c.serviceIDs, plan.Key
	if view.QoS != store.QoSOn || view.Classes != nil || !key.Mask().Has(mad.PathServiceID) {
		return
	}
	if m.last == nil {
		m.last, _ = simplelru.NewLRU[cache.Key, mad.ServiceID](recentDestinations, nil)
	}
	id := key.Class().ServiceID
	key.SetClass(cache.Class{})
	if former, ok := m.last.Get(key); ok && former != id {
		m.count, m.latest = m.recent(now)+1, now
	}
	m.last.Add(key, id)
}

func (m *serviceIDMisses) recent(now store.Time) int {
	if now-m.latest > serviceIDWindow {
		return 0
	}
	return m.count
}
