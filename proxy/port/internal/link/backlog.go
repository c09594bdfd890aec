package link

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// backlog holds the requests of an agent that awaits as many answers as it may. As in Linux,
// they go first in, first out, and their timeouts start only then. All in this file runs with
// the Link locked.
type backlog struct {
	limit    int // 0 for none
	requests []heldRequest
	timer    *time.Timer // set for the first timeout that makes room
}

type heldRequest struct {
	message mad.Message
	to      port.Addr
	timeout time.Duration
}

// mustHold reports whether a message has to wait its turn. One that goes by RMPP never does.
func (a *agent) mustHold(m mad.Message, timeout time.Duration) bool {
	if a.backlog.limit == 0 || timeout <= 0 || m.Method().IsResponse() || isRMPP(m) {
		return false
	}
	return len(a.backlog.requests) > 0 || !a.hasRoom()
}

func (a *agent) hasRoom() bool {
	if len(a.awaited) >= a.backlog.limit {
		a.forgetExpired()
	}
	return len(a.awaited) < a.backlog.limit
}

func (a *agent) hold(m mad.Message, to port.Addr, timeout time.Duration) error {
	b := &a.backlog
	if len(b.requests) >= maxAwaited {
		return fmt.Errorf("%d requests are already waiting to be sent", maxAwaited)
	}
	if b.timer == nil {
		b.timer = a.link.newTimer(a.sendHeld)
	}
	b.requests = append(b.requests, heldRequest{bytes.Clone(m), to, timeout})
	a.sendHeld()
	return nil
}

// sendHeld sends the requests that there is room for. One that cannot be sent is lost.
func (a *agent) sendHeld() {
	b := &a.backlog
	for len(b.requests) > 0 && a.hasRoom() {
		r := b.requests[0]
		b.requests = b.requests[1:]
		_ = a.send(r.message, r.to, r.timeout)
	}
	if len(b.requests) > 0 {
		b.timer.Reset(time.Until(slices.MinFunc(slices.Collect(maps.Values(a.awaited)), time.Time.Compare)))
	}
}
