package rmpp

import (
	"bytes"

	"github.com/saproxy/saproxy/mad"
)

// Assembly joins the DATA packets of one transfer, in any order and with duplicates. It
// grows with what arrives, never with what a header claims. The zero value is empty.
type Assembly struct {
	message mad.Message       // the first segment's headers, and the data of segments 1 to joined
	joined  uint32            // segments that arrived without a gap
	early   map[uint32][]byte // data beyond the first gap
	highest uint32
	last    uint32 // the last segment's number, once it has arrived
	excess  int    // by how much the last segment's PayloadLength falls short of its header
}

// Add copies the DATA packet p in. After an error, which is an *Error, the transfer is void.
func (a *Assembly) Add(p mad.Message) error { return a.add(p).orNil() }

// Message returns the whole message, or nil while a segment is missing. As from the
// Linux kernel, it has the first segment's RMPP header.
func (a *Assembly) Message() mad.Message {
	if !a.whole() {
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
	if err := a.admit(h, headerSize(p), len(data)); err != nil {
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
		a.message = append(a.message, p[:headerSize(p)]...)
	}
	for held := true; held; data, held = a.early[a.joined+1] {
		a.message = append(a.message, data...)
		a.joined++
		delete(a.early, a.joined)
	}
	if a.whole() {
		a.message = a.message[:len(a.message)-a.excess]
	}
	return nil
}

// admit checks a new segment against the limit and the other segments, and notes what it
// says about the transfer.
func (a *Assembly) admit(h mad.RMPPHeader, header, size int) *Error {
	n, isLast := h.Segment, h.Flags&mad.RMPPLast != 0
	room := mad.Size - header
	reach := uint64(header) + uint64(n-1)*uint64(room) + uint64(size)
	switch {
	case reach > MaxMessage:
		return tooLong(reach)
	case a.last != 0 && n > a.last, isLast && n < a.highest:
		return failure(statusBadLength, "a segment lies beyond the last one")
	}
	if isLast {
		a.last, a.excess = n, max(0, unused(h)-room)
	}
	a.highest = max(a.highest, n)
	return nil
}
