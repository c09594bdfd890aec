package proxy

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

func isWrite(req mad.Message) bool { return req.Method() == mad.Set || req.Method() == mad.Delete }

// relay passes q to the SA untouched, and the response back.
func (r *router) relay(q *query) {
	e := r.e
	if q.rehearsal { // the client's own query has been relayed
		r.end(q, OutcomeForwarded)
		return
	}
	o, info := e.options(q), &e.fabric.View().Port
	if from, ok := q.from.sender(); ok && q.from.place(info) != stranger {
		o.Via = &port.Addr{SL: from.SL, PKeyIndex: from.PKeyIndex, PathBits: uint8(from.LID - info.LID)}
	}
	e.invalidateFor(q.req)
	q.call = new(loop.Call)
	e.upstream.AskAndDigest(q.call, q.req, o, func(reply sa.Reply, err error) func() {
		if err == nil {
			reply = readdress(reply, q.req)
		}
		return func() {
			e.invalidateFor(q.req)
			if err != nil { // no sign of an outage: an SA ignores what it dislikes
				r.fail(q, err)
				return
			}
			e.fabric.Heard(e.loop.Now(), nil) // nor does the time that it took say anything of a path's
			r.finish(q, reply, OutcomeForwarded)
		}
	})
}

// invalidateFor drops what a request changes. It is called before and after the SA gets that.
func (e *Engine) invalidateFor(req mad.Message) {
	switch {
	case !isWrite(req):
	case req.Attr() == mad.AttrServiceRecord:
		e.invalidate(store.Change{Kind: store.Services, Cause: store.CauseService})
	case req.Attr() == mad.AttrGUIDInfoRecord: // the alias may come from any port, or go to any
		e.invalidate(store.Change{Cause: store.CauseAlias})
	}
}
