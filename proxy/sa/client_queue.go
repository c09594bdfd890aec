package sa

import (
	"bytes"
	"cmp"
	"container/list"
	"errors"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// call is one transaction with the SA, for one or more equal queries.
type call struct {
	req     mad.Message
	o       Options // with the configuration's values filled in
	key     string  // in Client.shared, if there
	waiters []*Query
	queued  *list.Element
	place   *list.Element // in the window
	placed  time.Time
	done    bool
	late    bool // it only lingers, and has left the window

	timer   *time.Timer
	wake    time.Time // when the timer is meant to fire
	retries int       // left
	tids    []uint32  // of the tries whose answer would still do
	busy    mad.Message
	refusal mad.Message // held back in case the SM has moved
	sendErr error

	// While Repeat waits:
	repeat   *time.Timer
	repeatAt time.Time
	wanted   time.Time     // the latest time that it was given
	withheld *list.Element // in repeats.withheld
}

type lane struct {
	queue  list.List
	places int // in the window
}

// Query is a query under way.
type Query struct {
	client *Client
	call   *call
	done   func(Reply, error)
}

// Start is DoWith without the waiting. Unless it fails or the query is cancelled, done
// is called once, later, from another goroutine; it must not block.
func (c *Client) Start(req mad.Message, o Options, done func(Reply, error)) (*Query, error) {
	if err := req.Check(); err != nil {
		return nil, err
	}
	if req.Method().IsResponse() || o.Lane >= Lanes {
		return nil, errors.New("SA client: a query needs a request method, and a lane below Lanes")
	}
	k := &call{req: bytes.Clone(req), o: o}
	if o.Timeout <= 0 {
		k.o.Timeout = c.cfg.Timeout
	}
	if o.Retries == 0 {
		k.o.Retries = c.cfg.Retries
	}
	k.retries = max(0, k.o.Retries)
	// Only reads may be shared, and only by callers who would wait as long.
	if m := req.Method(); (m == mad.Get || m == mad.GetTable) && o == (Options{Lane: o.Lane}) {
		k.req.SetTID(0)
		k.key = string(k.req)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return nil, port.ErrClosed
	case c.sa.LID == 0:
		return nil, ErrNoSA
	}
	if twin := c.shared[k.key]; twin != nil && len(twin.waiters) < c.cfg.Queue {
		k = twin
		c.stats.Coalesced++
	} else if twin != nil || !c.admit(k) {
		c.stats.Shed++
		return nil, ErrOverload
	}
	q := &Query{client: c, call: k, done: done}
	k.waiters = append(k.waiters, q)
	return q, nil
}

// admit sends k, or queues it: under a fixed window, for as long as it would have been tried.
func (c *Client) admit(k *call) bool {
	c.vacateOverdue()
	l := &c.lanes[k.o.Lane]
	switch {
	case l.queue.Len() == 0 && c.hasRoom(l):
		c.launch(k)
	case l.queue.Len() < c.cfg.Queue:
		k.queued = l.queue.PushBack(k)
		if c.cfg.Window > 0 {
			c.arm(k, k.lifetime())
		} else if left := k.o.delayLeft(); left > 0 {
			c.arm(k, left)
		} else {
			c.launchUpTo(k)
		}
	default:
		return false
	}
	c.stats.Queries++
	if k.key != "" {
		c.shared[k.key] = k
	}
	return true
}

// delayLeft returns how much longer a query may be held up.
func (o *Options) delayLeft() time.Duration {
	if o.Arrived.IsZero() {
		return maxDelay
	}
	return maxDelay - time.Since(o.Arrived)
}

func (c *Client) hasRoom(l *lane) bool {
	window := cmp.Or(c.cfg.Window, automaticWindow)
	return c.window.Len() < window && l.places < window-window/4
}

// launchUpTo sends a queued call whatever the window, after those ahead of it in its lane.
func (c *Client) launchUpTo(k *call) {
	for k.queued != nil {
		c.launchFirst(&c.lanes[k.o.Lane])
	}
}

func (c *Client) launchFirst(l *lane) {
	first := l.queue.Remove(l.queue.Front()).(*call)
	first.queued = nil
	c.launch(first)
}

func (c *Client) launch(k *call) {
	c.inFlight++
	c.lanes[k.o.Lane].places++
	k.place, k.placed = c.window.PushBack(k), time.Now()
	c.send(k)
}

// finish ends k, and returns whom to tell.
func (c *Client) finish(k *call) []*Query {
	if k.done {
		return nil
	}
	k.done = true
	k.timer.Stop()
	if k.repeat != nil {
		k.repeat.Stop()
	}
	c.stopWithholding(k)
	c.forget(k)
	delete(c.shared, k.key)
	if k.queued != nil {
		c.lanes[k.o.Lane].queue.Remove(k.queued)
	} else if !k.late {
		c.leaveWindow(k)
	}
	return k.waiters
}

func (c *Client) leaveWindow(k *call) {
	c.inFlight--
	if k.place != nil {
		c.vacate(k)
	}
}

// vacateOverdue keeps the calls that may be lost from filling an automatic window.
func (c *Client) vacateOverdue() {
	for c.cfg.Window == 0 && c.window.Len() > 0 {
		oldest := c.window.Front().Value.(*call)
		if time.Since(oldest.placed) < maxDelay {
			return
		}
		c.vacate(oldest)
	}
}

// vacate gives k's place in the window to the next lane in turn.
func (c *Client) vacate(k *call) {
	c.window.Remove(k.place)
	k.place = nil
	c.lanes[k.o.Lane].places--
	for n := 0; n < Lanes && !c.closed; n++ {
		c.turn = (c.turn + 1) % Lanes
		if l := &c.lanes[c.turn]; l.queue.Len() > 0 && c.hasRoom(l) {
			c.launchFirst(l)
			break
		}
	}
}

func deliver(waiters []*Query, r Reply, err error) {
	for _, q := range waiters {
		q.done(r, err)
	}
}

// Cancel gives the query up. Its done function may still be called if the answer has
// just arrived.
func (q *Query) Cancel() {
	c, k := q.client, q.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.done {
		return
	}
	k.waiters = slices.DeleteFunc(k.waiters, func(w *Query) bool { return w == q })
	if len(k.waiters) == 0 {
		c.finish(k)
	}
}

// LastSegment returns when the table that answers the query last grew. It is zero before
// the first segment, and where the kernel reassembles.
func (q *Query) LastSegment() time.Time {
	q.client.mu.Lock()
	defer q.client.mu.Unlock()
	return q.client.lastSegment(q.call)
}
