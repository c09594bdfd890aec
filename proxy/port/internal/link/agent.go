package link

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/rmpp"
)

// minPurge is the fewest awaited requests among which expired ones are looked for.
const minPurge = 64

type agent struct {
	link    *Link
	class   port.Class
	methods []mad.Method
	stamp   stamp

	handling sync.Mutex // held while the handler runs
	handler  port.Handler

	// Guarded by link.mu.
	closed  bool
	awaited map[uint32]time.Time // deadlines, by the TID's low half
	purgeAt int
	backlog backlog
}

// Send implements [port.Agent].
func (a *agent) Send(m mad.Message, to port.Addr, timeout time.Duration) error {
	if len(m) < mad.CommonSize {
		return fmt.Errorf("a MAD of %d bytes is %w: its header takes %d", len(m), mad.ErrShort, mad.CommonSize)
	}
	switch {
	case len(m) > port.MaxMessage:
		return fmt.Errorf("a message of %d bytes is over the limit of %d MiB", len(m), port.MaxMessage>>20)
	case len(m) > mad.Size && !isRMPP(m):
		return fmt.Errorf("a message of %d bytes needs the RMPP Active flag", len(m))
	case len(m) > mad.Size:
		m = bytes.Clone(m)
	}

	l := a.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.closed {
		return port.ErrClosed
	}
	if a.mustHold(m, timeout) {
		return a.hold(m, to, timeout)
	}
	return a.send(m, to, timeout)
}

func (a *agent) send(m mad.Message, to port.Addr, timeout time.Duration) error {
	l := a.link
	t := peerTransaction(m.Class(), m.TID(), to)
	if !m.Method().IsResponse() {
		t = ownTransaction(m.Class(), a.stamp.apply(m.TID()))
		if err := a.await(t, timeout); err != nil {
			return err
		}
	}
	var err error
	if len(m) > mad.Size {
		m.SetTID(t.tid)
		err = l.startSending(a, t, m, to)
	} else {
		packet := l.single(m, isRMPP(m))
		packet.SetTID(t.tid)
		err = l.cfg.Transmit(packet, to)
	}
	if err != nil && t.own {
		delete(a.awaited, uint32(t.tid))
	}
	return err
}

// single builds the packet of a message that fits one MAD. It is sent once and awaits no
// ACK even under RMPP: the requester's retry repairs a loss, and some peers never ACK.
func (l *Link) single(m mad.Message, segmented bool) mad.Message {
	if !segmented && m.Class() != mad.ClassSA {
		clear(l.buf[copy(l.buf[:], m):])
		return l.buf[:]
	}
	if !segmented || l.mayBeUnsegmented(m) && isCut(m) {
		return append(l.buf[:0], m...)
	}
	packet := rmpp.AppendSegment(l.buf[:0], m, 1)
	if !l.mayBeUnsegmented(m) {
		return packet
	}
	if !m.Method().IsResponse() {
		// OpenSM would echo a real header, and so misstate the length of its response.
		packet.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
	}
	return packet[:len(m)]
}

// await makes the response to a request welcome until its timeout. Nothing happens at
// that time, so it takes no timer: expired requests are purged as others are added.
func (a *agent) await(t transaction, timeout time.Duration) error {
	now, id := time.Now(), uint32(t.tid)
	if now.Before(a.awaited[id]) {
		return fmt.Errorf("a request with TID %#x is still in flight", id)
	}
	if len(a.awaited) >= a.purgeAt {
		a.forgetExpired()
		if len(a.awaited) >= maxAwaited {
			return fmt.Errorf("%d requests are already in flight", maxAwaited)
		}
		a.purgeAt = min(max(minPurge, 2*len(a.awaited)), maxAwaited)
	}
	// What is left of an earlier use of the TID must not swallow the new response.
	a.link.dropOutbound(t)
	if in := a.link.in[t]; in != nil && in.finished {
		a.link.dropInbound(t)
	}
	if a.awaited == nil {
		a.awaited = make(map[uint32]time.Time)
	}
	a.awaited[id] = now.Add(timeout)
	return nil
}

func (a *agent) forgetExpired() {
	now := time.Now()
	maps.DeleteFunc(a.awaited, func(_ uint32, deadline time.Time) bool { return !now.Before(deadline) })
}

func (a *agent) awaits(tid mad.TID) bool { return time.Now().Before(a.awaited[uint32(tid)]) }

// LastSegment implements [port.Agent].
func (a *agent) LastSegment(tid mad.TID) time.Time {
	a.link.mu.Lock()
	defer a.link.mu.Unlock()
	if in := a.link.in[ownTransaction(a.class.Number, a.stamp.apply(tid))]; in != nil && !in.finished {
		return in.Grew()
	}
	return time.Time{}
}

// Close implements [port.Agent].
func (a *agent) Close() error {
	l := a.link
	l.mu.Lock()
	a.closed, a.awaited, a.backlog.requests = true, nil, nil
	l.agents = slices.DeleteFunc(l.agents, func(b *agent) bool { return b == a })
	for t, out := range l.out {
		if out.agent == a {
			l.dropOutbound(t)
		}
	}
	for t, in := range l.in {
		if in.agent == a {
			l.dropInbound(t)
		}
	}
	l.mu.Unlock()

	a.handling.Lock()
	defer a.handling.Unlock()
	a.handler = nil
	return nil
}

func (a *agent) deliver(p port.Packet) {
	a.handling.Lock()
	defer a.handling.Unlock()
	if a.handler != nil {
		a.handler(p)
	}
}
