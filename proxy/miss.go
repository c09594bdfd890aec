package proxy

import (
	"bytes"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/sa"
)

// stalePatience is how long the SA may take before an expired path is served instead.
// Clients give up after a second.
const stalePatience = 300 * time.Millisecond

// flight is a path query on its way to the SA, for all who want that key meanwhile.
type flight struct {
	key     cache.Key
	asked   cache.Key
	stamp   cache.Stamp
	waiters []*query
	keep    bool          // false for a mere recheck, which must not keep an entry alive
	ttl     time.Duration // of the rule that wanted it kept
	slow    bool          // stalePatience has passed
	timer   timer
}

func (e *Engine) miss(q *query) {
	q.missed = true
	if e.wake(); e.fabric.waking.pending() && !q.waitedToWake {
		q.waitedToWake = true
		e.fabric.gate.wait(e.now(), func() { e.dispatch(q) })
		return
	}
	f, stale := e.flights[q.plan.key], e.staleReply(q)
	if f != nil && q.decision.Action == policy.Refresh && f.stamp.At < q.arrived.At {
		delete(e.flights, f.key) // its answer may be older than q
		f.keep = false
		f = nil
	}
	if stale != nil && (e.fabric.silent || f != nil && f.slow) {
		e.finish(q, stale, OutcomeStale)
		if len(e.flights) == 0 { // one query at a time finds out when the SA is back
			e.fetchQuietly(&q.plan.key, q.plan.asked, q.decision.TTL)
		}
		return
	}
	if f == nil {
		if e.awaitTable(q) {
			return
		}
		var err error
		if f, err = e.fly(&q.plan.key, q.plan.asked, sa.Lane(q.client)); err != nil {
			e.staleOrFail(q, err)
			return
		}
	}
	f.waiters, f.keep, f.ttl = append(f.waiters, q), true, q.decision.TTL
	if stale != nil && !f.timer.pending() {
		e.after(&f.timer, stalePatience, func() { e.loseInterest(f) })
	}
}

// loseInterest gives the waiters of a slow flight their stale paths, if they still have them.
func (e *Engine) loseInterest(f *flight) {
	f.slow = true
	f.waiters = slices.DeleteFunc(f.waiters, func(q *query) bool {
		stale := e.staleReply(q)
		if stale != nil {
			e.finish(q, stale, OutcomeStale)
		}
		return stale != nil
	})
}

func (e *Engine) staleOrFail(q *query, err error) {
	if stale := e.staleReply(q); stale != nil {
		e.finish(q, stale, OutcomeStale)
	} else {
		e.fail(q, err)
	}
}

// fly sends the query for key, unless it is under way already.
func (e *Engine) fly(key *cache.Key, class cache.Class, lane sa.Lane) (*flight, error) {
	if f := e.flights[*key]; f != nil {
		return f, nil
	}
	f := &flight{key: *key, asked: *key, stamp: e.journal.Stamp(e.now())}
	f.asked.SetClass(class)
	_, err := e.sa.Start(f.asked.Request(), sa.Options{Alone: true, Lane: lane}, func(r sa.Reply, err error) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.land(f, r, err)
	})
	if err != nil {
		return nil, err
	}
	e.flights[*key] = f
	return f, nil
}

// fetchQuietly renews an entry with no client waiting. If it cannot, the entry expires.
func (e *Engine) fetchQuietly(key *cache.Key, class cache.Class, ttl time.Duration) {
	if f, err := e.fly(key, class, laneRefresh); err == nil {
		f.keep, f.ttl = true, ttl
	}
}

// refresh renews an entry in use before it expires, as far as the SA's budget allows.
func (e *Engine) refresh(entry *cache.Entry, now cache.Time) {
	if entry.Negative() || entry.Scope.Wide() || e.fabric.silent || e.flights[entry.Key] != nil {
		return
	}
	if t, _ := e.findRow(&entry.Key); t == nil && e.budget.takeRefresh(now) {
		e.fetchQuietly(&entry.Key, entry.Asked, entry.TTL)
	}
}

func (e *Engine) land(f *flight, r sa.Reply, err error) {
	if e.flights[f.key] == f {
		delete(e.flights, f.key)
	}
	f.timer.stop()
	if err == nil || f.key.HasEnds() { // a healthy SA may ignore a table
		e.heard(f.stamp.At, err)
	}
	if err != nil {
		for _, q := range f.waiters {
			e.staleOrFail(q, err)
		}
		return
	}
	a, exact := cache.NewAnswer(&f.asked, r.Message)
	exact = exact && !r.Cut
	scope := cache.ScopeOf(&f.key, &a, &e.info)
	overtaken := e.journal.Flushed(f.stamp) || e.journal.Changed(scope, f.stamp)
	if exact && !overtaken && a.Keepable(&f.key) && (a.Negative() || !e.journal.Unsettled(scope, f.stamp)) {
		e.learn(f, a, scope)
	}
	for i, q := range f.waiters {
		switch {
		case overtaken && f.stamp.Before(q.arrived): // it may have come because of the notice
			e.dispatch(q)
		case exact || q.plan.spread && a.Len() > 0:
			e.finish(q, q.plan.appendReply(nil, q.req, &a, uint32(i)), OutcomeMiss)
		default:
			e.finishWith(q, readdress(r, q.req), OutcomeMiss)
		}
	}
}

// learn compares a sound answer with the one held, and keeps it.
func (e *Engine) learn(f *flight, a cache.Answer, scope cache.Scope) {
	// A path that appears was not held, so it puts no other in doubt.
	if old, ok := e.held(&f.key); ok && !old.Negative() && !scope.Wide() && !old.Same(&a) {
		e.surprise()
	}
	if !a.Negative() {
		e.budget.saw(a.Path(a.Len()-1).DLID, e.info.LMC)
	}
	if a.Negative() && e.cfg.Cache.NegativeTTL == 0 {
		e.lru.Remove(&f.key)
	} else if f.keep {
		e.lru.Add(&cache.Entry{Answer: a, Key: f.key, Scope: scope, Asked: f.asked.Class(), Fetched: f.stamp.At, TTL: f.ttl})
	}
}

// readdress returns a copy of the SA's reply with the TID of a client's request.
func readdress(r sa.Reply, req mad.Message) sa.Reply {
	r.Message = bytes.Clone(r.Message)
	r.Message.SetTID(req.TID())
	return r
}
