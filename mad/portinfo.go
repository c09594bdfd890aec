package mad

// PortInfoRecordSize is the length of a PortInfoRecord. A table pads it to 72, and older
// SAs leave its last bytes out.
const PortInfoRecordSize = 68

// portInfoRecordUsed is the length of the part that must be there.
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

// PortInfoRecord holds the addresses, capabilities and link of a port. Its other fields are left out.
type PortInfoRecord struct {
	LID          LID              `json:"lid"` // of the end port: on a switch, that of port 0
	Port         uint8            `json:"port"`
	Prefix       uint64           `json:"prefix"`
	BaseLID      LID              `json:"base_lid"`
	Capabilities PortCapabilities `json:"capabilities"`
	LMC          uint8            `json:"lmc"`

	SMLID         LID      `json:"sm_lid,omitzero"`
	Capabilities2 uint16   `json:"capabilities2,omitzero"`
	LocalPort     uint8    `json:"local_port,omitzero"` // through which the SM read this
	State         uint8    `json:"state,omitzero"`      // as port.State counts
	SubnetTimeout uint8    `json:"subnet_timeout,omitzero"`
	Link          PortLink `json:"link,omitzero"`
}

// PortLink is what one end of a link gives a path, in the codes of PortInfo.
type PortLink struct {
	Width       uint8 `json:"width"`      // LinkWidthActive
	Speed       uint8 `json:"speed"`      // LinkSpeedActive
	ExtSpeed    uint8 `json:"ext_speed"`  // LinkSpeedExtActive
	ExtSpeed2   uint8 `json:"ext_speed2"` // LinkSpeedExtActive2
	NeighborMTU MTU   `json:"neighbor_mtu"`
	MTUCap      MTU   `json:"mtu_cap"`
	VLs         uint8 `json:"vls"` // OperationalVLs
}

// ParsePortInfoRecord decodes the PortInfoRecord at the start of b. What a short one lacks is zero.
func ParsePortInfoRecord(b []byte) (PortInfoRecord, error) {
	if len(b) < portInfoRecordUsed {
		return PortInfoRecord{}, short("PortInfoRecord", b, portInfoRecordUsed)
	}
	var r [PortInfoRecordSize]byte
	copy(r[:], b)
	return PortInfoRecord{
		LID: LID(be.Uint16(r[:])), Port: r[2], Prefix: be.Uint64(r[12:]), BaseLID: LID(be.Uint16(r[20:])),
		SMLID: LID(be.Uint16(r[22:])), Capabilities: PortCapabilities(be.Uint32(r[24:])), LocalPort: r[32],
		State: r[36] & 0xf, LMC: r[38] & 7, SubnetTimeout: r[55] & 0x1f, Capabilities2: be.Uint16(r[64:]),
		Link: PortLink{
			Width: r[35], Speed: r[39] >> 4, NeighborMTU: MTU(r[40] >> 4), MTUCap: MTU(r[45] & 0xf), VLs: r[47] >> 4,
			ExtSpeed2: r[60] >> 5 & 3, ExtSpeed: r[66] >> 4,
		},
	}, nil
}

// Append appends the record's wire form to b, without a table's padding.
func (p PortInfoRecord) Append(b []byte) []byte {
	var r [PortInfoRecordSize]byte
	be.PutUint16(r[:], uint16(p.LID))
	be.PutUint64(r[12:], p.Prefix)
	be.PutUint16(r[20:], uint16(p.BaseLID))
	be.PutUint16(r[22:], uint16(p.SMLID))
	be.PutUint32(r[24:], uint32(p.Capabilities))
	be.PutUint16(r[64:], p.Capabilities2)
	r[2], r[32], r[36], r[38], r[55] = p.Port, p.LocalPort, p.State&0xf, p.LMC&7, p.SubnetTimeout&0x1f
	l := p.Link
	r[35], r[39], r[40], r[45], r[47] = l.Width, l.Speed<<4, uint8(l.NeighborMTU)<<4, uint8(l.MTUCap)&0xf, l.VLs<<4
	r[60], r[66] = l.ExtSpeed2&3<<5, l.ExtSpeed<<4
	return append(b, r[:]...)
}
