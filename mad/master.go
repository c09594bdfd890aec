package mad

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
)

// The vendor class in which nodes talk to saproxy's master. docs/protocol.md has its layouts.
const (
	ClassMaster   = 0x3a
	MasterVersion = 1
	MasterOUI     = 0x025341 // locally administered

	AttrVoucher  Attr = 0xff10 // a VoucherRequest in a Get, a Voucher in its response
	AttrDocument Attr = 0xff11 // a Document
	AttrCheckIn  Attr = 0xff12 // a CheckIn in a Get, a Voucher in its response
	AttrPiece    Attr = 0xff13 // a Piece

	// vendorHeaderSize covers the common and RMPP headers, a reserved byte and the OUI.
	vendorHeaderSize = 40
)

// IsMaster reports whether m has a whole header of the master's class, in any version.
func (m Message) IsMaster() bool {
	return len(m) >= vendorHeaderSize && m.Class() == ClassMaster && be.Uint32(m[36:])&0xffffff == MasterOUI
}

// masterHeader starts a message of the master's class.
func masterHeader(method Method, attr Attr) Message {
	m := make(Message, vendorHeaderSize, Size)
	m[0], m[1], m[2] = BaseVersion, ClassMaster, MasterVersion
	m.SetMethod(method)
	m.SetAttr(attr)
	be.PutUint32(m[36:], MasterOUI)
	return m
}

// finishMaster pads m to a whole MAD, or marks it for RMPP if it is longer.
func finishMaster(m Message) Message {
	if len(m) > Size {
		m.SetRMPP(RMPPHeader{Flags: RMPPActive})
		return m
	}
	return append(m, make([]byte, Size-len(m))...)
}

// masterData returns what follows the header of m, which must carry attr and fill a MAD.
func masterData(m Message, attr Attr) ([]byte, error) {
	switch {
	case len(m) < Size:
		return nil, short("a message of the master's class", m, Size)
	case !m.IsMaster():
		return nil, errors.New("the message is not of the master's class")
	case m.ClassVersion() != MasterVersion:
		return nil, fmt.Errorf("version %d of the master's protocol is unknown: this is version %d", m.ClassVersion(), MasterVersion)
	case m.Attr() != attr:
		return nil, fmt.Errorf("the message has attribute %v, not %v", m.Attr(), attr)
	}
	return m[vendorHeaderSize:], nil
}

// Digest names a Document by its content. The zero value names the empty one.
type Digest [16]byte

// DigestOf returns the first half of the SHA-256 of body, or zero if body is empty.
func DigestOf(body []byte) Digest {
	if len(body) == 0 {
		return Digest{}
	}
	sum := sha256.Sum256(body)
	return Digest(sum[:])
}

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// MarshalText implements encoding.TextMarshaler.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Digest) UnmarshalText(b []byte) error {
	raw, err := hex.DecodeString(string(b))
	if err != nil || len(raw) != len(d) {
		return fmt.Errorf("%q is not a digest: it takes %d hex digits", b, 2*len(d))
	}
	*d = Digest(raw)
	return nil
}

// MaxDocument is the longest Body of a Document.
const MaxDocument = 256 << 10

// Document is the master's rules or its Classes. A request has only the Digest, which
// the node took from a Voucher. It bears no signature: compare DigestOf(Body) with that.
type Document struct {
	Digest Digest `json:"digest"`
	Body   []byte `json:"body"`
}

// Message returns the document as a Get or a GetResp.
func (d Document) Message(method Method) Message {
	m := append(masterHeader(method, AttrDocument), d.Digest[:]...)
	m = be.AppendUint32(m, uint32(len(d.Body)))
	return finishMaster(append(m, d.Body...))
}

// ParseDocument decodes a request or a response. The Body is part of m.
func ParseDocument(m Message) (Document, error) {
	b, err := masterData(m, AttrDocument)
	if err != nil {
		return Document{}, err
	}
	size, body := be.Uint32(b[16:]), b[20:]
	if size > MaxDocument {
		return Document{}, fmt.Errorf("a document of %d bytes is over the limit of %d", size, MaxDocument)
	}
	if int(size) > len(body) {
		return Document{}, short("a document", body, int(size))
	}
	return Document{Digest: Digest(b), Body: body[:size]}, nil
}
