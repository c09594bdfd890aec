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
}

func (q *query) ended() bool { return q.pending == nil }

func (q *query) question() store.Question { return q.plan.Question(q.from.client(), q.decision.TTL) }

// lookup answers req from what is held and fresh, or returns nil.
func (e *Engine) lookup(dst []byte, req mad.Message, d *policy.Decision, now loop.Time) (mad.Message, Outcome) {
	if d.Action != policy.Cache || !e.fabric.Port.Use(now) || !e.fabric.Master().Use(now) {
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

// admit takes q in, unless it is a copy of one that waits already, or one too many.
func (e *Engine) admit(q *query) {
	q.arrived = e.loop.Now()
	if original := e.pending.original(q); original != nil {
		e.count.drop(dropRetransmission)
		if original.call != nil {
			original.call.Repeat(e.loop.Wall(q.arrived))
		}
		return
	}
	// Queries that an outage has left waiting must not keep new ones out.
	if oldest := e.pending.oldestIfFull(q.from.client()); oldest != nil && q.arrived-oldest.arrived >= maxShareAge {
		e.fail(oldest, sa.ErrTimeout)
	}
	fits := e.pending.add(q)
	switch {
	case e.loop.Closed():
		e.fail(q, port.ErrClosed)
	case !fits:
		e.fail(q, sa.ErrOverload)
	default:
		q.req = bytes.Clone(q.req)
		if !e.portDoubt.Pending() {
			e.loop.After(&e.portDoubt, portDoubt, e.watchForNewSM)
		}
		e.dispatch(q)
	}
}

// dispatch takes q as far as it can go now. After any wait it starts here again, since
// what is held, and even its key, may have changed meanwhile.
func (e *Engine) dispatch(q *query) {
	if q.ended() {
		return
	}
	if !e.fabric.Port.Use(e.loop.Now()) {
		e.fabric.Port.WhenRead(func() { e.dispatch(q) })
		return
	}
	d, where := &q.decision, q.from.place(&e.fabric.View().Port)
	vouched := e.fabric.Master().Use(e.loop.Now())
	switch {
	case where == stranger && !e.cfg.Remote:
		e.pending.remove(q)
		e.count.drop(dropStranger)
	case q.refusal != mad.StatusOK:
		e.count.drop(dropUnsupported)
		e.refuse(q, q.refusal)
	case d.Action == policy.Deny:
		e.refuse(q, mad.StatusDenied)
	case isSubscription(q.req) && e.inform(q, where):
	case where == stranger && isWrite(q.req):
		e.refuse(q, mad.StatusDenied)
	case where == sibling:
		e.relay(q)
	case !vouched && d.Action == policy.Cache && e.hold(q, e.fabric.Master().Wait):
	default:
		e.answer(q)
	}
}

// answer serves q from what is held, or else has the SA asked.
func (e *Engine) answer(q *query) {
	switch {
	case e.serveHeld(q):
	case q.heldOnly:
		e.fail(q, ErrNotHeld)
	case q.decision.Action == policy.Forward || !e.store.Plan(&q.plan, q.req, &q.decision):
		e.relay(q)
	default:
		e.misses.start(q)
	}
}

// serveHeld answers q from what is held and fresh, and reports whether it could.
func (e *Engine) serveHeld(q *query) bool {
	resp, outcome := e.lookup(nil, q.req, &q.decision, e.loop.Now())
	if resp != nil {
		e.finish(q, sa.Reply{Message: resp}, outcome)
	}
	return resp != nil
}

func (e *Engine) refuse(q *query, status mad.Status) {
	e.finish(q, sa.Reply{Message: q.req.AppendError(nil, status)}, OutcomeDenied)
}

// finish answers q, unless it has ended. The message must be q's own.
func (e *Engine) finish(q *query, r sa.Reply, outcome Outcome) {
	if q.ended() {
		return
	}
	if status := r.Message.Status(); status != mad.StatusOK {
		e.count.failed(q.from.client(), q.req, fmt.Sprintf("status %v (%v)", status, outcome))
	}
	e.end(q, outcome)
	q.from.reply(r, outcome, q.decision.Rule)
}

// fail ends q without a response, unless it has ended.
func (e *Engine) fail(q *query, err error) {
	if q.ended() {
		return
	}
	outcome := OutcomeUnanswered
	if errors.Is(err, sa.ErrOverload) {
		outcome = OutcomeShed
		e.count.drop(dropOverload)
	}
	if q.missed {
		e.count.failedMisses++
	}
	e.count.failed(q.from.client(), q.req, err.Error())
	e.end(q, outcome)
	q.from.fail(err)
}

func (e *Engine) end(q *query, outcome Outcome) {
	e.pending.remove(q)
	q.timer.Stop()
	e.count.answered(q.from.client(), outcome, q.decision.Rule)
}
