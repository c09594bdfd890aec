package proxy

import (
	"bytes"
	"container/list"
	"errors"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// query is a request that could not be answered at once.
type query struct {
	from     origin
	req      mad.Message
	decision policy.Decision
	refusal  mad.Status // if its headers have earned one
	heldOnly bool       // never ask the SA

	pending *list.Element // nil once it has ended
	arrived cache.Stamp
	plan    store.Plan // once it has missed
	missed  bool
	timer   loop.Timer // ends its present wait
	// It waits for each of these once at most.
	waitedToWake, waitedForTable bool
}

func (q *query) ended() bool { return q.pending == nil }

// lookup answers req from what is held and fresh, or returns nil.
func (e *Engine) lookup(dst []byte, req mad.Message, d *policy.Decision, now loop.Time) (mad.Message, Outcome) {
	if d.Action != policy.Cache || !e.fabric.Port.Use(now) {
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
	if e.pending.original(q) != nil {
		e.count.drop(dropRetransmission)
		return
	}
	fits := e.pending.add(q)
	switch {
	case e.loop.Closed():
		e.fail(q, port.ErrClosed)
	case !fits:
		e.fail(q, sa.ErrOverload)
	default:
		q.req, q.arrived = bytes.Clone(q.req), e.store.Stamp(e.loop.Now())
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
		e.relay.start(q)
	default:
		e.answer(q)
	}
}

// answer serves q from what is held, or else has the SA asked.
func (e *Engine) answer(q *query) {
	resp, outcome := e.lookup(nil, q.req, &q.decision, e.loop.Now())
	switch {
	case resp != nil:
		e.finish(q, sa.Reply{Message: resp}, outcome)
	case q.heldOnly:
		e.fail(q, ErrNotHeld)
	case q.decision.Action == policy.Forward || !e.store.Plan(&q.plan, q.req, &q.decision):
		e.relay.start(q)
	default:
		e.misses.start(q)
	}
}

func isSubscription(req mad.Message) bool {
	return req.Attr() == mad.AttrInformInfo && req.Method() == mad.Set
}

// inform hands a client's Set(InformInfo) to the subscription manager, and reports whether
// it is dealt with. Relayed, it would subscribe the proxy's address, not the client's.
func (e *Engine) inform(q *query, where place) bool {
	from, ok := q.from.sender()
	if !ok {
		// The Reports would come to the engine, and go on doing so after Close. Watch is the way.
		if e.cfg.Notices.Reports {
			e.refuse(q, mad.StatusDenied)
		}
		return e.cfg.Notices.Reports
	}
	resp, later := e.subs.Inform(q.req, from, where == local, func(resp mad.Message) {
		e.loop.Do(func() {
			if resp == nil {
				e.fail(q, sa.ErrTimeout)
			} else {
				e.finish(q, sa.Reply{Message: resp}, OutcomeSubscription)
			}
		})
	})
	if resp != nil {
		e.finish(q, sa.Reply{Message: resp}, OutcomeSubscription)
	} else if !later {
		return false
	}
	e.fabric.Subscribed()
	return true
}

func (e *Engine) refuse(q *query, status mad.Status) {
	e.finish(q, sa.Reply{Message: q.req.AppendError(nil, status)}, OutcomeDenied)
}

// finish answers q, unless it has ended. The message must be q's own.
func (e *Engine) finish(q *query, r sa.Reply, outcome Outcome) {
	if q.ended() {
		return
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
	e.end(q, outcome)
	q.from.fail(err)
}

func (e *Engine) end(q *query, outcome Outcome) {
	e.pending.remove(q)
	q.timer.Stop()
	e.count.answered(q.from.client(), outcome)
}
