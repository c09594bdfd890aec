package mad

// The records from which the fabric's shape is read. Each Append writes a record without
// the padding to 8 bytes that it has in a table.

// The records' lengths on the wire.
const (
	LinkRecordSize      = 6
	LFTRecordSize       = 72
	PKeyTableRecordSize = 72
	GUIDInfoRecordSize  = 72
	SMInfoRecordSize    = 25
)

// The components by which these records, and PortInfoRecords, are looked up.
const (
	RecordLID   Mask = 1 << 0 // the LID that each begins with
	RecordBlock Mask = 1 << 1 // of an LFTRecord, a PKeyTableRecord or a GUIDInfoRecord
)

// LinkRecord is one direction of a cable.
type LinkRecord struct {
	FromLID  LID   `json:"from_lid"`
	FromPort uint8 `json:"from_port"`
	ToPort   uint8 `json:"to_port"`
	ToLID    LID   `json:"to_lid"`
}

// ParseLinkRecord decodes the LinkRecord at the start of b.
func ParseLinkRecord(b []byte) (LinkRecord, error) {
	if len(b) < LinkRecordSize {
		return LinkRecord{}, short("LinkRecord", b, LinkRecordSize)
	}
	return LinkRecord{LID(be.Uint16(b)), b[2], b[3], LID(be.Uint16(b[4:]))}, nil
}

// Append appends the record's wire form to b.
func (l LinkRecord) Append(b []byte) []byte {
	return be.AppendUint16(append(be.AppendUint16(b, uint16(l.FromLID)), l.FromPort, l.ToPort), uint16(l.ToLID))
}

// SwitchInfoRecord describes a switch. Its other fields are left out.
type SwitchInfoRecord struct {
	LID LID `json:"lid"`
	Top LID `json:"top"` // LinearFDBTop: the highest LID that it forwards
}

// ParseSwitchInfoRecord decodes the SwitchInfoRecord at the start of b.
func ParseSwitchInfoRecord(b []byte) (SwitchInfoRecord, error) {
	const used = 12
	if len(b) < used {
		return SwitchInfoRecord{}, short("SwitchInfoRecord", b, used)
	}
	return SwitchInfoRecord{LID(be.Uint16(b)), LID(be.Uint16(b[10:]))}, nil
}

const (
	// LFTBlockSize is the number of LIDs in an LFTRecord.
	LFTBlockSize = 64
	// NoRoute is the port of a LID that a switch does not forward.
	NoRoute = 0xff
)

// LFTRecord is a block of a switch's linear forwarding table.
type LFTRecord struct {
	LID   LID                 `json:"lid"` // the switch's
	Block uint16              `json:"block"`
	Ports [LFTBlockSize]uint8 `json:"ports"` // by which the LIDs from Block*LFTBlockSize on leave
}

// ParseLFTRecord decodes the LFTRecord at the start of b.
func ParseLFTRecord(b []byte) (LFTRecord, error) {
	if len(b) < LFTRecordSize {
		return LFTRecord{}, short("LinearForwardingTableRecord", b, LFTRecordSize)
	}
	return LFTRecord{LID(be.Uint16(b)), be.Uint16(b[2:]), [LFTBlockSize]uint8(b[8:])}, nil
}

// Append appends the record's wire form to b.
func (l LFTRecord) Append(b []byte) []byte {
	b = be.AppendUint16(be.AppendUint16(b, uint16(l.LID)), l.Block)
	return append(append(b, 0, 0, 0, 0), l.Ports[:]...)
}

// PKeyTableRecord is a block of a port's P_Key table. OpenSM gives it only for its SA key.
type PKeyTableRecord struct {
	LID   LID      `json:"lid"`
	Block uint16   `json:"block"`
	Port  uint8    `json:"port"`
	PKeys [32]PKey `json:"pkeys"` // 0 where there is none
}

// ParsePKeyTableRecord decodes the PKeyTableRecord at the start of b.
func ParsePKeyTableRecord(b []byte) (PKeyTableRecord, error) {
	if len(b) < PKeyTableRecordSize {
		return PKeyTableRecord{}, short("PKeyTableRecord", b, PKeyTableRecordSize)
	}
	r := PKeyTableRecord{LID: LID(be.Uint16(b)), Block: be.Uint16(b[2:]), Port: b[4]}
	for i := range r.PKeys {
		r.PKeys[i] = PKey(be.Uint16(b[8+2*i:]))
	}
	return r, nil
}

// Append appends the record's wire form to b.
func (p PKeyTableRecord) Append(b []byte) []byte {
	b = append(be.AppendUint16(be.AppendUint16(b, uint16(p.LID)), p.Block), p.Port, 0, 0, 0)
	for _, pkey := range p.PKeys {
		b = be.AppendUint16(b, uint16(pkey))
	}
	return b
}

// GUIDInfoRecord is a block of a port's GUIDs. The first of block 0 is the port's own, and
// all others are aliases.
type GUIDInfoRecord struct {
	LID   LID     `json:"lid"`
	Block uint8   `json:"block"`
	GUIDs [8]GUID `json:"guids"` // 0 where there is none
}

// ParseGUIDInfoRecord decodes the GUIDInfoRecord at the start of b.
func ParseGUIDInfoRecord(b []byte) (GUIDInfoRecord, error) {
	if len(b) < GUIDInfoRecordSize {
		return GUIDInfoRecord{}, short("GUIDInfoRecord", b, GUIDInfoRecordSize)
	}
	r := GUIDInfoRecord{LID: LID(be.Uint16(b)), Block: b[2]}
	for i := range r.GUIDs {
		r.GUIDs[i] = GUID(be.Uint64(b[8+8*i:]))
	}
	return r, nil
}

// Append appends the record's wire form to b.
func (g GUIDInfoRecord) Append(b []byte) []byte {
	b = append(be.AppendUint16(b, uint16(g.LID)), g.Block, 0, 0, 0, 0, 0)
	for _, guid := range g.GUIDs {
		b = be.AppendUint64(b, uint64(guid))
	}
	return b
}

// SMState is the role that an SM has in its subnet.
type SMState uint8

// The roles of an SM.
const (
	SMNotActive SMState = iota
	SMDiscovering
	SMStandby
	SMMaster
)

// SMInfoRecord describes an SM. Its SM_Key is left out.
type SMInfoRecord struct {
	LID      LID     `json:"lid"`
	GUID     GUID    `json:"guid"`
	ActCount uint32  `json:"act_count"` // grows with each SMP that the SM sends
	Priority uint8   `json:"priority"`
	State    SMState `json:"state"`
}

// ParseSMInfoRecord decodes the SMInfoRecord at the start of b.
func ParseSMInfoRecord(b []byte) (SMInfoRecord, error) {
	if len(b) < SMInfoRecordSize {
		return SMInfoRecord{}, short("SMInfoRecord", b, SMInfoRecordSize)
	}
	return SMInfoRecord{LID(be.Uint16(b)), GUID(be.Uint64(b[4:])), be.Uint32(b[20:]), b[24] >> 4, SMState(b[24] & 0xf)}, nil
}

// Append appends the record's wire form to b.
func (s SMInfoRecord) Append(b []byte) []byte {
	var r [SMInfoRecordSize]byte
	be.PutUint16(r[:], uint16(s.LID))
	be.PutUint64(r[4:], uint64(s.GUID))
	be.PutUint32(r[20:], s.ActCount)
	r[24] = s.Priority<<4 | uint8(s.State&0xf)
	return append(b, r[:]...)
}
