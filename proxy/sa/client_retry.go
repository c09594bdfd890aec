package sa

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// maxTransfer is how long a table's segments may keep arriving.
const maxTransfer = time.Minute

// try is one sending of a call. Each has its own TID, and all stay valid until the
// call ends: an SA that is merely slow answers the first after we sent the third.
type try struct {
	call *call
	to   mad.LID // 0 once the SA has moved
	sent time.Time
}

// lifetime is the longest that the tries left can take.
func (k *call) lifetime() time.Duration { return k.o.Timeout * time.Duration(2+3*k.retries) }

func (c *Client) send(k *call) {
	to := c.sa
	if via := k.o.Via; via != nil {
		to.SL, to.PKeyIndex, to.PathBits = via.SL, via.PKeyIndex, via.PathBits
	}
	wait := k.o.Timeout
	if len(k.tids) > 0 {
		wait = jitter(2 * wait)
	}
	patience := wait + k.lifetime() + k.o.Linger
	if k.req.Method().Response().IsTable() {
		patience += maxTransfer
	}
	c.nextTID++
	k.req.SetTID(mad.TID(c.nextTID))
	k.tids = append(k.tids, c.nextTID)
	c.tries[c.nextTID] = try{call: k, to: to.LID, sent: time.Now()}
	// A try that cannot be sent counts as lost: the link may be back for the next.
	c.stopWithholding(k)
	if k.sendErr = ErrNoSA; to.LID != 0 {
		c.stats.Sent++
		k.sendErr = c.agent.Send(k.req, to, patience)
	}
	c.arm(k, wait)
}

// jitter returns d, give or take a quarter.
func jitter(d time.Duration) time.Duration { return d - d/4 + rand.N(d/2+1) }

func (c *Client) arm(k *call, d time.Duration) {
	k.wake = time.Now().Add(d)
	if k.timer == nil {
		k.timer = time.AfterFunc(d, func() { c.expire(k) })
	} else {
		k.timer.Reset(d)
	}
}

func (c *Client) forget(k *call) {
	for _, tid := range k.tids {
		delete(c.tries, tid)
	}
	k.tids = nil
}

// flying returns the calls in the window, oldest first.
func (c *Client) flying() []*call {
	var calls []*call
	for tid, t := range c.tries {
		if t.call.tids[0] == tid {
			calls = append(calls, t.call)
		}
	}
	slices.SortFunc(calls, func(a, b *call) int { return int(int32(a.tids[0] - b.tids[0])) })
	return calls
}

func (c *Client) lastSegment(k *call) (last time.Time) {
	for _, tid := range k.tids {
		if t := c.agent.LastSegment(mad.TID(tid)); t.After(last) {
			last = t
		}
	}
	return last
}

func (c *Client) expire(k *call) {
	_ = c.locate() // on failure the last known address is the best there is
	c.mu.Lock()
	var waiters []*Query
	var reply Reply
	err := ErrTimeout
	switch last := c.lastSegment(k); {
	case k.done || time.Now().Before(k.wake): // overtaken while we waited for the lock
	case k.queued != nil && c.cfg.Window == 0:
		c.launchUpTo(k)
	case k.queued != nil:
		c.stats.Shed++
		waiters, err = c.finish(k), ErrOverload
	case k.refusal != nil:
		waiters, reply, err = c.finish(k), Reply{Message: k.refusal}, nil
	case !last.IsZero() && time.Since(last) < 2*k.o.Timeout:
		c.arm(k, k.o.Timeout)
	case k.retries > 0:
		k.retries--
		c.stats.Retries++
		c.send(k)
	case k.busy != nil:
		waiters, reply, err = c.finish(k), Reply{Message: k.busy}, nil
	case k.o.Linger > 0 && !k.late && k.sendErr == nil:
		k.late = true
		c.leaveWindow(k)
		c.arm(k, k.o.Linger)
	default:
		c.stats.Timeouts++
		waiters = c.finish(k)
		if k.sendErr != nil {
			err = fmt.Errorf("%w: %w", ErrTimeout, k.sendErr)
		}
	}
	c.mu.Unlock()
	deliver(waiters, reply, err)
}

func (c *Client) receive(p port.Packet) {
	c.mu.Lock()
	waiters := c.accept(p)
	c.mu.Unlock()
	deliver(waiters, Reply{Message: p.Message, Cut: p.Cut}, nil)
}

func (c *Client) accept(p port.Packet) []*Query {
	m := p.Message
	if m.Check() != nil {
		c.stats.Rejected++
		return nil
	}
	t, ok := c.tries[uint32(m.TID())]
	if !ok {
		return nil // late: another try was answered, or the call gave up
	}
	// The kernel does not check where a response came from.
	k := t.call
	if p.From.LID != t.to || !answers(m, k.req) {
		c.stats.Rejected++
		return nil
	}
	c.stats.observe(m, time.Since(t.sent))
	defer c.noteAnswer(t)
	if m.Status()&mad.StatusBusy != 0 {
		c.stats.Busy++
		if k.retries > 0 {
			k.busy = bytes.Clone(m)
			c.arm(k, jitter(k.o.Timeout/4*time.Duration(len(k.tids))))
			return nil
		}
	}
	// A host whose SM has ended refuses at once, before the port has been read again. A client
	// of the port would have asked the new SM, so SetSA gets the time that the query has left.
	if left := k.o.delayLeft(); m.Status() == mad.StatusUnsupportedAttr && !k.o.Arrived.IsZero() && left > 0 {
		k.refusal = bytes.Clone(m)
		c.arm(k, left)
		return nil
	}
	return c.finish(k)
}

// answers reports whether m is the kind of response that req asks for.
func answers(m, req mad.Message) bool {
	// A redirect carries a ClassPortInfo, and a refusal whatever the SA pleases.
	if m.Method().IsResponse() && m.Status() != mad.StatusOK {
		return true
	}
	if m.Method() != req.Method().Response() {
		return false
	}
	// These two methods are asked with one attribute and answered with another.
	return m.Attr() == req.Attr() || req.Method() == mad.GetMulti || req.Method() == mad.GetTraceTable
}
