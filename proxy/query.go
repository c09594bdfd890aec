package proxy

import (
	"bytes"
	"errors"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	maxPending      = 4096            // queries of one kind of client that wait for an answer
	maxPendingBytes = port.MaxMessage // in requests longer than a MAD
)

// query is a request that could not be answered at once.
type query struct {
	call     uint32 // see Event.Call
	req      mad.Message
	client   policy.Client
	from     port.Addr
	decision policy.Decision
	refusal  mad.Status    // if its headers have earned one
	heldOnly bool          // never ask the SA
	done     chan<- result // nil for a MAD, whose response goes to the port

	id      sentMAD
	arrived cache.Stamp
	plan    plan // once it has missed
	missed  bool
	// It waits for each of these once at most.
	waitedToWake, waitedForTable bool
}

type result struct {
	resp mad.Message
	err  error
}

// sentMAD recognizes a client's retransmission. The TID is not enough: some clients use
// one for all their queries.
type sentMAD struct {
	lid mad.LID
	qp  mad.QPN
	mad string
}

type pendingQueries struct {
	byClient [clients]int
	bytes    int
	mads     map[sentMAD]struct{}
}

func (p *pendingQueries) add(q *query, n int) {
	p.byClient[q.client] += n
	if len(q.req) > mad.Size {
		p.bytes += n * len(q.req)
	}
}

// admit takes q in, unless it is a copy of one that waits already, or one too many.
func (e *Engine) admit(q *query) {
	p := &e.pending
	if q.done == nil {
		q.id = sentMAD{q.from.LID, q.from.QP, string(q.req[:min(len(q.req), mad.Size)])}
		if _, again := p.mads[q.id]; again {
			e.count.drop(dropRetransmission)
			return
		}
		p.mads[q.id] = struct{}{}
	}
	p.add(q, 1)
	if p.byClient[q.client] > maxPending || len(q.req) > mad.Size && p.bytes > maxPendingBytes {
		e.fail(q, sa.ErrOverload)
		return
	}
	q.req, q.arrived = bytes.Clone(q.req), e.journal.Stamp(e.now())
	e.dispatch(q)
}

// dispatch takes q as far as it can go now. After any wait it starts here again, since
// what is held, and even its key, may have changed meanwhile.
func (e *Engine) dispatch(q *query) {
	if e.closed {
		e.fail(q, port.ErrClosed)
		return
	}
	if !e.usePort(e.now()) {
		e.whenPortRead(func() { e.dispatch(q) })
		return
	}
	// The SA judges partitions by the sender, and would take a stranger for this port.
	local := q.done != nil || e.info.Owns(q.from.LID)
	d := &q.decision
	switch {
	case !local && !e.cfg.Remote:
		e.release(q)
		e.count.drop(dropStranger)
		return
	case q.refusal != mad.StatusOK:
		e.count.drop(dropUnsupported)
		e.finish(q, q.req.AppendError(nil, q.refusal), OutcomeDenied)
		return
	case d.Action != policy.Deny && e.inform(q, local):
		return
	case d.Action == policy.Deny || !local && isWrite(q.req):
		e.finish(q, q.req.AppendError(nil, mad.StatusDenied), OutcomeDenied)
		return
	}
	if resp, outcome := e.lookup(nil, q.req, d, e.now()); resp != nil {
		e.finish(q, resp, outcome)
		return
	}
	switch {
	case q.heldOnly:
		e.fail(q, ErrNotHeld)
	case d.Action == policy.Forward || !q.plan.set(q.req, d, e.fabric.qos, e.info.LMC):
		e.relay(q, local)
	default:
		e.miss(q)
	}
}

func (e *Engine) release(q *query) {
	e.pending.add(q, -1)
	delete(e.pending.mads, q.id)
}

// finish answers q. A caller of Ask gets to keep resp.
func (e *Engine) finish(q *query, resp mad.Message, outcome Outcome) {
	e.finishWith(q, sa.Reply{Message: resp}, outcome)
}

// finishWith is finish for a response that may be cut.
func (e *Engine) finishWith(q *query, r sa.Reply, outcome Outcome) {
	e.release(q)
	e.count.answered(q.client, outcome)
	if q.done == nil {
		e.reply(r.Message, &q.from, outcome, q.decision.Rule)
		return
	}
	e.tapReply(q.call, q.client, &q.from, r.Message, outcome, q.decision.Rule)
	res := result{resp: r.Message}
	if r.Cut {
		res.err = sa.ErrCut
	}
	q.done <- res
}

// fail ends q without a response: a client of the port gets the SA's silence.
func (e *Engine) fail(q *query, err error) {
	e.release(q)
	outcome := OutcomeUnanswered
	if errors.Is(err, sa.ErrOverload) {
		outcome = OutcomeShed
		e.count.drop(dropOverload)
	}
	e.count.queries[q.client][outcome]++
	if q.missed {
		e.count.failedMisses++
	}
	if q.done != nil {
		q.done <- result{err: err}
	}
}
