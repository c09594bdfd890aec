package proxy

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// maxWriteWait is how long a Set or Delete may wait for those before it. After that its
// client has given up, and may not want it any more.
const maxWriteWait = 5 * time.Second

// writer is a client whose Sets and Deletes go to the SA one at a time, so that a retry
// cannot reorder them. An SA ignores a wrong SM_Key, which must not hold the others up.
type writer struct {
	lid   mad.LID
	qp    mad.QPN
	agent uint32 // the top of the TID tells programs on QP1 apart
	smKey uint64
}

func writerOf(q *query) writer {
	return writer{q.from.LID, q.from.QP, uint32(q.req.TID() >> 32), q.req.SMKey()}
}

func isWrite(req mad.Message) bool { return req.Method() == mad.Set || req.Method() == mad.Delete }

// relay passes q to the SA untouched, and the response back.
func (e *Engine) relay(q *query, local bool) {
	if isWrite(q.req) {
		w := writerOf(q)
		if e.writes[w] = append(e.writes[w], q); len(e.writes[w]) == 1 {
			e.relayWrites(w)
		}
	} else if err := e.forward(q, local, func() {}); err != nil {
		e.fail(q, err)
	}
}

// relayWrites sends the first of a client's writes that is still wanted.
func (e *Engine) relayWrites(w writer) {
	for ; len(e.writes[w]) > 0; e.writes[w] = e.writes[w][1:] {
		q, err := e.writes[w][0], sa.ErrTimeout
		if e.now()-q.arrived.At < maxWriteWait {
			e.noteWrite(q.req)
			err = e.forward(q, true, func() {
				e.noteWrite(q.req)
				e.writes[w] = e.writes[w][1:]
				e.relayWrites(w)
			})
		}
		if err == nil {
			return
		}
		e.fail(q, err)
	}
	delete(e.writes, w)
}

// forward starts the exchange with the SA. Unless it fails, it calls ended before q is answered.
func (e *Engine) forward(q *query, local bool, ended func()) error {
	o := sa.Options{Alone: true, Lane: sa.Lane(q.client)}
	if local && q.done == nil {
		o.Via = &port.Addr{SL: q.from.SL, PKeyIndex: q.from.PKeyIndex, PathBits: uint8(q.from.LID - e.info.LID)}
	}
	_, err := e.sa.Start(q.req, o, func(r sa.Reply, err error) {
		if err == nil {
			r = readdress(r, q.req) // a table may be large, so outside the lock
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		ended()
		if err != nil { // no sign of an outage: an SA ignores what it dislikes
			e.fail(q, err)
			return
		}
		e.heard(0, nil)
		e.finishWith(q, r, OutcomeForwarded)
	})
	return err
}

// inform hands a client's Set(InformInfo) to the subscription manager, and reports
// whether that took it. Relayed, it would subscribe the proxy's address, not the client's.
func (e *Engine) inform(q *query, local bool) bool {
	if q.done != nil || q.req.Attr() != mad.AttrInformInfo || q.req.Method() != mad.Set {
		return false
	}
	resp, later := e.subs.Inform(q.req, q.from, local, func(resp mad.Message) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if resp == nil {
			e.fail(q, sa.ErrTimeout)
		} else {
			e.finish(q, resp, OutcomeSubscription)
		}
	})
	if resp != nil {
		e.finish(q, resp, OutcomeSubscription)
	} else if !later {
		return false
	}
	e.startHeartbeat()
	return true
}
