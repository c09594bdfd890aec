package link

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/rmpp"
)

// Receive takes a packet from the wire, and does not keep it. If that completes a
// message, the agent's Handler runs before Receive returns.
func (l *Link) Receive(packet []byte, from port.Addr) {
	p := mad.Message(packet)
	if len(p) < mad.CommonSize || len(p) > mad.Size {
		l.dropped.Add(1)
		return
	}
	l.mu.Lock()
	a, m := l.route(p, from)
	l.mu.Unlock()
	if a != nil {
		a.deliver(port.Packet{Message: m, From: from, Cut: l.mayBeUnsegmented(p) && isCut(m)})
	}
}

// route returns the message that p completes, and the agent to hand it to.
func (l *Link) route(p mad.Message, from port.Addr) (*agent, mad.Message) {
	// An ACK has the response bit of its DATA inverted. So whatever its RMPP type, a
	// packet with that bit belongs to a request of ours.
	t := peerTransaction(p.Class(), p.TID(), from)
	if p.Method().IsResponse() {
		t = ownTransaction(p.Class(), p.TID())
	}
	if !t.own && p.Class() != mad.ClassSA && !isControl(p) && l.owner(classOf(p), p.Method()) == nil {
		l.dropped.Add(1)
		l.bounce(p, from)
		return nil, nil
	}
	m := p
	if isRMPP(p) && !(l.mayBeUnsegmented(p) && isUnsegmented(p)) {
		if isControl(p) {
			l.control(t, p, from)
			return nil, nil
		}
		if in := l.in[t]; in != nil {
			return l.continueReceiving(t, in, p)
		}
		var single bool
		if m, single = rmpp.Single(p); !single {
			l.startReceiving(t, p, from)
			return nil, nil
		}
		// Acknowledge even if nobody waits, or the sender would go on repeating it.
		l.transmit(rmpp.AppendAck(l.buf[:0], p, 1, 1), from)
	}
	a := l.addressee(t, p)
	if a != nil && t.own {
		l.answered(a, t)
		l.dropInbound(t)
	}
	return a, m
}

// addressee returns the agent for a message that begins with p, or counts p as dropped.
func (l *Link) addressee(t transaction, p mad.Message) *agent {
	if !t.own {
		if a := l.owner(classOf(p), p.Method()); a != nil {
			return a
		}
	} else if a := l.stamped(stampOf(t.tid)); a != nil && a.class.Number == t.class && a.awaits(t.tid) {
		return a
	}
	l.dropped.Add(1)
	return nil
}

// answered ends a request. Its response also stands for a final ACK that was lost.
func (l *Link) answered(a *agent, t transaction) {
	delete(a.awaited, uint32(t.tid))
	l.dropOutbound(t)
	a.sendHeld()
}

// control takes an RMPP packet other than DATA. One that matches no transfer gets no
// ABORT, so that two confused ports cannot keep each other busy.
func (l *Link) control(t transaction, p mad.Message, from port.Addr) {
	out, in := l.out[t], l.in[t]
	if out != nil {
		out.Handle(time.Now(), p)
		l.pumpOutbound(t, out)
	}
	if in != nil {
		l.continueReceiving(t, in, p)
	}
	if out != nil || in != nil {
		return
	}
	// A message of one segment leaves no state behind, so its ACK ends up here.
	h := p.RMPP()
	if h.Type != mad.RMPPAck {
		l.dropped.Add(1)
	} else if a := l.stamped(stampOf(t.tid)); t.own && h.Segment == 1 && a != nil && a.awaits(t.tid) {
		l.transmit(rmpp.AppendAck(l.buf[:0], p, 0, 1), from) // invites the response
	}
}

// mayBeUnsegmented reports whether m's other end may be a program without RMPP.
func (l *Link) mayBeUnsegmented(m mad.Message) bool {
	return l.cfg.Unsegmented && m.Class() == mad.ClassSA
}

func isControl(p mad.Message) bool { return isRMPP(p) && p.RMPP().Type != mad.RMPPData }

// isUnsegmented reports whether p, which has the Active flag, comes from a program that
// left the rest of the RMPP header to a kernel that is not there. That rest is zero, or
// in a response what the request had.
func isUnsegmented(p mad.Message) bool {
	h := p.RMPP()
	return h.Type == 0 || h.Type == mad.RMPPData && h.Segment <= 1 && h.Flags == mad.RMPPActive
}

// isCut reports whether m is an unsegmented table that fills its MAD, and so may have
// been longer.
func isCut(m mad.Message) bool {
	return len(m) == mad.Size && m.Method().IsTable() && m.Status() == mad.StatusOK && m.IsRMPP() && isUnsegmented(m)
}
