package mad

// PortInfoRecordSize is the length of a PortInfoRecord. A table pads it to 72, and older
// SAs leave its last bytes out.
const PortInfoRecordSize = 68

// portInfoRecordUsed is the length of the part that is decoded.
const portInfoRecordUsed = 40

// The components of a PortInfoRecord that lookups use.
const (
	PortInfoLID          Mask = 1 << 0
	PortInfoCapabilities Mask = 1 << 7
)

const (
	// CapabilityMatch is the bit of an SA's CapabilityMask that says it knows MatchCapabilities.
	CapabilityMatch uint16 = 1 << 13
	// MatchCapabilities is the attribute modifier with which a PortInfoRecord query finds
	// the ports that have at least the given capabilities, instead of exactly those.
	MatchCapabilities uint32 = 1 << 31
)

// PortCapabilities is a port's CapabilityMask.
type PortCapabilities uint32

// PortManagesDevices marks the port of an I/O unit, which answers Device Management.
const PortManagesDevices PortCapabilities = 1 << 19

// PortInfoRecord holds the addresses and capabilities of a port. Its other fields are left out.
type PortInfoRecord struct {
	LID          LID              `json:"lid"` // of the end port: on a switch, that of port 0
	Port         uint8            `json:"port"`
	Prefix       uint64           `json:"prefix"`
	BaseLID      LID              `json:"base_lid"`
	Capabilities PortCapabilities `json:"capabilities"`
	LMC          uint8            `json:"lmc"`
}

// ParsePortInfoRecord decodes the PortInfoRecord at the start of b.
func ParsePortInfoRecord(b []byte) (PortInfoRecord, error) {
	if len(b) < portInfoRecordUsed {
		return PortInfoRecord{}, short("PortInfoRecord", b, portInfoRecordUsed)
	}
	return PortInfoRecord{
		LID: LID(be.Uint16(b)), Port: b[2], Prefix: be.Uint64(b[12:]), BaseLID: LID(be.Uint16(b[20:])),
		Capabilities: PortCapabilities(be.Uint32(b[24:])), LMC: b[38] & 7,
	}, nil
}

// Append appends the record's wire form to b, without a table's padding.
func (p PortInfoRecord) Append(b []byte) []byte {
	var r [PortInfoRecordSize]byte
	be.PutUint16(r[:], uint16(p.LID))
	be.PutUint64(r[12:], p.Prefix)
	be.PutUint16(r[20:], uint16(p.BaseLID))
	be.PutUint32(r[24:], uint32(p.Capabilities))
	r[2], r[38] = p.Port, p.LMC&7
	return append(b, r[:]...)
}
