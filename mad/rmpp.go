package mad

// RMPPVersion is the only version of the Reliable Multi-Packet Protocol.
const RMPPVersion = 1

// RMPPType tells the packets of an RMPP transfer apart.
type RMPPType uint8

// The types of RMPP packets.
const (
	RMPPData  RMPPType = 1
	RMPPAck   RMPPType = 2
	RMPPStop  RMPPType = 3
	RMPPAbort RMPPType = 4
)

// RMPPFlags are the low three bits of the byte shared with RRespTime.
type RMPPFlags uint8

// The RMPP flags. Without RMPPActive, the rest of the RMPP header means nothing.
const (
	RMPPActive RMPPFlags = 1 << iota
	RMPPFirst
	RMPPLast
)

// RMPPStatus is the reason in a STOP or ABORT.
type RMPPStatus uint8

// RMPPHeader is bytes 24 to 35 of an SA MAD.
type RMPPHeader struct {
	Version  uint8
	Type     RMPPType
	RespTime uint8 // 5 bits
	Flags    RMPPFlags
	Status   RMPPStatus
	Segment  uint32
	Length   uint32 // PayloadLength in DATA, NewWindowLast in an ACK
}

// IsRMPP reports whether the Active flag is set.
func (m Message) IsRMPP() bool { return RMPPFlags(m[26])&RMPPActive != 0 }

// RMPP returns the RMPP header.
func (m Message) RMPP() RMPPHeader {
	return RMPPHeader{
		Version: m[24], Type: RMPPType(m[25]), RespTime: m[26] >> 3, Flags: RMPPFlags(m[26] & 7),
		Status: RMPPStatus(m[27]), Segment: be.Uint32(m[28:]), Length: be.Uint32(m[32:]),
	}
}

// SetRMPP sets the RMPP header.
func (m Message) SetRMPP(h RMPPHeader) {
	m[24], m[25], m[26], m[27] = h.Version, byte(h.Type), h.RespTime<<3|byte(h.Flags&7), byte(h.Status)
	be.PutUint32(m[28:], h.Segment)
	be.PutUint32(m[32:], h.Length)
}
