package proxy

import (
	"bytes"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// stalePatience is how long the SA may take before an expired path is served instead.
	// Clients give up after a second.
	stalePatience = 300 * time.Millisecond
	tablePatience = 800 * time.Millisecond // of a miss that waits for its table
)

// misses asks the SA for the paths that the store should hold.
type misses struct {
	e       *Engine
	sa      loop.SA
	flights map[cache.Key]*flight
}

// flight is a path query on its way to the SA, for all who want that key meanwhile.
type flight struct {
	question store.Question
	stamp    cache.Stamp
	call     loop.Call
	waiters  []*query
	keep     bool // false for a mere recheck, which must not keep an entry alive
}

// start has q, which is planned, answered by the SA or by a table that is on its way.
func (m *misses) start(q *query) {
	e := m.e
	q.missed = true
	e.fabric.Wake()
	if e.fabric.Waking() && !q.waitedToWake {
		q.waitedToWake = true
		e.fabric.WhenAwake(func() { e.dispatch(q) })
		return
	}
	question := store.Question{Key: q.plan.Key, Asked: q.plan.Asked, TTL: q.decision.TTL}
	f := m.flights[question.Key]
	if f != nil && q.decision.Action == policy.Refresh && f.stamp.At < q.arrived.At {
		f.keep = false // its answer may be older than q
		f = nil
	}
	overdue := e.fabric.Silent() || f != nil && e.loop.Now()-f.stamp.At >= stalePatience
	if overdue && m.serveStale(q) {
		if len(m.flights) == 0 { // one query at a time finds out when the SA is back
			m.startQuery(question, loop.LaneRefresh).keep = true
		}
		return
	}
	if f == nil {
		if m.awaitTable(q) {
			return
		}
		f = m.startQuery(question, loop.LaneOf(q.from.client()))
	}
	f.waiters, f.keep, f.question.TTL = append(f.waiters, q), true, question.TTL
	e.loop.After(&q.timer, stalePatience, func() { m.serveStale(q) })
}

// awaitTable reports whether q now waits for a table that may answer it.
func (m *misses) awaitTable(q *query) bool {
	e := m.e
	if e.cfg.Replica.Mode == ReplicaOff || q.decision.Action != policy.Cache || q.waitedForTable {
		return false
	}
	gate := e.tables.Miss(&q.plan, q.decision.TTL)
	if gate == nil {
		return false
	}
	e.loop.After(&q.timer, q.arrived.At+tablePatience-e.loop.Now(), func() {
		q.waitedForTable = true
		e.dispatch(q)
	})
	gate.Wait(func() {
		if !q.waitedForTable {
			q.timer.Stop()
			e.dispatch(q)
		}
	})
	return true
}

// serveStale answers q with an expired path, and reports whether it had one.
func (m *misses) serveStale(q *query) bool {
	if q.ended() || q.decision.Action != policy.Cache {
		return false
	}
	resp := m.e.store.Stale(&q.plan, q.req, q.decision.TTL, m.e.loop.Now())
	if resp != nil {
		m.e.finish(q, sa.Reply{Message: resp}, OutcomeStale)
	}
	return resp != nil
}

// renew fetches an entry in use again before it expires, as far as the SA's budget allows.
func (m *misses) renew(question store.Question) {
	e := m.e
	if !e.fabric.Silent() && m.flights[question.Key] == nil && e.fabric.Budget.TakeRefresh(e.loop.Now()) {
		m.startQuery(question, loop.LaneRefresh).keep = true
	}
}

// recheck asks for a held path, only to compare it.
func (m *misses) recheck(question store.Question) {
	if m.flights[question.Key] == nil {
		m.startQuery(question, loop.LaneRefresh)
	}
}

func (m *misses) startQuery(question store.Question, lane sa.Lane) *flight {
	f := &flight{question: question, stamp: m.e.store.Stamp(m.e.loop.Now())}
	m.flights[question.Key] = f
	m.sa.Ask(&f.call, question.Request(), sa.Options{Lane: lane}, func(r sa.Reply, err error) {
		if m.flights[question.Key] == f {
			delete(m.flights, question.Key)
		}
		if err == nil || question.Key.HasEnds() { // a healthy SA may ignore a table
			m.e.fabric.Heard(f.stamp.At, err)
		}
		if err != nil {
			m.handleFailure(f, err)
		} else {
			m.handleReply(f, r)
		}
	})
	return f
}

func (m *misses) handleFailure(f *flight, err error) {
	for _, q := range f.waiters {
		if !m.serveStale(q) {
			m.e.fail(q, err)
		}
	}
}

func (m *misses) handleReply(f *flight, r sa.Reply) {
	e := m.e
	v := e.store.Judge(&f.question, f.stamp, r.Message, r.Cut)
	if v.Differs {
		e.fabric.Mismatch()
	}
	if v.Sound && !v.Answer.Negative() {
		e.fabric.Budget.Saw(v.Answer.Path(v.Answer.Len()-1).DLID, e.fabric.View().Port.LMC)
	}
	if v.Sound && (f.keep || v.Answer.Negative() && e.cfg.Cache.NegativeTTL == 0) {
		e.store.Keep(&f.question, f.stamp.At, &v)
	}
	for i, q := range f.waiters {
		switch {
		case v.Overtaken && f.stamp.Before(q.arrived): // it may have come because of the notice
			e.loop.Soon(func() { e.dispatch(q) })
		case q.plan.CanAnswer(&v.Answer, v.Exact):
			e.finish(q, sa.Reply{Message: q.plan.AppendReply(nil, q.req, &v.Answer, uint32(i))}, OutcomeMiss)
		default:
			e.finish(q, readdress(r, q.req), OutcomeMiss)
		}
	}
}

// readdress returns a copy of the SA's reply with the TID of a client's request.
func readdress(r sa.Reply, req mad.Message) sa.Reply {
	r.Message = bytes.Clone(r.Message)
	r.Message.SetTID(req.TID())
	return r
}
