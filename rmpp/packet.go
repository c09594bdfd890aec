// Package rmpp implements the Reliable Multi-Packet Protocol for the SA class, which
// carries messages longer than one MAD. It does no I/O and reads no clock.
//
// A [Sender] and a [Receiver] are driven alike: give Handle each packet from the peer,
// then send what Poll returns until it returns nil, and poll again at the time that
// Wake names. [Segments] and [Assembly] cut and join messages without a peer.
package rmpp

import (
	"fmt"
	"iter"

	"github.com/saproxy/saproxy/mad"
)

// MaxMessage is the longest message, headers included, that is sent or reassembled.
const MaxMessage = 64 << 20

// Constants of the specification.
const (
	// PayloadLength counts the SA header, which every segment repeats.
	saHeaderSize = 20
	payloadSize  = saHeaderSize + mad.DataSize

	noRespTime  = 0x1f
	responseBit = 0x80
)

// Count returns how many segments carry m. Even an empty table takes one.
func Count(m mad.Message) uint32 {
	return uint32(max(1, (len(m.Data())+mad.DataSize-1)/mad.DataSize))
}

// AppendSegment appends segment n of m, from 1 to Count(m), as one full MAD.
func AppendSegment(dst []byte, m mad.Message, n uint32) mad.Message {
	count := Count(m)
	data := m.Data()[(n-1)*mad.DataSize:]
	data = data[:min(len(data), mad.DataSize)]

	h := mad.RMPPHeader{Type: mad.RMPPData, Segment: n}
	if n == count {
		h.Flags |= mad.RMPPLast
		h.Length = saHeaderSize + uint32(len(data))
	}
	if n == 1 {
		h.Flags |= mad.RMPPFirst
		h.Length = count*saHeaderSize + uint32(len(m.Data()))
	}
	return appendPacket(dst, m, m.Method(), h, data)
}

// Segments yields the DATA packets of m in order. Each is valid until the next.
func Segments(m mad.Message) iter.Seq[mad.Message] {
	return func(yield func(mad.Message) bool) {
		var buf [mad.Size]byte
		for n := range Count(m) {
			if !yield(AppendSegment(buf[:0], m, n+1)) {
				return
			}
		}
	}
}

// Single returns the message in p, without copying it, if p is a valid transfer of one
// segment. Such a transfer needs no Receiver: AppendAck(dst, p, 1, 1) ends it.
func Single(p mad.Message) (mad.Message, bool) {
	if len(p) < mad.HeaderSize || p.RMPP().Flags != mad.RMPPActive|mad.RMPPFirst|mad.RMPPLast {
		return nil, false
	}
	data, err := segmentData(p)
	if err != nil {
		return nil, false
	}
	return p[:mad.HeaderSize+len(data)], true
}

// AppendAck appends the answer to p which says that all up to segment has arrived, and
// that segments up to windowLast may be sent.
func AppendAck(dst []byte, p mad.Message, segment, windowLast uint32) mad.Message {
	h := mad.RMPPHeader{Type: mad.RMPPAck, Segment: segment, Length: windowLast}
	return appendPacket(dst, p, p.Method()^responseBit, h, nil)
}

// AppendStop appends the answer to the DATA packet p which says that the receiver has
// no room for the transfer.
func AppendStop(dst []byte, p mad.Message) mad.Message {
	h := mad.RMPPHeader{Type: mad.RMPPStop, Status: statusNoResources}
	return appendPacket(dst, p, p.Method()^responseBit, h, nil)
}

func appendAbort(dst []byte, header mad.Message, method mad.Method, status mad.RMPPStatus) mad.Message {
	return appendPacket(dst, header, method, mad.RMPPHeader{Type: mad.RMPPAbort, Status: status}, nil)
}

var padding [mad.DataSize]byte

func appendPacket(dst []byte, header mad.Message, method mad.Method, h mad.RMPPHeader, data []byte) mad.Message {
	out := mad.Message(append(dst, header[:mad.HeaderSize]...))
	h.Version, h.RespTime = mad.RMPPVersion, noRespTime
	h.Flags |= mad.RMPPActive
	out[len(dst):].SetMethod(method)
	out[len(dst):].SetRMPP(h)
	return append(append(out, data...), padding[len(data):]...)
}

// isPacket reports whether p has an RMPP header that means something.
func isPacket(p mad.Message) bool { return len(p) >= mad.HeaderSize && p.IsRMPP() }

// segmentData checks all that a DATA packet can show alone, and returns its records.
func segmentData(p mad.Message) ([]byte, *Error) {
	if !isPacket(p) {
		return nil, failure(statusUnspecified, fmt.Sprintf("%d bytes without an active RMPP header", len(p)))
	}
	h, size := p.RMPP(), mad.DataSize
	switch {
	case h.Version != mad.RMPPVersion:
		return nil, failure(statusBadVersion, "")
	case h.Type != mad.RMPPData:
		return nil, failure(statusBadType, "")
	case h.Status != 0:
		return nil, failure(statusBadStatus, "")
	case h.Segment == 0, (h.Segment == 1) != (h.Flags&mad.RMPPFirst != 0):
		return nil, failure(statusBadFirst, "")
	}
	if h.Flags&mad.RMPPLast != 0 {
		if h.Length < saHeaderSize || h.Length > payloadSize {
			return nil, failure(statusBadLength, fmt.Sprintf("the last segment claims %d bytes", h.Length))
		}
		size = int(h.Length) - saHeaderSize
	}
	if len(p.Data()) < size {
		return nil, failure(statusBadLength, fmt.Sprintf("segment %d has %d of its %d bytes", h.Segment, len(p.Data()), size))
	}
	return p.Data()[:size], nil
}
