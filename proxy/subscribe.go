package proxy

import (
	"context"
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

func isSubscription(req mad.Message) bool {
	return req.Attr() == mad.AttrInformInfo && req.Method() == mad.Set
}

// inform hands a client's Set(InformInfo) to the subscription manager, and reports whether
// it is dealt with. Relayed, it subscribes the port's QP1, whoever the client is.
func (r *router) inform(q *query, where place) bool {
	e := r.e
	from, ok := q.from.sender()
	switch {
	case !ok && e.cfg.Notices.Reports: // the Reports would come to the engine, even after Close
		r.refuse(q, mad.StatusDenied)
		return true
	case !ok:
		return false
	case !q.claimed && !e.reports.agent.held() && (where != local || from.QP != port.GSIQP):
		r.claimReportsFor(q)
		return true
	}
	resp, later := e.subs.Inform(q.req, from, where == local, func(resp mad.Message) {
		e.loop.Do(func() {
			if resp == nil {
				r.fail(q, sa.ErrTimeout)
			} else {
				r.finish(q, sa.Reply{Message: resp}, OutcomeSubscription)
			}
		})
	})
	if resp != nil {
		r.finish(q, sa.Reply{Message: resp}, OutcomeSubscription)
	} else if !later {
		return false
	}
	e.fabric.ClientSubscribed()
	return true
}

// claimReportsFor tries for the Report method, which a master has made needless until now,
// and dispatches q again.
func (r *router) claimReportsFor(q *query) {
	e := r.e
	q.claimed = true
	e.tasks.Go(func() {
		done := e.reports.expect()
		defer done()
		e.loop.Do(func() { r.dispatch(q) })
	})
}

// Watch returns the fabric's generic notices, without the security traps. The channel is
// closed when ctx ends, when the engine closes, and if the reader falls 256 notices behind.
func (e *Engine) Watch(ctx context.Context) (<-chan mad.Notice, error) {
	if _, err := e.awaitPort(ctx); err != nil {
		return nil, err
	}
	done := e.reports.expect()
	notices, ready, stop, err := e.subs.Watch()
	done()
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", e.name, err)
	}
	e.loop.Do(e.fabric.ClientSubscribed)
	context.AfterFunc(ctx, stop)
	select {
	case status := <-ready:
		if status != mad.StatusOK {
			stop()
			return nil, fmt.Errorf("watch %s: the SA refuses the subscription: %v", e.name, status)
		}
	case <-ctx.Done():
	case <-e.ctx.Done():
		stop()
	}
	return notices, nil
}
