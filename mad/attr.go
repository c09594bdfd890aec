package mad

// Attr identifies what a MAD carries.
type Attr uint16

// The SA attributes that code here refers to. String knows the names of the others.
const (
	AttrClassPortInfo            Attr = 0x01
	AttrNotice                   Attr = 0x02
	AttrInformInfo               Attr = 0x03
	AttrNodeRecord               Attr = 0x11
	AttrPortInfoRecord           Attr = 0x12
	AttrSwitchInfoRecord         Attr = 0x14
	AttrLFTRecord                Attr = 0x15
	AttrSMInfoRecord             Attr = 0x18
	AttrLinkRecord               Attr = 0x20
	AttrGUIDInfoRecord           Attr = 0x30
	AttrServiceRecord            Attr = 0x31
	AttrPKeyTableRecord          Attr = 0x33
	AttrPathRecord               Attr = 0x35
	AttrMCMemberRecord           Attr = 0x38
	AttrMultiPathRecord          Attr = 0x3a
	AttrServiceAssociationRecord Attr = 0x3b
	AttrInformInfoRecord         Attr = 0xf3
)

var attrNames = map[Attr]string{
	AttrClassPortInfo: "ClassPortInfo", AttrNotice: "Notice", AttrInformInfo: "InformInfo",
	AttrNodeRecord: "NodeRecord", AttrPortInfoRecord: "PortInfoRecord", 0x13: "SLtoVLMappingTableRecord",
	AttrSwitchInfoRecord: "SwitchInfoRecord", AttrLFTRecord: "LinearForwardingTableRecord", 0x16: "RandomForwardingTableRecord",
	0x17: "MulticastForwardingTableRecord", AttrSMInfoRecord: "SMInfoRecord",
	AttrLinkRecord: "LinkRecord", AttrGUIDInfoRecord: "GUIDInfoRecord",
	AttrServiceRecord: "ServiceRecord", AttrPKeyTableRecord: "PKeyTableRecord", AttrPathRecord: "PathRecord",
	0x36: "VLArbitrationTableRecord", AttrMCMemberRecord: "MCMemberRecord", 0x39: "TraceRecord",
	AttrMultiPathRecord: "MultiPathRecord", AttrServiceAssociationRecord: "ServiceAssociationRecord", AttrInformInfoRecord: "InformInfoRecord",
}

// Size returns the attribute's length on the wire, or 0 for one that is opaque here.
func (a Attr) Size() int {
	switch a {
	case AttrClassPortInfo:
		return ClassPortInfoSize
	case AttrNotice:
		return NoticeSize
	case AttrInformInfo:
		return InformInfoSize
	case AttrNodeRecord:
		return NodeRecordSize
	case AttrServiceRecord:
		return ServiceRecordSize
	case AttrPathRecord:
		return PathRecordSize
	case AttrInformInfoRecord:
		return InformInfoRecordSize
	}
	return 0
}

func (a Attr) String() string { return nameOr(attrNames, a, "%#04x") }

// ParseAttr reads an attribute's name, in either case, or its number.
func ParseAttr(s string) (Attr, error) { return parseName(attrNames, s, 16, "attribute", "PathRecord") }

// MarshalText implements encoding.TextMarshaler.
func (a Attr) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Attr) UnmarshalText(b []byte) error { return unmarshal(a, b, ParseAttr) }
