package rmpp

import (
	"bytes"
	"fmt"

	"github.com/saproxy/saproxy/mad"
)

// maxSegments is how many segments carry the longest message.
const maxSegments = (MaxMessage - mad.HeaderSize + mad.DataSize - 1) / mad.DataSize

// Assembly joins the DATA packets of one transfer, in any order and with duplicates. It
// grows with what arrives, never with what a header claims. The zero value is empty.
type Assembly struct {
	message mad.Message       // the first segment's headers, and the data of segments 1 to joined
	joined  uint32            // segments that arrived without a gap
	early   map[uint32][]byte // data beyond the first gap
	highest uint32
	last    uint32 // the last segment's number, once it has arrived
	claimed uint32 // the first segment's PayloadLength; a sender may leave it 0
}

// Add copies the DATA packet p in. After an error, which is an *Error, the transfer is void.
func (a *Assembly) Add(p mad.Message) error { return a.add(p).orNil() }

// Message returns the whole message, or nil while a segment is missing. As from the
// Linux kernel, it has the first segment's RMPP header.
func (a *Assembly) Message() mad.Message {
	if !a.whole() || !a.consistent() {
		return nil
	}
	return a.message
}

// Start returns the message up to its first missing segment, which is nil if that is
// the first.
func (a *Assembly) Start() mad.Message { return a.message }

// Len returns the bytes held.
func (a *Assembly) Len() int { return len(a.message) + len(a.early)*mad.DataSize }

func (a *Assembly) whole() bool { return a.last != 0 && a.joined == a.last }

// payload is the PayloadLength of what has been joined.
func (a *Assembly) payload() uint32 {
	return a.joined*saHeaderSize + uint32(len(a.message)-mad.HeaderSize)
}

// consistent reports whether what has been joined fits the length that was announced.
func (a *Assembly) consistent() bool {
	switch {
	case a.claimed == 0:
		return true
	case a.whole():
		return a.payload() == a.claimed
	}
	return a.payload() < a.claimed
}

func (a *Assembly) add(p mad.Message) *Error {
	data, err := segmentData(p)
	if err != nil {
		return err
	}
	h := p.RMPP()
	n := h.Segment
	if _, held := a.early[n]; held || n <= a.joined {
		return nil
	}
	if err := a.admit(h, len(data)); err != nil {
		return err
	}
	if n > a.joined+1 {
		if a.early == nil {
			a.early = make(map[uint32][]byte)
		}
		a.early[n] = bytes.Clone(data)
		return nil
	}
	if n == 1 {
		a.message = append(a.message, p[:mad.HeaderSize]...)
	}
	for held := true; held; data, held = a.early[a.joined+1] {
		a.message = append(a.message, data...)
		a.joined++
		delete(a.early, a.joined)
	}
	if !a.consistent() {
		return failure(statusBadLength, fmt.Sprintf("%d segments do not make the announced PayloadLength of %d", a.joined, a.claimed))
	}
	return nil
}

// admit checks a new segment against the limit and the other segments, and notes what it
// says about the transfer.
func (a *Assembly) admit(h mad.RMPPHeader, size int) *Error {
	n, isLast := h.Segment, h.Flags&mad.RMPPLast != 0
	reach := mad.HeaderSize + uint64(n-1)*mad.DataSize + uint64(size)
	if n == 1 && h.Length != 0 {
		count := (uint64(h.Length) + payloadSize - 1) / payloadSize
		reach = mad.HeaderSize + uint64(h.Length) - count*saHeaderSize
	}
	switch {
	case reach > MaxMessage, n > maxSegments:
		return tooLong(reach)
	case a.last != 0 && n > a.last, isLast && n < a.highest:
		return failure(statusBadLength, "a segment lies beyond the last one")
	}
	if n == 1 {
		a.claimed = h.Length
	}
	if isLast {
		a.last = n
	}
	a.highest = max(a.highest, n)
	return nil
}
