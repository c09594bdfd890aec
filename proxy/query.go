package proxy

import (
	"bytes"
	"container/list"
	"errors"
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// query is a request that could not be answered at once.
type query struct {
	from      origin
	req       mad.Message
	decision  policy.Decision
	refusal   mad.Status // if its headers have earned one
	heldOnly  bool       // never ask the SA
	impatient bool       // fail with errStalling rather than wait for an SA that is known to stall

	pending *list.Element // nil once it has ended
	arrived loop.Time
	plan    store.Plan // once it has missed
	missed  bool
	timer   loop.Timer // ends its present wait
	call    *loop.Call // to the SA, once there is one
	claimed bool       // it has had the Report method taken for it

	trial     *trial // if it came in shadow mode
	rehearsal bool   // it is the half of that trial which no client waits for
}

func (q *query) ended() bool { return q.pending == nil }

func (q *query) question() store.Question { return q.plan.Question(q.from.client(), q.decision.TTL) }

// lookup answers req from what is held and fresh, or returns nil.
func (e *Engine) lookup(dst []byte, req mad.Message, d *policy.Decision, now loop.Time) (mad.Message, Outcome) {
	if d.Action != policy.Cache || !e.fabric.Port.Use(now) || !e.fabric.Vouched(now) {
		return nil, 0
	}
	resp, hit := e.store.Lookup(dst, req, d, now)
	if hit.Table != nil {
		e.tables.Used(hit.Table)
		return resp, OutcomeReplica
	}
	if hit.Renew != nil {
		e.misses.renew(store.QuestionOf(hit.Renew))
	}
	return resp, OutcomeHit
}

// router owns the queries that wait, and takes each on its way: from admission, by the
// store or the SA, to its one reply or failure.
type router struct {
	e         *Engine
	pending   pendingQueries
	portDoubt loop.Timer // see watchForNewSM
}

// admit takes q in, unless it is a copy of one that waits already, or one too many.
func (r *router) admit(q *query) {
	e := r.e
	q.arrived = e.loop.Now()
	if original := r.pending.original(q); original != nil {
		e.count.drop(dropRetransmission)
		if original.call != nil {
			original.call.Repeat(e.loop.Wall(q.arrived))
		}
		return
	}
	// Queries that an outage has left waiting must not keep new ones out.
	if oldest := r.pending.oldestIfFull(q); oldest != nil && q.arrived-oldest.arrived >= maxShareAge {
		r.fail(oldest, sa.ErrTimeout)
	}
	fits := r.pending.add(q)
	switch {
	case e.loop.Closed():
		r.fail(q, port.ErrClosed)
	case !fits:
		r.fail(q, sa.ErrOverload)
	default:
		q.req = bytes.Clone(q.req)
		if !r.portDoubt.Pending() {
			e.loop.After(&r.portDoubt, portDoubt, r.watchForNewSM)
		}
		r.dispatch(q)
	}
}

// dispatch takes q as far as it can go now. After any wait it starts here again, since
// what is held, and even its key, may have changed meanwhile.
func (r *router) dispatch(q *query) {
	e := r.e
	if q.ended() {
		return
	}
	if !e.fabric.Port.Use(e.loop.Now()) {
		e.fabric.Port.WhenRead(func() { r.dispatch(q) })
		return
	}
	d, where := &q.decision, q.from.place(&e.fabric.View().Port)
	vouched := e.fabric.Vouched(e.loop.Now())
	switch {
	case where == stranger && !e.cfg.Remote:
		r.pending.remove(q)
		e.count.drop(dropStranger)
	case q.refusal != mad.StatusOK:
		e.count.drop(dropUnsupported)
		r.refuse(q, q.refusal)
	case e.shadow != nil && q.trial == nil && !q.heldOnly:
		r.split(q)
	case d.Action == policy.Deny:
		e.count.denied++
		r.refuse(q, mad.StatusDenied)
	case isSubscription(q.req) && r.inform(q, where):
	case where == stranger && isWrite(q.req):
		r.refuse(q, mad.StatusDenied)
	case where == sibling:
		r.relay(q)
	case !vouched && d.Action == policy.Cache && r.hold(q, e.fabric.AwaitVoucher):
	default:
		r.answer(q)
	}
}

// answer serves q from what is held, or else has the SA asked.
func (r *router) answer(q *query) {
	switch {
	case r.serveHeld(q):
	case q.heldOnly:
		r.fail(q, ErrNotHeld)
	case q.decision.Action == policy.Forward || !r.e.store.Plan(&q.plan, q.req, &q.decision):
		r.relay(q)
	default:
		r.e.misses.start(q)
	}
}

// serveHeld answers q from what is held and fresh, and reports whether it could.
func (r *router) serveHeld(q *query) bool {
	resp, outcome := r.e.lookup(nil, q.req, &q.decision, r.e.loop.Now())
	if resp != nil {
		r.finish(q, sa.Reply{Message: resp}, outcome)
	}
	return resp != nil
}

func (r *router) refuse(q *query, status mad.Status) {
	r.finish(q, sa.Reply{Message: q.req.AppendError(nil, status)}, OutcomeDenied)
}

// finish answers q, unless it has ended. The message must be q's own.
func (r *router) finish(q *query, reply sa.Reply, outcome Outcome) {
	if q.ended() {
		return
	}
	if status := reply.Message.Status(); status != mad.StatusOK {
		r.counters(q).failed(q.from.client(), q.req, fmt.Sprintf("status %v (%v)", status, outcome))
	}
	r.end(q, outcome)
	q.from.reply(reply, outcome, q.decision.Rule)
}

// fail ends q without a response, unless it has ended.
func (r *router) fail(q *query, err error) {
	if q.ended() {
		return
	}
	count := r.counters(q)
	outcome := OutcomeUnanswered
	if errors.Is(err, sa.ErrOverload) {
		outcome = OutcomeShed
		count.drop(dropOverload)
	}
	if q.missed {
		count.failedMisses++
	}
	count.failed(q.from.client(), q.req, err.Error())
	r.end(q, outcome)
	q.from.fail(err)
}

func (r *router) end(q *query, outcome Outcome) {
	r.pending.remove(q)
	q.timer.Stop()
	r.counters(q).answered(q.from.client(), outcome, q.decision.Rule)
}

// counters keeps what would have happened apart from what has.
func (r *router) counters(q *query) *counters {
	if q.rehearsal {
		return &q.trial.shadow.count
	}
	return &r.e.count
}
