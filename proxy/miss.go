package proxy

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// probePeriod is how often queries that are not waited for look whether the SA is back.
	probePeriod = time.Second
	// maxShareAge is the age from which a flight takes on no more waiters.
	maxShareAge = 4 * time.Second
)

// misses asks the SA for the answers that the store should hold.
type misses struct {
	e         *Engine
	sa        loop.SA
	flights   map[cache.Key]*flight // the latest for each key
	started   uint64
	nextProbe loop.Time
}

// flight is a query on its way to the SA, for all who want that key meanwhile.
type flight struct {
	number   uint64 // in the order of starting
	question store.Question
	stamp    cache.Stamp
	retries  bool // of the proxy's own
	call     loop.Call
	overdue  loop.Timer
	waiters  []*query
	keep     bool // false for a mere recheck, which must not keep an entry alive
}

// start has q, which is planned, answered by the SA or by a table that is on its way.
func (m *misses) start(q *query) {
	e, question := m.e, q.question()
	first := !q.missed
	q.missed = true
	// An answer for IPoIB can serve nobody else, and is not worth a subscription.
	wakes := q.decision.Action == policy.Cache || q.decision.QoS != nil || !isIPoIB(q.from.client(), q.req)
	if wakes && !e.fabric.Ready(question.Key.IsNode()) && q.decision.QoS == nil {
		m.wakeWith(q)
		return
	}
	if wakes {
		e.fabric.Wake(question.Key.IsNode())
	}
	if wakes && e.fabric.Waking() && e.router.hold(q, e.fabric.WhenAwake) {
		return
	}
	if first {
		e.count.noteMiss(&q.plan, e.fabric.View(), e.loop.Now())
	}
	hasStale := m.stale(q) != nil
	switch f := m.shareable(q); {
	case hasStale && e.fabric.StillSilent():
		m.probe(question)
		m.serveStale(q)
	case q.impatient && e.fabric.Stalling():
		m.probe(question)
		e.router.fail(q, errStalling)
	case f != nil:
		f.call.Repeat(e.loop.Wall(q.arrived))
		m.join(f, q)
	case m.awaitTable(q, hasStale):
	default:
		m.join(m.startFor(q), q)
	}
}

// wakeWith sends the first miss of a sleeping engine ahead of the subscription. Its answer
// may miss a notice and cannot be kept, so it is fetched again for the next to ask.
func (m *misses) wakeWith(q *query) {
	e, options := m.e, m.e.options(q)
	m.join(m.startFor(q), q)
	e.fabric.Wake(q.plan.Key.IsNode())
	if !e.fabric.Waking() {
		return
	}
	e.fabric.WhenAwake(func() {
		var plan store.Plan
		e.store.Plan(&plan, q.req, &q.decision)
		f := m.flights[plan.Key]
		underWay := f != nil && !e.store.Overtaken(f.stamp) && !plan.Key.IsNode()
		if e.fabric.Awake() && !underWay && !e.store.Holds(&plan.Key) && !isLargeTable(q.req) {
			question := plan.Question(q.from.client(), q.decision.TTL)
			m.startQuery(question, options).keep = true
			m.countTowardsTable(&question, q.decision.Action)
		}
	})
}

// shareable returns the flight whose answer would be as good for q as its own, or nil.
func (m *misses) shareable(q *query) *flight {
	e, f := m.e, m.flights[q.plan.Key]
	_, retries := q.from.patience()
	switch now := e.loop.Now(); {
	case f == nil, now-f.stamp.At >= maxShareAge, f.retries != retries:
		return nil
	case f.stamp.Before(e.store.Stamp(now)): // q may have come because of that change
		return nil
	case q.decision.Action == policy.Refresh && f.stamp.At < q.arrived:
		return nil
	}
	return f
}

func (m *misses) join(f *flight, q *query) {
	e := m.e
	f.waiters, f.keep, f.question.TTL = append(f.waiters, q), true, q.decision.TTL
	q.call = &f.call
	// The time that q has waited for a voucher is not the SA's fault.
	e.loop.After(&q.timer, max(q.arrived, f.stamp.At)+stalePatience-e.loop.Now(), func() { m.fallBack(f, q) })
}

// fallBack answers q with an expired path, as the SA is late. A master has its say first.
func (m *misses) fallBack(f *flight, q *query) {
	switch e := m.e; {
	case q.ended() || q.decision.Action != policy.Cache:
	case !e.fabric.Vouched(e.loop.Now()):
		e.fabric.AwaitVoucher(func() { m.fallBack(f, q) })
	case m.serveStale(q):
		e.fabric.Overdue(f.stamp.At)
	}
}

// awaitTable counts q towards a table, and reports whether q now waits for one. With an
// expired path to fall back on, it does not: its own query must have its chance first.
func (m *misses) awaitTable(q *query, hasStale bool) bool {
	gate := m.countTowardsTable(new(q.question()), q.decision.Action)
	return gate != nil && !hasStale && m.e.router.hold(q, gate.Wait)
}

// countTowardsTable returns the gate of a table that is about to come, or nil.
func (m *misses) countTowardsTable(question *store.Question, action policy.Action) *loop.Gate {
	if m.e.cfg.Replica.Mode == ReplicaOff || action != policy.Cache || m.e.fabric.Settling() {
		return nil
	}
	return m.e.tables.Miss(question)
}

// answerWaiters lets a table or a voucher that has just come answer whatever still waits for the SA.
func (m *misses) answerWaiters() {
	e := m.e
	// The latest first: they are still queued, and would be sent as the earlier ones make room.
	for _, f := range slices.SortedFunc(maps.Values(m.flights), func(a, b *flight) int { return cmp.Compare(b.number, a.number) }) {
		if len(f.waiters) == 0 {
			continue
		}
		f.waiters = slices.DeleteFunc(f.waiters, func(q *query) bool { return q.ended() || e.router.serveHeld(q) })
		if len(f.waiters) == 0 {
			f.call.Cancel()
			f.overdue.Stop()
			delete(m.flights, f.question.Key)
		}
	}
}

func (m *misses) stale(q *query) mad.Message {
	if q.ended() || q.decision.Action != policy.Cache || m.e.fabric.AwaitsVoucher(m.e.loop.Now()) {
		return nil
	}
	return m.e.store.Stale(&q.plan, q.req, &q.decision, m.e.loop.Now())
}

// serveStale answers q with an expired path, and reports whether it had one.
func (m *misses) serveStale(q *query) bool {
	resp := m.stale(q)
	if resp != nil {
		m.e.router.finish(q, sa.Reply{Message: resp}, OutcomeStale)
	}
	return resp != nil
}

// probe lets one query at a time find out when the SA is back.
func (m *misses) probe(question store.Question) {
	if now := m.e.loop.Now(); now >= m.nextProbe {
		m.nextProbe = now + probePeriod
		m.startQuery(question, m.e.cfg.backgroundOptions()).keep = true
	}
}

// renew fetches an entry in use again before it expires, as far as the SA's budget allows.
func (m *misses) renew(question store.Question) {
	e := m.e
	if !e.fabric.Silent() && m.flights[question.Key] == nil && e.fabric.Budget.TakeRefresh(e.loop.Now()) {
		m.startQuery(question, e.cfg.backgroundOptions()).keep = true
	}
}

// recheck asks for a held path, only to compare it.
func (m *misses) recheck(question store.Question) {
	if m.flights[question.Key] == nil {
		m.startQuery(question, m.e.cfg.backgroundOptions())
	}
}

// startFor starts q's own flight. In shadow mode the client has asked the SA already, and
// its answer will do if it is to the same question.
func (m *misses) startFor(q *query) *flight {
	question, o := q.question(), m.e.options(q)
	if !q.rehearsal || !q.trial.canLend(&question) {
		return m.startQuery(question, o)
	}
	f := m.newFlight(question, q.trial.sent, o)
	q.trial.lend(question, func(r sa.Reply, err error) { m.land(f, r, err) })
	return f
}

func (m *misses) startQuery(question store.Question, o sa.Options) *flight {
	e := m.e
	f := m.newFlight(question, e.store.Stamp(e.loop.Now()), o)
	if question.Key.HasEnds() { // a healthy SA may ignore a table, or a NodeRecord
		e.loop.After(&f.overdue, fabric.SlowAnswer, func() { e.fabric.Overdue(f.stamp.At) })
	}
	m.sa.Ask(&f.call, question.Request(), o, func(r sa.Reply, err error) { m.land(f, r, err) })
	return f
}

func (m *misses) newFlight(question store.Question, sent cache.Stamp, o sa.Options) *flight {
	m.started++
	f := &flight{number: m.started, question: question, stamp: sent, retries: o.Retries >= 0}
	m.flights[question.Key] = f
	return f
}

// land ends a flight.
func (m *misses) land(f *flight, r sa.Reply, err error) {
	f.overdue.Stop()
	if key := f.question.Key; m.flights[key] == f {
		delete(m.flights, key)
	}
	if err != nil {
		m.handleFailure(f, err)
	} else {
		m.handleReply(f, r)
	}
}

func (m *misses) handleFailure(f *flight, err error) {
	for _, q := range f.waiters {
		if !m.serveStale(q) {
			m.e.router.fail(q, err)
		}
	}
}

func (m *misses) handleReply(f *flight, r sa.Reply) {
	e := m.e
	if f.question.Key.HasEnds() {
		e.fabric.Heard(f.stamp.At, nil)
	} else {
		e.fabric.Heard(e.loop.Now(), nil) // a table's time says nothing of a Get's
	}
	v := e.store.Judge(&f.question, f.stamp, r.Message, r.Cut)
	e.tables.Answered(&f.question.Key, !v.Answer.Negative())
	if v.Sound {
		m.learn(f, &v)
	}
	// A host whose SM has ended refuses as unsupported what its SA used to answer.
	away := fabric.TooBusy(r.Message.Status()) || r.Message.Status() == mad.StatusUnsupportedAttr
	for i, q := range f.waiters {
		if away && m.serveStale(q) {
			continue
		}
		turn := uint32(i)
		if q.decision.Action == policy.Refresh { // no hits will follow that could take the other paths
			turn += uint32(f.number)
		}
		if q.plan.CanAnswer(&v.Answer, v.Exact) {
			e.router.finish(q, sa.Reply{Message: q.plan.AppendReply(nil, q.req, &v.Answer, turn)}, OutcomeMiss)
		} else {
			e.router.finish(q, readdress(r, q.req), OutcomeMiss)
		}
	}
}

// learn acts on a sound answer, and keeps it.
func (m *misses) learn(f *flight, v *store.Verdict) {
	e := m.e
	e.shadow.sawAnswer(&f.question, v)
	if v.Mismatch != nil {
		e.fabric.Mismatch(v.Mismatch)
	} else if v.Compared {
		e.fabric.Confirmed(!v.OtherSL)
	}
	if !v.Answer.Negative() {
		e.fabric.Budget.Saw(v.Answer.Path(v.Answer.Len()-1).DLID, e.fabric.View().Port.LMC)
	}
	if f.keep && e.fabric.Awake() && !e.fabric.DoubtsQoS() {
		e.store.Keep(&f.question, f.stamp.At, v)
	}
}

// readdress returns a copy of the SA's reply with the TID of a client's request.
func readdress(r sa.Reply, req mad.Message) sa.Reply {
	r.Message = bytes.Clone(r.Message)
	r.Message.SetTID(req.TID())
	return r
}
