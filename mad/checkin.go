package mad

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
)

// CheckIn asks the master what has changed. Unlike a VoucherRequest, it and its answer can grow.
type CheckIn struct {
	Nonce [16]byte `json:"nonce"`
	Since Position `json:"since"` // of the node's last voucher
	GUID  GUID     `json:"guid"`  // 0 for a probe, which the master does not list

	// Report may be nil, and the master then keeps the node's last one.
	Report *NodeReport `json:"report,omitempty"`
	// Wanted is the tables that the master is asked to share.
	Wanted []TableShape `json:"wanted,omitempty"`
}

// fields has those of the report too, if there is one. The two share their tags.
func (c *CheckIn) fields() []taggedField {
	own := []taggedField{{0x30, (*taggedList[TableShape])(&c.Wanted)}}
	if c.Report == nil {
		return own
	}
	return append(c.Report.fields(), own...)
}

// NodeReport is what a port of a node tells the master about itself. Its digests and texts
// are cut to fit, and the texts are any bytes: quote them before printing.
type NodeReport struct {
	Host    string `json:"host"`
	Port    string `json:"port"`
	Version string `json:"version"`
	Hits    uint64 `json:"hits"`
	Policy  Digest `json:"policy"` // of the node's configuration
	Rules   Digest `json:"rules"`  // of the master's rules that it holds

	Problems []string `json:"problems,omitempty"` // the worst first
	// ByAddress means that the node was told where its masters are. Any other asks at the SM's LID.
	ByAddress bool `json:"by_address,omitzero"`

	Denied      uint64       `json:"denied,omitzero"`      // queries, by rules
	Comparisons uint64       `json:"comparisons,omitzero"` // of a held answer with the SA's
	Differences uint64       `json:"differences,omitzero"` // among those, which nothing had announced
	Shadow      ShadowReport `json:"shadow,omitzero"`
	Keys        []byte       `json:"keys,omitempty"` // the KeyFingerprint of each that it takes
}

// ShadowReport is what the cache of a port in shadow mode would have done.
type ShadowReport struct {
	On                bool   `json:"on"`
	Queries           uint64 `json:"queries"`
	WouldHit          uint64 `json:"would_hit"`
	WouldDiffer       uint64 `json:"would_differ"`
	WouldRewrite      uint64 `json:"would_rewrite"`
	WouldDeny         uint64 `json:"would_deny"`
	SavedMicroseconds int64  `json:"saved_us"` // of the SA's time
}

// KeyFingerprintSize is the length of a KeyFingerprint.
const KeyFingerprintSize = 8

// KeyFingerprint returns a short name for a master's key.
func KeyFingerprint(key ed25519.PublicKey) []byte {
	sum := sha256.Sum256(key)
	return sum[:KeyFingerprintSize]
}

func (r *NodeReport) fields() []taggedField {
	return []taggedField{
		{0x01, (*taggedText)(&r.Host)},
		{0x02, (*taggedText)(&r.Port)},
		{0x03, (*taggedText)(&r.Version)},
		{0x04, numberAt(&r.Hits)},
		{0x05, (*taggedShortDigest)(&r.Policy)},
		{0x06, (*taggedShortDigest)(&r.Rules)},
		{0x07, (*taggedTexts)(&r.Problems)},
		{0x20, (*taggedFlag)(&r.ByAddress)},

		{0x10, numberAt(&r.Denied)},
		{0x11, numberAt(&r.Comparisons)},
		{0x12, numberAt(&r.Differences)},
		{0x13, (*taggedBytes)(&r.Keys)},
		{0x14, (*taggedFlag)(&r.Shadow.On)},
		{0x15, numberAt(&r.Shadow.Queries)},
		{0x16, numberAt(&r.Shadow.WouldHit)},
		{0x17, numberAt(&r.Shadow.WouldDiffer)},
		{0x18, numberAt(&r.Shadow.WouldRewrite)},
		{0x19, numberAt(&r.Shadow.WouldDeny)},
		{0x1a, (*taggedSigned)(&r.Shadow.SavedMicroseconds)},
	}
}

// checkInFixedSize covers the nonce, the position, the GUID, and whether a report follows.
const checkInFixedSize = 41

// Message returns the check-in as a Get, which a long report makes longer than one MAD.
func (c CheckIn) Message() Message {
	m := c.Since.append(append(masterHeader(Get, AttrCheckIn), c.Nonce[:]...))
	m = append(be.AppendUint64(m, uint64(c.GUID)), bit(c.Report != nil))
	return finishMaster(appendTagged(m, c.fields()))
}

// ParseCheckIn decodes a request, or a refusal, which echoes its start and no report.
func ParseCheckIn(m Message) (CheckIn, error) {
	b, err := masterData(m, AttrCheckIn)
	if err != nil {
		return CheckIn{}, err
	}
	c := CheckIn{Nonce: [16]byte(b), Since: parsePosition(b[16:]), GUID: GUID(be.Uint64(b[32:]))}
	if m.Method().IsResponse() {
		return c, nil
	}
	if b[40]&1 != 0 {
		c.Report = new(NodeReport)
	}
	if _, _, err := parseTagged(b[checkInFixedSize:], c.fields()); err != nil {
		return CheckIn{}, fmt.Errorf("a node's report: %w", err)
	}
	return c, nil
}

func (v *Voucher) fields() []taggedField {
	return []taggedField{
		{0x01, numberAt(&v.Ports)},
		{0x02, voucherState{v}},
		{0x03, (*taggedDigest)(&v.Rules)},
		{0x04, (*taggedDigest)(&v.Classes)},
		{0x05, (*taggedDigest)(&v.Reading)},
		{0x06, (*taggedDigest)(&v.FirstReading)},

		{0x30, numberAt(&v.Edition)},
		{0x31, (*taggedDigest)(&v.PortList)},
		{0x32, (*taggedList[Offer])(&v.Offers)},
		{0x33, (*taggedLIDRanges)(&v.Outdated)},
		{criticalTag | 0x01, (*taggedFlag)(&v.Everything)},
		{criticalTag | 0x02, (*taggedFlag)(&v.Recheck)},
		{criticalTag | 0x03, (*taggedLIDRanges)(&v.LIDs)},
		{criticalTag | 0x04, (*taggedGUIDs)(&v.GUIDs)},
	}
}

// voucherState is the coverage and the QoS mode, as bits of one byte. Other bits are ignored.
type voucherState struct{ *Voucher }

func (s voucherState) encode() []byte {
	return []byte{bit(s.FullCoverage) | bit(s.QoSKnown)<<1 | bit(s.QoS)<<2}
}

func (s voucherState) decode(b []byte) bool {
	if len(b) == 0 {
		return false
	}
	s.FullCoverage, s.QoSKnown, s.QoS = b[0]&1 != 0, b[0]&2 != 0, b[0]&4 != 0
	return true
}

// The answer to a check-in is a signature, the nonce, two positions, the SM's GUID and the fields.
const (
	checkInAnswerFixedSize = 56
	checkInSigningContext  = "saproxy voucher 2\x00"
)

// CheckInMessage returns the voucher as the GetResp to a CheckIn, signed with key.
func (v Voucher) CheckInMessage(key ed25519.PrivateKey) Message {
	b := append(append(make([]byte, 0, Size), checkInSigningContext...), v.Nonce[:]...)
	b = appendTagged(be.AppendUint64(v.Now.append(v.Since.append(b)), uint64(v.SM)), v.fields())
	m := append(masterHeader(GetResp, AttrCheckIn), ed25519.Sign(key, b)...)
	return finishMaster(append(m, bytes.TrimPrefix(b, []byte(checkInSigningContext))...))
}

func parseCheckInAnswer(m Message, key ed25519.PublicKey) (Voucher, error) {
	data, err := masterData(m, AttrCheckIn)
	if err != nil {
		return Voucher{}, err
	}
	signature, b := data[:ed25519.SignatureSize], data[ed25519.SignatureSize:]
	v := Voucher{Nonce: [16]byte(b), Since: parsePosition(b[16:]), Now: parsePosition(b[32:]), SM: GUID(be.Uint64(b[48:]))}
	size, unknownChange, err := parseTagged(b[checkInAnswerFixedSize:], v.fields())
	if err != nil {
		return Voucher{}, fmt.Errorf("a voucher: %w", err)
	}
	if !signedBy(key, checkInSigningContext, b[:checkInAnswerFixedSize+size], signature) {
		return Voucher{}, ErrForged
	}
	// A kind of change that only a later release knows must not pass for none.
	v.Everything = v.Everything || unknownChange
	return v, nil
}
