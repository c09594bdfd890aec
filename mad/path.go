package mad

// PathRecordSize is a PathRecord's length on the wire.
const PathRecordSize = 64

// The components of a PathRecord. The ServiceID takes two bits, which go together.
const (
	PathServiceID    Mask = 3
	PathDGID         Mask = 1 << 2
	PathSGID         Mask = 1 << 3
	PathDLID         Mask = 1 << 4
	PathSLID         Mask = 1 << 5
	PathRawTraffic   Mask = 1 << 6
	PathFlowLabel    Mask = 1 << 8
	PathHopLimit     Mask = 1 << 9
	PathTClass       Mask = 1 << 10
	PathReversible   Mask = 1 << 11
	PathNumbPath     Mask = 1 << 12
	PathPKey         Mask = 1 << 13
	PathQoSClass     Mask = 1 << 14
	PathSL           Mask = 1 << 15
	PathMTUSelector  Mask = 1 << 16
	PathMTU          Mask = 1 << 17
	PathRateSelector Mask = 1 << 18
	PathRate         Mask = 1 << 19
	PathLifeSelector Mask = 1 << 20
	PathLife         Mask = 1 << 21
	PathPreference   Mask = 1 << 22
)

// QoSClass is a class of service that the SA's QoS policy may match, 12 bits.
type QoSClass uint16

// PathRecord describes a path between two ports, or asks for one.
type PathRecord struct {
	ServiceID    ServiceID `json:"service_id"`
	DGID         GID       `json:"dgid"`
	SGID         GID       `json:"sgid"`
	DLID         LID       `json:"dlid"`
	SLID         LID       `json:"slid"`
	RawTraffic   bool      `json:"raw_traffic"`
	FlowLabel    uint32    `json:"flow_label"`
	HopLimit     uint8     `json:"hop_limit"`
	TClass       uint8     `json:"tclass"`
	Reversible   bool      `json:"reversible"`
	NumbPath     uint8     `json:"numb_path"`
	PKey         PKey      `json:"pkey"`
	QoSClass     QoSClass  `json:"qos_class"`
	SL           SL        `json:"sl"`
	MTUSelector  Selector  `json:"mtu_selector"`
	MTU          MTU       `json:"mtu"`
	RateSelector Selector  `json:"rate_selector"`
	Rate         Rate      `json:"rate"`
	LifeSelector Selector  `json:"life_selector"`
	Life         uint8     `json:"life"` // PacketLifeTime: 4.096 us times 2^Life
	Preference   uint8     `json:"preference"`
}

// ParsePathRecord decodes the PathRecord at the start of b.
func ParsePathRecord(b []byte) (PathRecord, error) {
	if len(b) < PathRecordSize {
		return PathRecord{}, short("PathRecord", b, PathRecordSize)
	}
	flow, qos := be.Uint32(b[44:]), be.Uint16(b[52:])
	return PathRecord{
		ServiceID: ServiceID(be.Uint64(b)), DGID: GID(b[8:]), SGID: GID(b[24:]),
		DLID: LID(be.Uint16(b[40:])), SLID: LID(be.Uint16(b[42:])),
		RawTraffic: flow>>31 != 0, FlowLabel: flow >> 8 & 0xfffff, HopLimit: b[47], TClass: b[48],
		Reversible: b[49]>>7 != 0, NumbPath: b[49] & 0x7f, PKey: PKey(be.Uint16(b[50:])),
		QoSClass: QoSClass(qos >> 4), SL: SL(qos & 0xf),
		MTUSelector: Selector(b[54] >> 6), MTU: MTU(b[54] & 0x3f),
		RateSelector: Selector(b[55] >> 6), Rate: Rate(b[55] & 0x3f),
		LifeSelector: Selector(b[56] >> 6), Life: b[56] & 0x3f, Preference: b[57],
	}, nil
}

// Append appends the record's wire form to b.
func (p PathRecord) Append(b []byte) []byte {
	b = be.AppendUint64(b, uint64(p.ServiceID))
	b = append(b, p.DGID[:]...)
	b = append(b, p.SGID[:]...)
	b = be.AppendUint16(b, uint16(p.DLID))
	b = be.AppendUint16(b, uint16(p.SLID))
	b = be.AppendUint32(b, uint32(bit(p.RawTraffic))<<31|p.FlowLabel&0xfffff<<8|uint32(p.HopLimit))
	b = append(b, p.TClass, bit(p.Reversible)<<7|p.NumbPath&0x7f)
	b = be.AppendUint16(b, uint16(p.PKey))
	b = be.AppendUint16(b, uint16(p.QoSClass)<<4|uint16(p.SL&0xf))
	return append(b, p.MTUSelector.with(uint8(p.MTU)), p.RateSelector.with(uint8(p.Rate)),
		p.LifeSelector.with(p.Life), p.Preference, 0, 0, 0, 0, 0, 0)
}

func bit(v bool) uint8 {
	if v {
		return 1
	}
	return 0
}
