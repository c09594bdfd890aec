package mad

// Lengths on the wire.
const (
	InformInfoSize       = 36
	InformInfoRecordSize = 60
)

// InformSubscriberGID is the component of an InformInfoRecord that names the subscriber.
const InformSubscriberGID Mask = 1

// The wildcards of an InformInfo, beside TrapAny.
const (
	AnyLID      LID    = 0xffff
	AnyType     uint16 = 0xffff
	AnyProducer uint32 = 0xffffff
)

// InformInfo subscribes to notices, or ends a subscription.
type InformInfo struct {
	GID       GID    `json:"gid"`       // the issuer; if zero, the LID range applies
	LIDBegin  LID    `json:"lid_begin"` // AnyLID for every issuer
	LIDEnd    LID    `json:"lid_end"`
	Generic   bool   `json:"generic"`
	Subscribe bool   `json:"subscribe"`
	Type      uint16 `json:"type"`
	Trap      Trap   `json:"trap"`
	QPN       QPN    `json:"qpn"`
	RespTime  uint8  `json:"resp_time"`
	Producer  uint32 `json:"producer"`
}

// ParseInformInfo decodes the InformInfo at the start of b.
func ParseInformInfo(b []byte) (InformInfo, error) {
	if len(b) < InformInfoSize {
		return InformInfo{}, short("InformInfo", b, InformInfoSize)
	}
	return InformInfo{
		GID: GID(b), LIDBegin: LID(be.Uint16(b[16:])), LIDEnd: LID(be.Uint16(b[18:])),
		Generic: b[22] != 0, Subscribe: b[23] != 0, Type: be.Uint16(b[24:]), Trap: Trap(be.Uint16(b[26:])),
		QPN: QPN(be.Uint32(b[28:]) >> 8), RespTime: b[31] & 0x1f, Producer: be.Uint32(b[32:]) & 0xffffff,
	}, nil
}

// Append appends the attribute's wire form to b.
func (i InformInfo) Append(b []byte) []byte {
	b = append(b, i.GID[:]...)
	b = be.AppendUint16(b, uint16(i.LIDBegin))
	b = be.AppendUint16(b, uint16(i.LIDEnd))
	b = append(b, 0, 0, bit(i.Generic), bit(i.Subscribe))
	b = be.AppendUint16(b, i.Type)
	b = be.AppendUint16(b, uint16(i.Trap))
	b = be.AppendUint32(b, uint32(i.QPN)<<8|uint32(i.RespTime&0x1f))
	return be.AppendUint32(b, i.Producer&0xffffff)
}

// Matches reports whether an SA would report n to a subscriber of i. The GID and the
// LID range select the issuer, which for traps 64 to 67 is the SM, not their Subject.
func (i InformInfo) Matches(n Notice) bool {
	if i.GID != (GID{}) {
		if i.GID != n.IssuerGID {
			return false
		}
	} else if i.LIDBegin != AnyLID && (n.IssuerLID < i.LIDBegin || n.IssuerLID > i.LIDEnd) {
		return false
	}
	return i.Generic == n.Generic &&
		(i.Type == AnyType || i.Type == uint16(n.Type)) &&
		(i.Trap == TrapAny || i.Trap == n.Trap) &&
		(i.Producer == AnyProducer || i.Producer == n.Producer)
}

// InformInfoRecord is a subscription as the SA holds it.
type InformInfoRecord struct {
	Subscriber GID        `json:"subscriber"`
	Enum       uint16     `json:"enum"`
	Info       InformInfo `json:"info"`
}

// ParseInformInfoRecord decodes the InformInfoRecord at the start of b.
func ParseInformInfoRecord(b []byte) (InformInfoRecord, error) {
	if len(b) < InformInfoRecordSize {
		return InformInfoRecord{}, short("InformInfoRecord", b, InformInfoRecordSize)
	}
	info, err := ParseInformInfo(b[24:])
	return InformInfoRecord{Subscriber: GID(b), Enum: be.Uint16(b[16:]), Info: info}, err
}

// Append appends the record's wire form to b, without a table's padding.
func (r InformInfoRecord) Append(b []byte) []byte {
	b = be.AppendUint16(append(b, r.Subscriber[:]...), r.Enum)
	return r.Info.Append(append(b, 0, 0, 0, 0, 0, 0))
}
