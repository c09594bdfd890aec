package proxy

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// maxWriteWait is how long a Set or Delete may wait for those before it. After that its
// client has given up, and may not want it any more.
const maxWriteWait = 5 * time.Second

// relay passes queries to the SA untouched, and the responses back.
type relay struct {
	e      *Engine
	sa     loop.SA
	writes map[writer][]*query
}

// writer is a client whose Sets and Deletes go to the SA one at a time, so that a retry
// cannot reorder them. An SA ignores a wrong SM_Key, which must not hold the others up.
type writer struct {
	lid   mad.LID
	qp    mad.QPN
	agent uint32 // the top of the TID tells programs on QP1 apart
	smKey uint64
}

func isWrite(req mad.Message) bool { return req.Method() == mad.Set || req.Method() == mad.Delete }

func (r *relay) start(q *query) {
	if !isWrite(q.req) {
		r.forward(q, func() {})
		return
	}
	from, _ := q.from.sender()
	w := writer{from.LID, from.QP, uint32(q.req.TID() >> 32), q.req.SMKey()}
	r.writes[w] = append(r.writes[w], q)
	if len(r.writes[w]) == 1 {
		r.forwardNextWrite(w)
	}
}

// forwardNextWrite sends the first of a client's writes that is still wanted.
func (r *relay) forwardNextWrite(w writer) {
	for ; len(r.writes[w]) > 0; r.writes[w] = r.writes[w][1:] {
		q := r.writes[w][0]
		if r.e.loop.Now()-q.arrived.At >= maxWriteWait {
			r.e.fail(q, sa.ErrTimeout)
			continue
		}
		r.invalidateFor(q.req)
		r.forward(q, func() {
			r.invalidateFor(q.req)
			r.writes[w] = r.writes[w][1:]
			r.forwardNextWrite(w)
		})
		return
	}
	delete(r.writes, w)
}

// invalidateFor is called before and after a client's Set or Delete reaches the SA.
func (r *relay) invalidateFor(write mad.Message) {
	if write.Attr() == mad.AttrServiceRecord {
		r.e.invalidate(store.Change{Kind: store.Services, Cause: store.CauseService})
	}
}

// forward starts the exchange with the SA, and calls ended before q is answered.
func (r *relay) forward(q *query, ended func()) {
	e, o := r.e, sa.Options{Lane: loop.LaneOf(q.from.client())}
	info := &e.fabric.View().Port
	if from, ok := q.from.sender(); ok && q.from.place(info) == local {
		o.Via = &port.Addr{SL: from.SL, PKeyIndex: from.PKeyIndex, PathBits: uint8(from.LID - info.LID)}
	}
	r.sa.AskAndDigest(new(loop.Call), q.req, o, func(reply sa.Reply, err error) func() {
		if err == nil {
			reply = readdress(reply, q.req)
		}
		return func() {
			ended()
			if err != nil { // no sign of an outage: an SA ignores what it dislikes
				e.fail(q, err)
				return
			}
			e.fabric.Heard(0, nil)
			e.finish(q, reply, OutcomeForwarded)
		}
	})
}
