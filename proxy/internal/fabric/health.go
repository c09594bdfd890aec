package fabric

import (
	"errors"
	"time"

	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// SlowAnswer is how long the SA may take before a kernel had better ask it itself.
	SlowAnswer = 1200 * time.Millisecond
	// silenceLife is how long a query that went unanswered shows that the outage goes on.
	silenceLife = 5 * time.Second
)

// health tells an outage of the SA from a lost packet, and from a query that it ignores.
type health struct {
	silent     bool
	slow       bool // the SA took over SlowAnswer for its last answer, or is taking as long for the next
	lastHeard  loop.Time
	lastMissed loop.Time
	pathGiven  loop.Time // when the SA last gave a held path again
}

// gavePath notes that the SA has given a held path again, and so is at work.
func (h *health) gavePath(now loop.Time) { h.pathGiven = now }

// stalling reports whether the SA is silent, or has just been slow.
func (h *health) stalling(now loop.Time) bool {
	return h.silent || h.slow && now-max(h.lastHeard, h.lastMissed) < silenceLife
}

// answered notes a response to a query sent at the given time, and reports whether it ends an outage.
func (h *health) answered(sent, now loop.Time) (recovered bool) {
	recovered = h.silent
	h.silent, h.slow, h.lastHeard = false, now-sent >= SlowAnswer, now
	return recovered
}

// missed notes that a query sent at the given time is still unanswered, and reports whether
// no other was answered meanwhile.
func (h *health) missed(sent, now loop.Time) (alone bool) {
	if h.lastHeard > sent {
		return false
	}
	h.lastMissed, h.slow = now, h.slow || now-sent >= SlowAnswer
	return true
}

// failed notes that a query which a healthy SA always answers has failed through all its
// tries. It reports whether that begins an outage.
func (h *health) failed(sent, now loop.Time, err error) (began bool) {
	if !errors.Is(err, sa.ErrTimeout) || !h.missed(sent, now) {
		return false
	}
	began, h.silent = !h.silent, true
	return began
}
