package mad

import (
	"bytes"
	"crypto/ed25519"
	"errors"
)

// ErrForged means that a Voucher was not signed with the expected key.
var ErrForged = errors.New("the voucher is not signed with the master's key")

// Position is a place in a master's journal of changes. The zero value is none.
type Position struct {
	Incarnation uint64 `json:"incarnation"` // drawn anew whenever a master starts
	Number      uint64 `json:"number"`      // of changes since then
}

func (p Position) append(b []byte) []byte {
	return be.AppendUint64(be.AppendUint64(b, p.Incarnation), p.Number)
}

func parsePosition(b []byte) Position { return Position{be.Uint64(b), be.Uint64(b[8:])} }

// VoucherRequest asks the master what has changed, and reports on the node. Its digests
// and texts are cut to fit, and the texts are any bytes: quote them before printing.
type VoucherRequest struct {
	Nonce [16]byte `json:"nonce"`
	Since Position `json:"since"` // of the node's last voucher
	// Fallback marks a request from a node that also sends a CheckIn. A master that knows
	// those answers only that. It is bit 0 of the AttributeModifier, which others ignore.
	Fallback bool `json:"fallback,omitzero"`

	GUID     GUID   `json:"guid"`
	Hits     uint64 `json:"hits"`
	Policy   Digest `json:"policy"`   // of the node's configuration; 6 bytes
	Rules    Digest `json:"rules"`    // of the master's rules that it holds; 6 bytes
	Name     string `json:"name"`     // 64 bytes
	Version  string `json:"version"`  // 28 bytes
	Degraded string `json:"degraded"` // 64 bytes; empty if all is well
}

const versionSize, reportedDigestSize = 28, 6

// Message returns the request as a Get.
func (r VoucherRequest) Message() Message {
	m := r.Since.append(append(masterHeader(Get, AttrVoucher), r.Nonce[:]...))
	m = be.AppendUint64(be.AppendUint64(m, uint64(r.GUID)), r.Hits)
	m = append(append(m, r.Policy[:reportedDigestSize]...), r.Rules[:reportedDigestSize]...)
	Message(m).SetAttrModifier(uint32(bit(r.Fallback)))
	var version [versionSize]byte
	copy(version[:], r.Version)
	return appendText(append(appendText(m, r.Name), version[:]...), r.Degraded)
}

// ParseVoucherRequest decodes a request, or a refusal, which echoes it.
func ParseVoucherRequest(m Message) (VoucherRequest, error) {
	b, err := masterData(m, AttrVoucher)
	if err != nil {
		return VoucherRequest{}, err
	}
	version, _, _ := bytes.Cut(b[124:124+versionSize], []byte{0})
	r := VoucherRequest{
		Nonce: [16]byte(b), Since: parsePosition(b[16:]), GUID: GUID(be.Uint64(b[32:])), Hits: be.Uint64(b[40:]),
		Name: parseText(b[60:]), Version: string(version), Degraded: parseText(b[152:]), Fallback: m.AttrModifier()&1 != 0,
	}
	copy(r.Policy[:reportedDigestSize], b[48:])
	copy(r.Rules[:reportedDigestSize], b[54:])
	return r, nil
}

// LIDRange is the LIDs from First to Last.
type LIDRange struct {
	First LID `json:"first"`
	Last  LID `json:"last"`
}

// Contains reports whether lid is in the range.
func (r LIDRange) Contains(lid LID) bool { return r.First <= lid && lid <= r.Last }

// Voucher is the master's signed word on what changed between two positions.
type Voucher struct {
	Nonce [16]byte `json:"nonce"` // the request's
	Since Position `json:"since"` // the request's
	Now   Position `json:"now"`

	SM           GUID   `json:"sm"`    // the port of the SM that the master watches
	Ports        uint16 `json:"ports"` // on the fabric
	FullCoverage bool   `json:"full_coverage"`
	QoSKnown     bool   `json:"qos_known"`
	QoS          bool   `json:"qos"`
	Rules        Digest `json:"rules"`
	Classes      Digest `json:"classes"`

	// Only the answer to a CheckIn has these. Reading is a digest of all that the master compares,
	// as of Now. FirstReading is what that was when it started, and is given only to a node
	// whose position is of another incarnation. Zero means unknown.
	Reading      Digest `json:"reading,omitzero"`
	FirstReading Digest `json:"first_reading,omitzero"`

	// Edition is not 0 while the master shares tables with the node, and changes whenever they may.
	// PortList names the document that they all rest on.
	Edition  uint64 `json:"edition,omitzero"`
	PortList Digest `json:"port_list,omitzero"`
	// Offers answers CheckIn.Wanted. Their paths hold as of Now, except those to the Outdated LIDs.
	Offers   []Offer    `json:"offers,omitzero"`
	Outdated []LIDRange `json:"outdated,omitzero"`

	// What changed: since the master started, if the two positions are of different incarnations.
	Everything bool       `json:"everything"`
	Recheck    bool       `json:"recheck"` // paths may have changed: ask for a few again
	LIDs       []LIDRange `json:"lids"`    // at most 65,535
	GUIDs      []GUID     `json:"guids"`   // at most 65,535
}

// The signature comes first in a voucher's data, then the fixed part, then the lists.
const voucherFixedSize = 96

// signingContext keeps a signature from meaning anything in another protocol or version.
const signingContext = "saproxy voucher 1\x00"

// Message returns the voucher as the GetResp to a VoucherRequest, signed with key.
func (v Voucher) Message(key ed25519.PrivateKey) Message {
	b := make([]byte, 0, Size)
	b = append(append(b, signingContext...), v.Nonce[:]...)
	b = be.AppendUint64(v.Now.append(v.Since.append(b)), uint64(v.SM))
	b = append(append(b, v.Rules[:]...), v.Classes[:]...)
	b = be.AppendUint16(b, v.Ports)
	b = append(append(b, voucherState{&v}.encode()...), bit(v.Everything)|bit(v.Recheck)<<1)
	b = be.AppendUint16(be.AppendUint16(b, uint16(len(v.LIDs))), uint16(len(v.GUIDs)))
	b = append(append(b, (*taggedLIDRanges)(&v.LIDs).encode()...), (*taggedGUIDs)(&v.GUIDs).encode()...)
	m := append(masterHeader(GetResp, AttrVoucher), ed25519.Sign(key, b)...)
	return finishMaster(append(m, b[len(signingContext):]...))
}

// ParseVoucher decodes the response to either kind of request, and fails with ErrForged unless key signed it.
// With a nil key it checks no signature, which suits a capture and nothing else.
func ParseVoucher(m Message, key ed25519.PublicKey) (Voucher, error) {
	if m.IsMaster() && m.Attr() == AttrCheckIn {
		return parseCheckInAnswer(m, key)
	}
	data, err := masterData(m, AttrVoucher)
	if err != nil {
		return Voucher{}, err
	}
	signature, b := data[:ed25519.SignatureSize], data[ed25519.SignatureSize:]
	guidsAt := voucherFixedSize + 4*int(be.Uint16(b[92:]))
	end := guidsAt + 8*int(be.Uint16(b[94:]))
	if end > len(b) {
		return Voucher{}, short("a voucher", b, end)
	}
	if !signedBy(key, signingContext, b[:end], signature) {
		return Voucher{}, ErrForged
	}
	v := Voucher{
		Nonce: [16]byte(b), Since: parsePosition(b[16:]), Now: parsePosition(b[32:]), SM: GUID(be.Uint64(b[48:])),
		Rules: Digest(b[56:]), Classes: Digest(b[72:]), Ports: be.Uint16(b[88:]),
		// A kind of change that only a later release knows must not pass for none.
		Everything: b[91]&^2 != 0, Recheck: b[91]&2 != 0,
	}
	voucherState{&v}.decode(b[90:])
	(*taggedLIDRanges)(&v.LIDs).decode(b[voucherFixedSize:guidsAt])
	(*taggedGUIDs)(&v.GUIDs).decode(b[guidsAt:end])
	return v, nil
}

// signedBy reports whether key is nil, or made the signature over the context and b.
func signedBy(key ed25519.PublicKey, context string, b, signature []byte) bool {
	return key == nil || len(key) == ed25519.PublicKeySize && ed25519.Verify(key, append([]byte(context), b...), signature)
}
