package proxy

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// maxHold is the longest that a query waits, all waits together, before the SA gets it.
	// The SA client keeps to the same time.
	maxHold = 250 * time.Millisecond
	// portDoubt is how long a query waits before the port is read again.
	portDoubt = 200 * time.Millisecond
	// stalePatience is when an expired path is served instead of the SA's answer. Clients
	// give up after a second.
	stalePatience = 300 * time.Millisecond

	// How long the answer to a client of the port is awaited, as its own timeout is unknown.
	// OpenSM works on a request for as long as 10 s after it came.
	answerWait = 20 * time.Second
	tableWait  = time.Minute
)

// hold makes q wait until the function that it passes to wait is called, or until its time
// is used up, and then dispatches it again. It reports false if there is no time left.
func (r *router) hold(q *query, wait func(resume func())) bool {
	left := q.arrived + maxHold - r.e.loop.Now()
	if left <= 0 {
		return false
	}
	resumed := false
	resume := func() {
		if !resumed {
			resumed = true
			q.timer.Stop()
			r.dispatch(q)
		}
	}
	r.e.loop.After(&q.timer, left, resume)
	wait(resume)
	return true
}

// watchForNewSM has the port read once a query that came after the last reading has waited
// for a while. A direct client would have seen at once that the SM has moved.
func (r *router) watchForNewSM() {
	e := r.e
	arrived, ok := r.pending.earliestSince(e.fabric.Port.LastRead())
	switch wait := arrived + portDoubt - e.loop.Now(); {
	case !ok:
	case wait > 0:
		e.loop.After(&r.portDoubt, wait, r.watchForNewSM)
	default:
		e.fabric.Port.ReadSoon()
		e.loop.After(&r.portDoubt, portDoubt/4, r.watchForNewSM)
	}
}

// options returns how to ask the SA on q's behalf. A client that has retries of its own, or
// a fallback, gets one try for each of its own and a long wait, as if there were no proxy.
// More would add to the load of a slow SA, and could reorder its writes.
func (e *Engine) options(q *query) sa.Options {
	o := sa.Options{Lane: loop.LaneOf(q.from.client()), Arrived: e.loop.Wall(q.arrived)}
	patience, retries := q.from.patience()
	switch large := isLargeTable(q.req); {
	case large && retries: // a second try costs the SA all of it again
		o.Timeout, o.Retries = e.fabric.Budget.TableTimeout(), 1
		return o
	case large:
		patience = tableWait
	}
	if !retries {
		o.Timeout, o.Retries = e.cfg.allTries(), -1
	}
	o.Linger = max(0, min(patience, tableWait)-e.cfg.allTries())
	return o
}

// backgroundOptions is for a query that no client waits for. If it is lost, another will come.
func (c *Config) backgroundOptions() sa.Options {
	return sa.Options{Lane: loop.LaneRefresh, Timeout: c.allTries(), Retries: -1}
}

// allTries returns about how long the configured tries of one query take.
func (c *Config) allTries() time.Duration {
	return c.SA.Timeout * time.Duration(1+2*c.SA.Retries)
}

// isLargeTable reports whether req asks for a record of each port, or more.
func isLargeTable(req mad.Message) bool {
	var key cache.Key
	isPaths := req.Attr() == mad.AttrPathRecord && key.Set(req) == ""
	return req.Method() == mad.GetTable && (req.Mask() == 0 || isPaths && !key.HasEnds())
}
