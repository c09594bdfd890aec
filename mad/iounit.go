package mad

// The lengths of Device Management's attributes on the wire.
const (
	IOUnitInfoSize          = 132
	IOControllerProfileSize = 128
	ServiceEntriesSize      = ServicesPerMAD * serviceEntrySize

	// ServicesPerMAD is how many entries one ServiceEntries holds.
	ServicesPerMAD = 4

	serviceEntrySize     = 48
	serviceEntryNameSize = 40
)

// IOUnitInfo says which slots of an I/O unit hold a controller.
type IOUnitInfo struct {
	ChangeID     uint16 `json:"change_id"` // grows when the list of controllers changes
	Slots        uint8  `json:"slots"`
	DiagDeviceID bool   `json:"diag_device_id"`
	OptionROM    bool   `json:"option_rom"`
	// List has four bits for each slot, high ones first: 0 empty, 1 a controller, 15 no slot.
	List [128]byte `json:"-"`
}

// ParseIOUnitInfo decodes the IOUnitInfo at the start of b.
func ParseIOUnitInfo(b []byte) (IOUnitInfo, error) {
	if len(b) < IOUnitInfoSize {
		return IOUnitInfo{}, short("IOUnitInfo", b, IOUnitInfoSize)
	}
	return IOUnitInfo{ChangeID: be.Uint16(b), Slots: b[2], DiagDeviceID: b[3]&2 != 0, OptionROM: b[3]&1 != 0, List: [128]byte(b[4:])}, nil
}

// Append appends the attribute's wire form to b.
func (u IOUnitInfo) Append(b []byte) []byte {
	b = append(be.AppendUint16(b, u.ChangeID), u.Slots, bit(u.DiagDeviceID)<<1|bit(u.OptionROM))
	return append(b, u.List[:]...)
}

// Present returns the slots that hold a controller. The first slot is 1.
func (u IOUnitInfo) Present() []uint8 {
	var slots []uint8
	for i := range u.Slots {
		if u.List[i/2]>>(4-i%2*4)&0xf == 1 {
			slots = append(slots, i+1)
		}
	}
	return slots
}

// IOClassSRP is the I/O class of an SRP target. Those that follow the draft's revision 10 give 0xff00.
const IOClassSRP = 0x0100

// IOControllerProfile describes one controller of an I/O unit.
type IOControllerProfile struct {
	GUID              GUID   `json:"guid"`
	VendorID          uint32 `json:"vendor_id"` // 24 bits
	DeviceID          uint32 `json:"device_id"`
	DeviceVersion     uint16 `json:"device_version"`
	SubsystemVendorID uint32 `json:"subsystem_vendor_id"` // 24 bits
	SubsystemID       uint32 `json:"subsystem_id"`
	IOClass           uint16 `json:"io_class"`
	IOSubclass        uint16 `json:"io_subclass"`
	Protocol          uint16 `json:"protocol"`
	ProtocolVersion   uint16 `json:"protocol_version"`
	SendQueueDepth    uint16 `json:"send_queue_depth"`
	RDMAReadDepth     uint8  `json:"rdma_read_depth"`
	SendSize          uint32 `json:"send_size"`
	RDMASize          uint32 `json:"rdma_size"`
	Operations        uint8  `json:"operations"` // a bit for each kind of transfer
	ServiceEntries    uint8  `json:"service_entries"`
	ID                string `json:"id"` // any bytes that the target chose: quote before printing
}

// ParseIOControllerProfile decodes the IOControllerProfile at the start of b.
func ParseIOControllerProfile(b []byte) (IOControllerProfile, error) {
	if len(b) < IOControllerProfileSize {
		return IOControllerProfile{}, short("IOControllerProfile", b, IOControllerProfileSize)
	}
	return IOControllerProfile{
		GUID: GUID(be.Uint64(b)), VendorID: be.Uint32(b[8:]) >> 8, DeviceID: be.Uint32(b[12:]), DeviceVersion: be.Uint16(b[16:]),
		SubsystemVendorID: be.Uint32(b[20:]) >> 8, SubsystemID: be.Uint32(b[24:]),
		IOClass: be.Uint16(b[28:]), IOSubclass: be.Uint16(b[30:]), Protocol: be.Uint16(b[32:]), ProtocolVersion: be.Uint16(b[34:]),
		SendQueueDepth: be.Uint16(b[40:]), RDMAReadDepth: b[43], SendSize: be.Uint32(b[44:]), RDMASize: be.Uint32(b[48:]),
		Operations: b[52], ServiceEntries: b[54], ID: parseText(b[64:]),
	}, nil
}

// Append appends the attribute's wire form to b.
func (p IOControllerProfile) Append(b []byte) []byte {
	b = be.AppendUint64(b, uint64(p.GUID))
	b = be.AppendUint32(be.AppendUint32(b, p.VendorID<<8), p.DeviceID)
	b = append(be.AppendUint16(b, p.DeviceVersion), 0, 0)
	b = be.AppendUint32(be.AppendUint32(b, p.SubsystemVendorID<<8), p.SubsystemID)
	b = be.AppendUint16(be.AppendUint16(b, p.IOClass), p.IOSubclass)
	b = be.AppendUint16(be.AppendUint16(b, p.Protocol), p.ProtocolVersion)
	b = append(be.AppendUint16(append(b, 0, 0, 0, 0), p.SendQueueDepth), 0, p.RDMAReadDepth)
	b = be.AppendUint32(be.AppendUint32(b, p.SendSize), p.RDMASize)
	b = append(append(b, p.Operations, 0, p.ServiceEntries), make([]byte, 9)...)
	return appendText(b, p.ID)
}

// ServiceEntry is a service of an I/O controller.
type ServiceEntry struct {
	Name string    `json:"name"` // any bytes that the target chose: quote before printing
	ID   ServiceID `json:"service_id"`
}

// ServiceEntries holds the entries of a ServiceRange from its start. The rest mean nothing.
type ServiceEntries [ServicesPerMAD]ServiceEntry

// ParseServiceEntries decodes the ServiceEntries at the start of b.
func ParseServiceEntries(b []byte) (entries ServiceEntries, err error) {
	if len(b) < ServiceEntriesSize {
		return entries, short("ServiceEntries", b, ServiceEntriesSize)
	}
	for i := range entries {
		entry := b[i*serviceEntrySize:]
		entries[i] = ServiceEntry{untilNUL(entry[:serviceEntryNameSize]), ServiceID(be.Uint64(entry[serviceEntryNameSize:]))}
	}
	return entries, nil
}

// Append appends the attribute's wire form to b.
func (s ServiceEntries) Append(b []byte) []byte {
	for _, entry := range s {
		var name [serviceEntryNameSize]byte
		copy(name[:], entry.Name)
		b = be.AppendUint64(append(b, name[:]...), uint64(entry.ID))
	}
	return b
}

// ServiceRange chooses entries of the controller in a slot. The first entry is 0.
type ServiceRange struct {
	Slot        uint16
	First, Last uint8
}

// ParseServiceRange decodes the attribute modifier of ServiceEntries.
func ParseServiceRange(modifier uint32) ServiceRange {
	return ServiceRange{Slot: uint16(modifier >> 16), Last: uint8(modifier >> 8), First: uint8(modifier)}
}

// Modifier returns the attribute modifier that asks for r.
func (r ServiceRange) Modifier() uint32 {
	return uint32(r.Slot)<<16 | uint32(r.Last)<<8 | uint32(r.First)
}

// Len returns how many entries of a response belong to r.
func (r ServiceRange) Len() int { return min(max(int(r.Last)-int(r.First)+1, 0), ServicesPerMAD) }
