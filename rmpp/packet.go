// Package rmpp implements the Reliable Multi-Packet Protocol, which carries messages
// longer than one MAD, for the SA class and the others that [HeaderSize] knows. It does
// no I/O and reads no clock.
//
// A [Sender] and a [Receiver] are driven alike: give Handle each packet from the peer,
// then send what Poll returns until it returns nil, and poll again at the time that
// Wake names. [Segments] and [Assembly] cut and join messages without a peer.
package rmpp

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/saproxy/saproxy/mad"
)

// MaxMessage is the longest message, headers included, that is sent or reassembled.
const MaxMessage = 64 << 20

// Constants of the specification.
const (
	// PayloadLength counts all after the RMPP header, so also the class's own header,
	// which every segment repeats.
	payloadStart = 36
	payloadSize  = mad.Size - payloadStart

	maxHeaderSize = 64

	noRespTime  = 0x1f
	responseBit = 0x80
)

// HeaderSize returns how many bytes of headers every segment of a management class
// repeats, or 0 if the class has no RMPP. A message has them once, and then all the data.
func HeaderSize(class uint8) int {
	switch {
	case class == mad.ClassSA:
		return mad.HeaderSize
	case class == 0x06: // Device Management
		return maxHeaderSize
	case class >= 0x30 && class <= 0x4f: // the vendor classes with an OUI
		return payloadStart + 4
	}
	return 0
}

// headerSize is HeaderSize for a message, which is taken for the SA's if in doubt.
func headerSize(m mad.Message) int { return cmp.Or(HeaderSize(m.Class()), mad.HeaderSize) }

// Count returns how many segments carry m. Even an empty table takes one.
func Count(m mad.Message) uint32 {
	header := headerSize(m)
	room := mad.Size - header
	return uint32(max(1, (len(m)-header+room-1)/room))
}

// AppendSegment appends segment n of m, from 1 to Count(m), as one full MAD.
func AppendSegment(dst []byte, m mad.Message, n uint32) mad.Message {
	count, header := Count(m), headerSize(m)
	room, repeated := mad.Size-header, uint32(header-payloadStart)
	data := m[header+int(n-1)*room:]
	data = data[:min(len(data), room)]

	h := mad.RMPPHeader{Type: mad.RMPPData, Segment: n}
	if n == count {
		h.Flags |= mad.RMPPLast
		h.Length = repeated + uint32(len(data))
	}
	if n == 1 {
		h.Flags |= mad.RMPPFirst
		h.Length = count*repeated + uint32(len(m)-header)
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
	if !isPacket(p) || p.RMPP().Flags != mad.RMPPActive|mad.RMPPFirst|mad.RMPPLast {
		return nil, false
	}
	data, err := segmentData(p)
	if err != nil {
		return nil, false
	}
	return p[:headerSize(p)+len(data)], true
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

var padding [payloadSize]byte

func appendPacket(dst []byte, header mad.Message, method mad.Method, h mad.RMPPHeader, data []byte) mad.Message {
	out := mad.Message(append(dst, header[:headerSize(header)]...))
	h.Version, h.RespTime = mad.RMPPVersion, noRespTime
	h.Flags |= mad.RMPPActive
	out[len(dst):].SetMethod(method)
	out[len(dst):].SetRMPP(h)
	return append(append(out, data...), padding[:mad.Size-headerSize(header)-len(data)]...)
}

// isPacket reports whether p has an RMPP header that means something.
func isPacket(p mad.Message) bool {
	return len(p) >= payloadStart && len(p) >= headerSize(p) && p.IsRMPP()
}

// segmentData checks all that a DATA packet can show alone, and returns its records.
func segmentData(p mad.Message) ([]byte, *Error) {
	if !isPacket(p) {
		return nil, failure(statusUnspecified, fmt.Sprintf("%d bytes without an active RMPP header", len(p)))
	}
	h, header := p.RMPP(), headerSize(p)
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
	size := mad.Size - header - unused(h)
	switch {
	case size < 0 && h.Segment == 1:
		return nil, failure(statusBadLength, fmt.Sprintf("the only segment claims %d bytes", h.Length))
	case len(p)-header < size:
		return nil, failure(statusBadLength, fmt.Sprintf("segment %d has %d of its %d bytes", h.Segment, len(p)-header, size))
	}
	return p[header:][:max(0, size)], nil
}

// unused returns how many bytes at the end of a DATA packet are not the message's. As in
// Linux, only the last segment's PayloadLength counts, and one too large means a full
// segment: senders differ in what they announce.
func unused(h mad.RMPPHeader) int {
	if h.Flags&mad.RMPPLast == 0 || h.Length > payloadSize {
		return 0
	}
	return payloadSize - int(h.Length)
}
