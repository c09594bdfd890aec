package rmpp

import (
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// A Sender's patience. The wait for an ACK doubles while nothing is acknowledged, so it
// gives up after some 7.5 s of silence.
const (
	firstAckWait = 50 * time.Millisecond
	maxAckWait   = time.Second
	maxRetries   = 10
)

// Sender sends one message. It is not safe for concurrent use.
type Sender struct {
	message mad.Message
	count   uint32

	acked      uint32 // all up to here has arrived
	windowLast uint32
	next       uint32 // the next segment in order; a timeout moves it back
	highest    uint32 // ever sent
	repair     uint32 // a segment to send again out of turn
	repaired   uint32 // the last such segment

	retries  int
	deadline time.Time

	err      *Error
	farewell bool // an ABORT, or the ACK that turns the transfer round, is still to be sent
}

// NewSender returns a Sender of m, which it keeps and does not change. The first window
// is 1 segment, except for the response in a two-sided transfer, where it is the
// request's [Receiver.ResponseWindow].
func NewSender(m mad.Message, window uint32) (*Sender, error) {
	switch {
	case len(m) < payloadStart || len(m) < headerSize(m):
		return nil, fmt.Errorf("a message of %d bytes is %w for its headers", len(m), mad.ErrShort)
	case HeaderSize(m.Class()) == 0:
		return nil, fmt.Errorf("management class %#02x has no RMPP", m.Class())
	}
	if len(m) > MaxMessage {
		return nil, tooLong(uint64(len(m)))
	}
	return &Sender{message: m, count: Count(m), windowLast: max(1, window), next: 1}, nil
}

// Handle takes a packet that the peer sent in this transaction.
func (s *Sender) Handle(now time.Time, p mad.Message) {
	if s.ended() || !isPacket(p) {
		return
	}
	h := p.RMPP()
	if err := ending(h); err != nil {
		s.fail(err)
	} else if h.Type == mad.RMPPAck {
		s.handleAck(now, h.Segment, h.Length)
	}
}

func (s *Sender) handleAck(now time.Time, segment, windowLast uint32) {
	switch {
	case windowLast < segment:
		s.fail(failure(statusWindowTooSmall, ""))
		return
	case segment > s.highest:
		s.fail(failure(statusSegmentTooBig, ""))
		return
	case segment < s.acked, windowLast < s.windowLast && segment < s.count:
		return // overtaken by a later ACK
	}
	if segment > s.acked {
		s.acked, s.next = segment, max(s.next, segment+1)
		s.retries, s.deadline = 0, now.Add(firstAckWait)
	}
	// An ACK that opens no window while segments are out points at a hole. Filling it
	// only once keeps duplicate ACKs from multiplying the traffic.
	if hole := segment + 1; windowLast == s.windowLast && segment > 0 && hole < s.next && hole != s.repaired {
		s.repair, s.repaired = hole, hole
	}
	s.windowLast = windowLast
	s.farewell = s.acked == s.count && !s.message.Method().IsResponse()
}

// Poll returns the next packet to send, built in buf, or nil if there is none for now.
func (s *Sender) Poll(now time.Time, buf *[mad.Size]byte) mad.Message {
	if !s.ended() && s.highest > 0 && !now.Before(s.deadline) {
		s.timeout(now)
	}
	if s.ended() {
		return s.lastPacket(buf[:0])
	}
	n := s.repair
	if s.repair = 0; n <= s.acked {
		if n = s.next; n > min(s.windowLast, s.count) {
			return nil
		}
		s.next++
	}
	s.highest = max(s.highest, n)
	s.deadline = now.Add(s.ackWait())
	return AppendSegment(buf[:0], s.message, n)
}

// timeout goes back to the first unacknowledged segment and sends the whole window again:
// the Linux kernel acknowledges nothing short of that.
func (s *Sender) timeout(now time.Time) {
	if s.retries == maxRetries {
		s.fail(failure(statusTooManyRetries, ""))
		return
	}
	s.retries++
	s.next, s.repair, s.deadline = s.acked+1, 0, now.Add(s.ackWait())
	if s.acked == s.windowLast {
		// The window is shut. A duplicate makes the receiver say whether it still is.
		s.next = s.acked
	}
}

func (s *Sender) lastPacket(dst []byte) mad.Message {
	if !s.farewell {
		return nil
	}
	s.farewell = false
	if s.err != nil {
		return appendAbort(dst, s.message, s.message.Method(), s.err.Status)
	}
	// A request's transfer is two-sided: an ACK of segment 0 invites the response.
	return appendPacket(dst, s.message, s.message.Method(), mad.RMPPHeader{Type: mad.RMPPAck, Length: 1}, nil)
}

func (s *Sender) ackWait() time.Duration { return min(firstAckWait<<s.retries, maxAckWait) }

func (s *Sender) fail(err *Error) { s.err, s.farewell = err, !err.ByPeer }

func (s *Sender) ended() bool { return s.err != nil || s.acked == s.count }

// Wake returns when to call Poll if no packet comes first. Once Poll has returned nil, a
// zero time means that the transfer is over, and Err says how it went.
func (s *Sender) Wake() time.Time {
	if s.ended() {
		return time.Time{}
	}
	return s.deadline
}

// Err returns the *Error that ended the transfer, or nil.
func (s *Sender) Err() error { return s.err.orNil() }
