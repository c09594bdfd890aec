package mad

// Device Management is the class in which an I/O unit, such as an SRP target, tells of its
// controllers and their services. Its requests go to the unit's own port, not to the SA.
const (
	ClassDevice        = 0x06
	DeviceClassVersion = 1
	DeviceHeaderSize   = 64 // the common header, and 40 reserved bytes
)

// DeviceAttr identifies what a Device Management MAD carries. Its numbers overlap the SA's.
type DeviceAttr uint16

// The attributes of Device Management that a scan reads.
const (
	DeviceClassPortInfo       DeviceAttr = 0x01
	DeviceIOUnitInfo          DeviceAttr = 0x10
	DeviceIOControllerProfile DeviceAttr = 0x11 // the modifier is the slot
	DeviceServiceEntries      DeviceAttr = 0x12 // the modifier is a ServiceRange
)

var deviceAttrNames = map[DeviceAttr]string{
	DeviceClassPortInfo: "ClassPortInfo", 0x02: "Notice", DeviceIOUnitInfo: "IOUnitInfo",
	DeviceIOControllerProfile: "IOControllerProfile", DeviceServiceEntries: "ServiceEntries",
	0x20: "DiagnosticTimeout", 0x21: "PrepareToTest", 0x22: "TestDeviceOnce", 0x23: "TestDeviceLoop", 0x24: "DiagCode",
}

func (a DeviceAttr) String() string { return nameOr(deviceAttrNames, a, "%#04x") }

// NewDeviceRequest returns a Device Management Get.
func NewDeviceRequest(attr DeviceAttr, modifier uint32) Message {
	m := make(Message, Size)
	m[0], m[1], m[2] = BaseVersion, ClassDevice, DeviceClassVersion
	m.SetMethod(Get)
	m.SetAttr(Attr(attr))
	m.SetAttrModifier(modifier)
	return m
}

// DeviceData returns the attribute of a Device Management MAD, without copying it.
// It is empty if m ends within the header.
func (m Message) DeviceData() []byte { return m[min(len(m), DeviceHeaderSize):] }

// DeviceStatusName names a status of Device Management, whose high byte is not the SA's.
func DeviceStatusName(s Status) string {
	if s>>8 == 0 {
		return s.String()
	}
	return nameOr(map[Status]string{0x0100: "no-controller", 0x0200: "no-service-entries", 0x8000: "failure"}, s, "%#04x")
}

// Redirect is the address at which a port wants to be asked instead. A response with
// StatusRedirect carries it in a ClassPortInfo.
type Redirect struct {
	GID       GID    `json:"gid"`
	TClass    uint8  `json:"tclass"`
	SL        SL     `json:"sl"`
	FlowLabel uint32 `json:"flow_label"`
	LID       LID    `json:"lid"` // if 0, the SA has the path to GID
	PKey      PKey   `json:"pkey"`
	QP        QPN    `json:"qp"`
	QKey      uint32 `json:"qkey"`
}

// ParseRedirect decodes the redirection in the ClassPortInfo at the start of b.
func ParseRedirect(b []byte) (Redirect, error) {
	if len(b) < ClassPortInfoSize {
		return Redirect{}, short("ClassPortInfo", b, ClassPortInfoSize)
	}
	return Redirect{
		GID: GID(b[8:]), TClass: b[24], SL: SL(b[25] >> 4), FlowLabel: be.Uint32(b[24:]) & 0xfffff,
		LID: LID(be.Uint16(b[28:])), PKey: PKey(be.Uint16(b[30:])),
		QP: QPN(be.Uint32(b[32:]) & 0xffffff), QKey: be.Uint32(b[36:]),
	}, nil
}

// Append appends a ClassPortInfo that holds only the redirection to b.
func (r Redirect) Append(b []byte) []byte {
	b = append(be.AppendUint64(b, 0), r.GID[:]...)
	b = be.AppendUint32(b, uint32(r.TClass)<<24|uint32(r.SL&0xf)<<20|r.FlowLabel&0xfffff)
	b = be.AppendUint16(be.AppendUint16(b, uint16(r.LID)), uint16(r.PKey))
	b = be.AppendUint32(be.AppendUint32(b, uint32(r.QP&0xffffff)), r.QKey)
	return append(b, make([]byte, ClassPortInfoSize-40)...)
}
