// Package mad holds the wire formats of InfiniBand Subnet Administration (SA): the
// MAD, RMPP and SA headers, the records that saproxy understands, component masks
// and statuses. Any other attribute passes through as opaque bytes. It also holds what
// a scan for storage reads in Device Management. It does no I/O.
package mad

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// Sizes and codes of the InfiniBand specification.
const (
	Size       = 256               // one MAD on the wire
	CommonSize = 24                // the header that every management class shares
	HeaderSize = 56                // the common, RMPP and SA headers together
	DataSize   = Size - HeaderSize // record data in one MAD

	BaseVersion  = 1
	ClassSA      = 0x03
	ClassVersion = 2
)

// ErrShort is wrapped by errors about bytes too few for what they should hold.
var ErrShort = errors.New("too short")

var be = binary.BigEndian

// Message is a whole SA message: the 56 header bytes, once, then all the record data.
// One that travels by RMPP has the Active flag and may be longer than a MAD.
//
// Accessors need HeaderSize bytes, so call Check first on bytes from outside.
type Message []byte

// NewRequest returns a request of one MAD, with record as its query template.
func NewRequest(method Method, attr Attr, mask Mask, record []byte) Message {
	m := make(Message, max(Size, HeaderSize+len(record)))
	m[0], m[1], m[2] = BaseVersion, ClassSA, ClassVersion
	m.SetMethod(method)
	m.SetAttr(attr)
	m.SetMask(mask)
	copy(m.Data(), record)
	return m
}

// Check reports whether m has whole headers and belongs to the SA class.
func (m Message) Check() error {
	switch {
	case len(m) < HeaderSize:
		return short("SA message", m, HeaderSize)
	case m.Class() != ClassSA:
		return fmt.Errorf("management class %#02x is not the SA's (0x03)", m.Class())
	}
	return nil
}

func short(what string, b []byte, want int) error {
	return fmt.Errorf("%s of %d bytes is %w: it takes %d", what, len(b), ErrShort, want)
}

// BaseVersion returns the version of the MAD format.
func (m Message) BaseVersion() uint8 { return m[0] }

// Class returns the management class.
func (m Message) Class() uint8 { return m[1] }

// ClassVersion returns the version of the management class.
func (m Message) ClassVersion() uint8 { return m[2] }

// Method returns the method, with its response bit.
func (m Message) Method() Method { return Method(m[3]) }

// SetMethod sets the method.
func (m Message) SetMethod(v Method) { m[3] = byte(v) }

// Status returns the status of a response.
func (m Message) Status() Status { return Status(be.Uint16(m[4:])) }

// SetStatus sets the status.
func (m Message) SetStatus(v Status) { be.PutUint16(m[4:], uint16(v)) }

// TID returns the transaction ID.
func (m Message) TID() TID { return TID(be.Uint64(m[8:])) }

// SetTID sets the transaction ID.
func (m Message) SetTID(v TID) { be.PutUint64(m[8:], uint64(v)) }

// Attr returns the attribute ID.
func (m Message) Attr() Attr { return Attr(be.Uint16(m[16:])) }

// SetAttr sets the attribute ID.
func (m Message) SetAttr(v Attr) { be.PutUint16(m[16:], uint16(v)) }

// AttrModifier returns the attribute modifier.
func (m Message) AttrModifier() uint32 { return be.Uint32(m[20:]) }

// SetAttrModifier sets the attribute modifier.
func (m Message) SetAttrModifier(v uint32) { be.PutUint32(m[20:], v) }

// SMKey returns the SM_Key, which marks a request as trusted.
func (m Message) SMKey() uint64 { return be.Uint64(m[36:]) }

// SetSMKey sets the SM_Key.
func (m Message) SetSMKey(v uint64) { be.PutUint64(m[36:], v) }

// Stride returns the AttributeOffset in bytes: the distance between a table's records.
func (m Message) Stride() int { return int(be.Uint16(m[44:])) * 8 }

// SetStride sets the AttributeOffset for records of size bytes, rounded up to 8.
func (m Message) SetStride(size int) { be.PutUint16(m[44:], uint16((size+7)/8)) }

// Mask returns the component mask.
func (m Message) Mask() Mask { return Mask(be.Uint64(m[48:])) }

// SetMask sets the component mask.
func (m Message) SetMask(v Mask) { be.PutUint64(m[48:], uint64(v)) }

// Data returns the bytes after the headers, without copying them.
func (m Message) Data() []byte { return m[HeaderSize:] }

// Records yields the whole records in m, without copying them. A table is cut at its
// Stride. Any other message holds one record at most, whatever its Stride says,
// because some SMs get it wrong there. An error response holds none.
func (m Message) Records() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		data, stride := m.Data(), m.Stride()
		if m.Status() != StatusOK || len(data) == 0 {
			return
		}
		if !m.Method().IsTable() {
			if size := m.Attr().Size(); len(data) >= size {
				if size > 0 {
					data = data[:size]
				}
				yield(data)
			}
			return
		}
		for stride > 0 && len(data) >= stride && yield(data[:stride:stride]) {
			data = data[stride:]
		}
	}
}

// AppendReply appends a successful response to the request m, carrying data: the
// records, each padded to stride bytes. As an SA does, it echoes the request's headers
// without the SM_Key, and marks a table for RMPP.
func (m Message) AppendReply(dst []byte, stride int, data []byte) Message {
	out := Message(append(slices.Grow(dst, HeaderSize+len(data))[:len(dst)+HeaderSize], data...))
	r := out[len(dst):][:HeaderSize]
	*(*[HeaderSize]byte)(r) = [HeaderSize]byte(m) // a copy of known length needs no call
	r.makeResponse(StatusOK)
	if len(data) == 0 {
		stride = 0
	}
	r.SetStride(stride)
	if r.Method().IsTable() {
		r.SetRMPP(RMPPHeader{Flags: RMPPActive})
	}
	return out
}

// AppendError appends a response to the request m with the given status. As an SA
// does, it echoes the request without the SM_Key.
func (m Message) AppendError(dst []byte, status Status) Message {
	out := Message(append(dst, m[:min(len(m), Size)]...))
	r := out[len(dst):]
	r.makeResponse(status)
	if r.Method().IsTable() {
		r.SetStride(0)
	}
	return out
}

// makeResponse turns a request's headers into those of its response.
func (m Message) makeResponse(status Status) {
	r := m[:HeaderSize:HeaderSize] // one bounds check for all the fields
	r.SetMethod(r.Method().Response())
	r.SetStatus(status)
	r.SetSMKey(0)
	if r.IsRMPP() {
		r.SetRMPP(RMPPHeader{})
	}
}
