package mad

// ClassPortInfoSize is a ClassPortInfo's length on the wire.
const ClassPortInfoSize = 72

// Capability2QoS is the bit of CapabilityMask2 that an SA sets while QoS is on.
const Capability2QoS uint32 = 1 << 1

// ClassPortInfo holds an SA's capabilities. Its redirection and trap addresses are
// left out: no client but libibmad follows them.
type ClassPortInfo struct {
	BaseVersion     uint8  `json:"base_version"`
	ClassVersion    uint8  `json:"class_version"`
	CapabilityMask  uint16 `json:"capability_mask"`
	CapabilityMask2 uint32 `json:"capability_mask2"` // 27 bits
	RespTime        uint8  `json:"resp_time"`
}

// ParseClassPortInfo decodes the ClassPortInfo at the start of b.
func ParseClassPortInfo(b []byte) (ClassPortInfo, error) {
	if len(b) < ClassPortInfoSize {
		return ClassPortInfo{}, short("ClassPortInfo", b, ClassPortInfoSize)
	}
	return ClassPortInfo{
		BaseVersion: b[0], ClassVersion: b[1], CapabilityMask: be.Uint16(b[2:]),
		CapabilityMask2: be.Uint32(b[4:]) >> 5, RespTime: b[7] & 0x1f,
	}, nil
}

// Append appends the attribute's wire form to b.
func (c ClassPortInfo) Append(b []byte) []byte {
	b = be.AppendUint16(append(b, c.BaseVersion, c.ClassVersion), c.CapabilityMask)
	b = be.AppendUint32(b, c.CapabilityMask2<<5|uint32(c.RespTime&0x1f))
	return append(b, make([]byte, ClassPortInfoSize-8)...)
}

// QoS reports whether the ServiceID and QoSClass of a query can change the SA's answer.
func (c ClassPortInfo) QoS() bool { return c.CapabilityMask2&Capability2QoS != 0 }
