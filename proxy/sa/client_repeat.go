package sa

import (
	"container/list"
	"time"
)

const (
	// maxTries bounds the tries of one call that Repeat adds to.
	maxTries = 64
	// A repeat is quick if it is wanted within quickRepeat of the last try. Most clients wait
	// for a second, and that try may have gone maxDelay late.
	quickRepeat = 700 * time.Millisecond
	// maxWithheld is how long a quick repeat stays wanted.
	maxWithheld = time.Second
	// reordering is how far apart two tries may be sent for an SA's threads to swap their answers.
	reordering = 10 * time.Millisecond
	// portLag is how long after an SM has moved SetSA may learn of it.
	portLag = 1500 * time.Millisecond
)

// repeats paces the tries that Repeat adds. Linux asks again every tenth of a second, for
// hundreds of ports at once, which is of no use to an SA that is slow or away. So quick
// repeats are withheld, except for one at a time that finds out when the SA answers again.
type repeats struct {
	answered  time.Time // when the latest try that the SA has answered was sent
	nextProbe time.Time // when the next quick repeat may go
	withheld  list.List // calls
}

// Repeat tells that the query is wanted anew since the given time, by a client that asked
// again or by another. The tries before then may be lost, so unless an answer comes within
// a quarter of a second of that time, one more is sent. If the last had only just gone
// and the SA answers nothing, that waits for a sign of life. All tries stay valid.
func (q *Query) Repeat(since time.Time) {
	c, k := q.client, q.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.done || len(k.tids) == 0 || !c.lastTry(k).sent.Before(since) {
		return
	}
	c.repeatBy(k, since.Add(maxDelay))
	if since.After(k.wanted) {
		k.wanted = since
	}
}

func (c *Client) lastTry(k *call) try { return c.tries[k.tids[len(k.tids)-1]] }

// repeatBy has k looked at again at the given time, unless it will be sooner.
func (c *Client) repeatBy(k *call, due time.Time) {
	if k.repeat == nil {
		k.repeat = time.AfterFunc(time.Until(due), func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			k.repeat = nil
			c.repeat(k)
		})
		k.repeatAt = due
	} else if due.Before(k.repeatAt) {
		k.repeat.Reset(time.Until(due))
		k.repeatAt = due
	}
}

func (c *Client) repeat(k *call) {
	c.stopWithholding(k)
	full := k.late && c.cfg.Window > 0 && !c.hasRoom(&c.lanes[k.o.Lane])
	if k.done || full || len(k.tids) >= maxTries || !c.lastTry(k).sent.Before(k.wanted) {
		return
	}
	r, now := &c.repeats, time.Now()
	if k.wanted.Sub(c.lastTry(k).sent) < quickRepeat && !c.isOvertaken(k) {
		if now.Sub(k.wanted) > maxWithheld {
			return
		}
		if now.Before(r.nextProbe) {
			k.withheld = r.withheld.PushBack(k)
			c.repeatBy(k, r.nextProbe)
			return
		}
		r.nextProbe = now.Add(maxDelay)
	}
	c.stats.Retries++
	if k.late {
		k.late = false
		c.launch(k)
	} else {
		c.send(k)
	}
}

// isOvertaken reports whether the SA has answered a try that was sent after k's last.
func (c *Client) isOvertaken(k *call) bool {
	return c.repeats.answered.Sub(c.lastTry(k).sent) > reordering
}

// noteAnswer sends the repeats that an answer shows to be needed.
func (c *Client) noteAnswer(t try) {
	r := &c.repeats
	if t.sent.After(r.answered) {
		r.answered = t.sent
	}
	// Those behind one that is not overtaken are left to their timers.
	for r.withheld.Len() > 0 && c.isOvertaken(r.withheld.Front().Value.(*call)) {
		c.repeat(r.withheld.Front().Value.(*call))
	}
}

func (c *Client) stopWithholding(k *call) {
	if k.withheld != nil {
		c.repeats.withheld.Remove(k.withheld)
		k.withheld = nil
	}
}

// isLeftOver reports whether k is for a client that makes its own tries, and has made none that
// would have reached a new SM. Sending all those again would bury that SM under an outage's queries.
func (c *Client) isLeftOver(k *call) bool {
	return k.o.Linger > 0 && k.retries == 0 && time.Since(c.lastTry(k).sent) > portLag && time.Since(k.wanted) > portLag
}

// void keeps k for a Repeat, but takes no answer to its tries so far.
func (c *Client) void(k *call) {
	for _, tid := range k.tids {
		t := c.tries[tid]
		t.to = 0
		c.tries[tid] = t
	}
}
