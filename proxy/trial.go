package proxy

import (
	"bytes"
	"errors"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// trial is a client's query in shadow mode, which goes two ways. The query itself is relayed,
// whatever the rules say. Its rehearsal goes the usual way through rules, store and tables,
// and is answered to the trial alone. Once both have ended, their answers are compared.
//
// The client's answer reaches the store only where the rehearsal would have asked the SA the
// same. So it renews nothing that hits, and the store grows stale as it really would.
type trial struct {
	e        *Engine
	shadow   *shadow
	client   policy.Client
	req      mad.Message
	decision policy.Decision // the rules'
	sent     cache.Stamp
	overdue  loop.Timer
	isPath   bool // between two ports, which a healthy SA always answers

	// Of the relayed query:
	relayEnded bool
	fresh      sa.Reply
	err        error
	borrower   func() // lands the rehearsal's flight, if that takes the same answer

	// Of the rehearsal, once it has an answer:
	ours   mad.Message
	source Entry
}

// split begins the trial of q, which has been admitted.
func (r *router) split(q *query) {
	e, from := r.e, q.from
	t := &trial{e: e, shadow: e.shadow, client: from.client(), req: q.req, decision: q.decision, sent: e.store.Stamp(e.loop.Now())}
	var key cache.Key
	t.isPath = key.Set(q.req) == "" && key.HasEnds()
	t.shadow.status.Queries++
	q.trial, q.from, q.decision = t, relayedClient{from, t}, policy.Decision{Action: policy.Forward}

	if q.impatient && e.fabric.Stalling() {
		r.fail(q, errStalling)
	} else {
		if t.isPath {
			e.loop.After(&t.overdue, fabric.SlowAnswer, func() { e.fabric.Overdue(t.sent.At) })
		}
		r.dispatch(q)
	}

	switch isRead := t.req.Method() == mad.Get || t.req.Method() == mad.GetTable; {
	case t.decision.Action == policy.Deny:
		t.shadow.status.WouldDeny++
		t.shadow.count.answered(t.client, OutcomeDenied, t.decision.Rule)
	case isRead:
		r.admit(&query{from: rehearsal{from, t}, req: t.req, decision: t.decision, impatient: q.impatient, trial: t, rehearsal: true})
	default:
		t.shadow.count.answered(t.client, OutcomeForwarded, t.decision.Rule)
	}
}

// relayedClient is the origin of a trial's relayed query. The client gets its answer first.
type relayedClient struct {
	origin
	t *trial
}

func (c relayedClient) reply(r sa.Reply, outcome Outcome, rule string) {
	fresh := sa.Reply{Message: bytes.Clone(r.Message), Cut: r.Cut} // a caller gets to keep the other
	c.origin.reply(r, outcome, rule)
	if outcome == OutcomeForwarded {
		c.t.relayed(fresh, nil)
	}
}

func (c relayedClient) fail(err error) {
	c.origin.fail(err)
	c.t.relayed(sa.Reply{}, err)
}

// rehearsal is the origin of a trial's rehearsal. It is as patient as the client.
type rehearsal struct {
	origin
	t *trial
}

func (rehearsal) sender() (port.Addr, bool) { return port.Addr{}, false }

func (r rehearsal) reply(reply sa.Reply, outcome Outcome, _ string) {
	if t := r.t; !reply.Cut {
		t.ours, t.source = reply.Message, t.provenance(outcome)
		t.conclude()
	}
}

func (rehearsal) fail(error) {}

func (t *trial) relayed(r sa.Reply, err error) {
	t.relayEnded, t.fresh, t.err = true, r, err
	t.overdue.Stop()
	if err == nil || errors.Is(err, sa.ErrTimeout) && !errors.Is(err, errStalling) {
		t.shadow.clients.Add(fabric.LoadOf(r.Message))
	}
	if err == nil && t.isPath {
		t.e.fabric.Heard(t.sent.At, nil)
	}
	t.conclude()
	if t.borrower != nil {
		t.e.loop.Soon(t.borrower)
	}
}

// canLend reports whether the client's answer is as good as the SA's to the rehearsal's own
// question. Else that is asked too, as it may be what makes the cache's answer differ.
func (t *trial) canLend(question *store.Question) bool {
	var asked, wanted cache.Key
	asked.Set(t.req)
	wanted.Set(question.Request())
	if p, _ := mad.ParsePathRecord(t.req.Data()); !asked.IsNode() && asked.Class() != (cache.Class{ServiceID: p.ServiceID, QoSClass: p.QoSClass}) {
		return false // the SA may echo what the mask leaves out
	}
	if class := asked.Class(); class.QoSClass == 0 && t.shadow.dropsQoSClass && t.e.fabric.View().QoS == store.QoSOff {
		class.QoSClass = wanted.Class().QoSClass // which is only there to show an echo
		asked.SetClass(class)
	}
	return asked == wanted && t.err == nil && !t.sent.Before(t.e.store.Stamp(t.e.loop.Now()))
}

// lend has handle called with the client's answer, as one to the question, in a later step.
func (t *trial) lend(question store.Question, handle func(sa.Reply, error)) {
	t.borrower = func() {
		r := t.fresh
		if t.err == nil && r.Message.Status() != mad.StatusOK && bytes.HasPrefix(r.Message.Data(), t.req.Data()[:t.req.Attr().Size()]) {
			r.Message = bytes.Clone(r.Message)
			copy(r.Message.Data(), question.Request().Data()) // an error echoes its own request
		}
		handle(r, t.err)
	}
	if t.relayEnded {
		t.e.loop.Soon(t.borrower)
	}
}

// conclude counts the trial, once it has both answers.
func (t *trial) conclude() {
	if t.ours == nil || t.fresh.Message == nil {
		return
	}
	s, borrowed := t.shadow, t.borrower != nil && t.source.Source == fromSA
	if t.borrower == nil {
		s.spared.Add(fabric.LoadOf(t.fresh.Message))
	}
	if t.fresh.Cut {
		return
	}
	c := t.e.store.Contrast(t.req, &t.decision, t.ours, t.fresh.Message)
	if c.Compared && !borrowed {
		s.status.Compared++
	}
	if c.Rewritten {
		s.status.WouldRewrite++
	}
	if len(c.Fields) > 0 {
		s.differs(ShadowDifference{Time: time.Now(), Client: t.client, Entry: t.entry(), Differences: differencesOf(c.Fields)})
	}
}

// fromSA is the source of an answer that was never held.
const fromSA = "sa"

// provenance tells where the rehearsal's answer has just come from.
func (t *trial) provenance(outcome Outcome) Entry {
	p, held := t.e.store.Provenance(t.req, &t.decision, outcome == OutcomeReplica)
	if outcome == OutcomeMiss || !held {
		return Entry{Source: fromSA, Client: t.client}
	}
	source := "lru"
	if p.FromTable {
		source = "replica"
	}
	return Entry{Source: source, Age: (t.e.loop.Now() - p.Fetched).Seconds(), TTL: p.Lifetime.Seconds(), Hits: p.Hits, Client: p.Client}
}

// entry describes the rehearsal's answer.
func (t *trial) entry() Entry {
	out := t.source
	out.Attr, out.Method, out.Mask = t.req.Attr(), t.req.Method(), t.req.Mask()
	out.Status, out.Records = t.ours.Status(), int(fabric.LoadOf(t.ours).Records)
	if key := new(cache.Key); key.Set(t.req) == "" {
		out.Query = new(key.Path())
		if answer, _ := cache.NewAnswer(key, t.ours); !answer.Negative() {
			out.Path = new(answer.Path(0))
		}
	}
	return out
}
