package twin

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// What docs/coherence.md promises beside the TTLs.
const (
	portPoll = time.Second
	// settling is the longest that the engine tries one query, and so may take an SA for silent.
	settling = 8 * time.Second
)

// truth follows what the SA would answer each query, and what bears on how long an old
// answer may be served.
type truth struct {
	world *world

	mu      sync.Mutex
	answers map[string][]answer // by request
	events  []event
}

// answer is the SA's from one time to another.
type answer struct {
	from, until time.Duration
	resp        mad.Message
	port        mad.GID // the port's own GID, if the answer leads to one
}

const forever = 1000 * time.Hour

type eventKind int

const (
	toggled eventKind = iota // a port leaves or returns
	reported
	reportLost
	aliasDeleted // through the proxy
	ownPortChanged
	subscriptionsLost
	qosOn
	troubled
	changed // the fabric, in any way
	mastersUpset
	mastersRecovered
)

type event struct {
	kind        eventKind
	at          time.Duration
	port        mad.GID
	bound       time.Duration // of a change, under a master with full coverage
	any         bool          // the SA has some trouble from now on
	redirect    bool          // the SA redirects from now on
	unreachable bool          // the SA is silent, slow or failing from now on
}

func newTruth(w *world) *truth {
	t := &truth{world: w, answers: map[string][]answer{}}
	for _, q := range w.history.queries {
		t.answers[string(q.req)] = nil
	}
	t.observe()
	return t
}

func (t *truth) note(e event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e.at = t.world.now()
	t.events = append(t.events, e)
}

func (t *truth) observe() {
	t.mu.Lock()
	defer t.mu.Unlock()
	w, now := t.world, t.world.now()
	for req, past := range t.answers {
		resp := w.Answer(0, mad.Message(req))
		if len(past) > 0 && same(past[len(past)-1].resp, resp, false) {
			continue
		}
		if len(past) > 0 {
			past[len(past)-1].until = now
		}
		t.answers[req] = append(past, answer{now, forever, resp, leadsTo(w.Fabric, resp)})
	}
}

func leadsTo(f *sim.Fabric, resp mad.Message) mad.GID {
	if resp.Attr() == mad.AttrNodeRecord {
		n, _ := mad.ParseNodeRecord(resp.Data())
		return mad.NewGID(mad.DefaultPrefix, n.PortGUID)
	}
	p, err := mad.ParsePathRecord(resp.Data())
	if err != nil || resp.Status() != mad.StatusOK || p.DGID.GUID() > aliasGUID(aliasCount) {
		return p.DGID
	}
	for node := range f.Nodes() {
		if f.LID(node) == p.DLID {
			return f.GID(node)
		}
	}
	return p.DGID
}

func same(a, b mad.Message, anySL bool) bool {
	return a.Status() == b.Status() && a.Method() == b.Method() && a.Mask() == b.Mask() &&
		slices.EqualFunc(slices.Collect(a.Records()), slices.Collect(b.Records()), func(x, y []byte) bool {
			const slByte = 53
			if anySL && a.Attr() == mad.AttrPathRecord {
				return string(x[:slByte]) == string(y[:slByte]) && string(x[slByte+1:]) == string(y[slByte+1:])
			}
			return string(x) == string(y)
		})
}

// check returns an error unless r was the SA's answer recently enough.
func (t *truth) check(q query, r result) error {
	// With QoS newly on, one ServiceID's SL may serve another until the engine learns of it.
	anySL := t.world.history.sa.RandomSL || slices.ContainsFunc(t.events, func(e event) bool {
		return e.kind == qosOn && e.at <= q.at+r.took && q.at < e.at+t.lifetime(q, r)
	})
	err := fmt.Errorf("the SA never gave that answer: %x", r.resp.Data()[:min(len(r.resp.Data()), mad.PathRecordSize)])
	for _, a := range t.answers[string(q.req)] {
		if a.from > q.at+r.took || !same(a.resp, r.resp, anySL) {
			continue
		}
		oldest, why := t.oldest(q, r, a)
		if t.world.masters != nil {
			if bound, reason := t.boundUnderMaster(q, a); q.at-bound > oldest {
				oldest, why = q.at-bound, reason
			}
		}
		if a.until > oldest {
			return nil
		}
		err = fmt.Errorf("that answer ended at %v, but must be from after %v: %s", a.until, oldest, why)
	}
	return err
}

// lifetime is the TTL that applies.
func (t *truth) lifetime(q query, r result) time.Duration {
	c, ttl := settings.Cache, settings.Cache.TTL
	switch sa := t.world.history.sa; {
	case r.resp.Status() != mad.StatusOK || len(r.resp.Data()) == 0:
		return c.NegativeTTL
	case q.req.Mask() == 0x340c && !q.client.calls:
		return 0 // IPoIB
	case q.req.Mask() == clientTable, t.world.masters == nil && (sa.Trust != sim.TrustAll || sa.HideSubscriptions):
		ttl = c.UnsubscribedTTL
	}
	if !t.healthy(q.at-settling, q.at) {
		ttl += c.ServeStale
	}
	return ttl
}

// oldest returns the time after which a must have been true to be served for q.
func (t *truth) oldest(q query, r result, a answer) (oldest time.Duration, why string) {
	oldest, why = q.at-t.lifetime(q, r), "its TTL"
	if t.world.masters != nil && !t.sawBegin(a) {
		oldest = q.at - proxy.DefaultMasterTTL
	}
	asked, _ := mad.ParsePathRecord(q.req.Data())
	sweep, beat := t.world.history.fabric.Sweep, settings.Notices.Heartbeat*5/4
	for i, e := range t.events {
		about := e.port == a.port || q.req.Mask() == clientTable
		// The change, and how long after it old answers end.
		change, delay, reason := e.at, forever, ""
		switch {
		case e.kind == reported && about:
			delay, reason = 0, "a Report"
		case e.kind == aliasDeleted && q.req.Attr() == mad.AttrPathRecord && asked.DGID == e.port:
			delay, reason = 0, "a relayed Delete"
		case e.kind == ownPortChanged && !t.undone(i):
			delay, reason = sweep+portPoll, "a change of the local port"
		case e.kind == subscriptionsLost && t.world.history.sa == (sim.Faults{}) && t.healthy(e.at-settings.Cache.UnsubscribedTTL, e.at+beat+settling):
			delay, reason = beat+settling, "an SM that lost its subscriptions"
			if t.redirects(e.at, e.at+delay) { // it answers no heartbeat
				delay = settings.Cache.UnsubscribedTTL
			}
		case e.kind == toggled && about && !t.lost(e) && t.healthy(e.at, q.at):
			change, delay, reason = e.at+sweep, settings.Cache.UnsubscribedTTL, "a port's change without a subscription"
		}
		if change+delay < q.at && change > oldest {
			oldest, why = change, reason
		}
	}
	return oldest + time.Nanosecond, why // observe comes that much after a sweep
}

// healthy reports whether the SA was in reach throughout.
func (t *truth) healthy(from, to time.Duration) bool {
	return !t.during(from, to, func(e event) bool { return e.unreachable })
}

func (t *truth) redirects(from, to time.Duration) bool {
	return t.during(from, to, func(e event) bool { return e.redirect })
}

// during reports whether some trouble that lasted into a span of time is of a kind.
func (t *truth) during(from, to time.Duration, is func(event) bool) (found bool) {
	for _, e := range t.events {
		if e.kind == troubled && e.at <= to {
			found = is(e) || found && e.at > from
		}
	}
	return found
}

// lost reports whether a Report of a port's change was sent and lost.
func (t *truth) lost(change event) bool {
	return slices.ContainsFunc(t.events, func(e event) bool { return e.kind == reportLost && e.port == change.port && e.at >= change.at })
}

// undone reports whether the local port may have changed back before it was read.
func (t *truth) undone(i int) bool {
	at := t.events[i].at
	return slices.ContainsFunc(t.events, func(e event) bool {
		return e.kind == ownPortChanged && e.at != at && !slices.ContainsFunc(t.world.history.queries, func(q query) bool {
			return q.at > min(at, e.at)+2*portPoll && q.at < max(at, e.at)
		})
	})
}
