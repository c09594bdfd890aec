package rmpp

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

// A Receiver's limits.
const (
	window   = 64               // segments granted at a time, as by the Linux kernel
	maxPause = 10 * time.Second // between new segments
	maxTotal = time.Minute      // for the whole transfer
	linger   = 10 * time.Second // after the end, to repeat a final ACK that was lost
)

// Receiver receives one message. The zero value awaits its first segment. It is not safe
// for concurrent use.
type Receiver struct {
	parts  Assembly
	header [maxHeaderSize]byte // of the first packet, for ACK and ABORT

	windowLast     uint32
	responseWindow uint32
	started, grew  time.Time

	ack     bool // an ACK is due
	abort   bool // an ABORT is due
	expired bool
	err     *Error
}

// Handle takes a packet that the peer sent in this transaction, and does not keep it. It
// returns the whole message once, for the packet that completes it, and otherwise nil.
func (r *Receiver) Handle(now time.Time, p mad.Message) mad.Message {
	if r.err != nil || r.expired || !isPacket(p) {
		return nil
	}
	if r.windowLast == 0 {
		copy(r.header[:], p)
		r.windowLast, r.started, r.grew = 1, now, now
	}
	h := p.RMPP()
	err := ending(h)
	switch {
	case r.parts.whole():
		// The message was handed over, so nothing can fail any more.
		r.ack = r.ack || err == nil && h.Type == mad.RMPPData
		if err == nil && h.Type == mad.RMPPAck && h.Segment == 0 {
			r.responseWindow = h.Length
		}
	case err != nil:
		r.fail(err)
	case h.Type == mad.RMPPData && h.Segment <= r.windowLast:
		return r.handleData(now, p, h)
	}
	return nil
}

func (r *Receiver) handleData(now time.Time, p mad.Message, h mad.RMPPHeader) mad.Message {
	a := &r.parts
	joined, held := a.joined, a.Len()
	if err := a.add(p); err != nil {
		r.fail(err)
		return nil
	}
	if a.Len() > held || a.whole() {
		r.grew = now
	}
	switch {
	case a.whole():
		m := a.message
		a.message, a.early, r.ack = nil, nil, true
		return m
	case a.joined == r.windowLast:
		r.windowLast += window
		r.ack = true
	case h.Segment <= joined:
		r.ack = true // a duplicate: the sender may have missed an ACK
	case a.highest == r.windowLast || a.last != 0:
		// The sender has sent all it may and there is still a hole. Name it now,
		// rather than after the sender's timeout.
		r.ack = r.ack || a.joined > joined || h.Segment == a.highest
	}
	return nil
}

// Poll returns the next packet to send, built in buf, or nil if there is none for now.
func (r *Receiver) Poll(now time.Time, buf *[mad.Size]byte) mad.Message {
	if wake := r.Wake(); !wake.IsZero() && !now.Before(wake) {
		if r.parts.whole() {
			r.expired = true
		} else {
			r.fail(failure(statusTooSlow, ""))
		}
	}
	header := mad.Message(r.header[:])
	switch {
	case r.abort:
		r.abort = false
		return appendAbort(buf[:0], header, header.Method()^responseBit, r.err.Status)
	case r.ack:
		r.ack = false
		return AppendAck(buf[:0], header, r.parts.joined, r.windowLast)
	}
	return nil
}

func (r *Receiver) fail(err *Error) {
	r.err, r.abort, r.ack, r.parts = err, !err.ByPeer, false, Assembly{}
}

// Wake returns when to call Poll if no packet comes first. Once Poll has returned nil, a
// zero time means that the Receiver can be forgotten. That is some seconds after the
// message was complete, since the sender may need the final ACK again.
func (r *Receiver) Wake() time.Time {
	switch {
	case r.err != nil, r.expired, r.windowLast == 0:
		return time.Time{}
	case r.parts.whole():
		return r.grew.Add(linger)
	}
	return r.started.Add(min(r.grew.Sub(r.started)+maxPause, maxTotal))
}

// Err returns the *Error that ended the transfer, or nil.
func (r *Receiver) Err() error { return r.err.orNil() }

// Len returns the bytes held.
func (r *Receiver) Len() int { return r.parts.Len() }

// Grew returns when the last new segment arrived.
func (r *Receiver) Grew() time.Time { return r.grew }

// ResponseWindow returns the window that the sender of a request has granted its response.
func (r *Receiver) ResponseWindow() uint32 { return max(1, r.responseWindow) }
