package mad

// NoticeSize is a Notice's length on the wire.
const NoticeSize = 80

// Trap is the number of a generic notice. In a vendor's notice it is the device ID.
type Trap uint16

// The traps that bear on paths and subscriptions.
const (
	TrapPortUp       Trap = 64 // a GID came into service
	TrapPortDown     Trap = 65 // a GID went out of service
	TrapGroupCreated Trap = 66
	TrapGroupDeleted Trap = 67
	TrapLinkChanged  Trap = 128 // the state of some port of a switch changed
	TrapPortChanged  Trap = 144 // capabilities, description or link settings changed
	TrapAny          Trap = 0xffff
)

// IsSecurity reports whether t tells of a bad key. Only holders of the SM_Key may see these.
func (t Trap) IsSecurity() bool { return t >= 256 && t <= 259 }

// Notice tells of an event on the fabric. The SA sends it in a Report.
type Notice struct {
	Generic   bool     `json:"generic"`
	Type      uint8    `json:"type"`
	Producer  uint32   `json:"producer"` // 24 bits: the producer type, or the vendor ID
	Trap      Trap     `json:"trap"`
	IssuerLID LID      `json:"issuer_lid"`
	Toggle    bool     `json:"toggle"`
	Count     uint16   `json:"count"`
	Details   [54]byte `json:"details"`
	IssuerGID GID      `json:"issuer_gid"`
}

// ParseNotice decodes the Notice at the start of b.
func ParseNotice(b []byte) (Notice, error) {
	if len(b) < NoticeSize {
		return Notice{}, short("Notice", b, NoticeSize)
	}
	return Notice{
		Generic: b[0]>>7 != 0, Type: b[0] & 0x7f, Producer: be.Uint32(b) & 0xffffff,
		Trap: Trap(be.Uint16(b[4:])), IssuerLID: LID(be.Uint16(b[6:])),
		Toggle: b[8]>>7 != 0, Count: be.Uint16(b[8:]) & 0x7fff,
		Details: [54]byte(b[10:]), IssuerGID: GID(b[64:]),
	}, nil
}

// Append appends the notice's wire form to b.
func (n Notice) Append(b []byte) []byte {
	b = be.AppendUint32(b, uint32(bit(n.Generic)<<7|n.Type&0x7f)<<24|n.Producer&0xffffff)
	b = be.AppendUint16(b, uint16(n.Trap))
	b = be.AppendUint16(b, uint16(n.IssuerLID))
	b = be.AppendUint16(b, uint16(bit(n.Toggle))<<15|n.Count&0x7fff)
	b = append(b, n.Details[:]...)
	return append(b, n.IssuerGID[:]...)
}

// Subject returns the port or group that one of traps 64 to 67 is about.
func (n Notice) Subject() (GID, bool) {
	if !n.Generic || n.Trap < TrapPortUp || n.Trap > TrapGroupDeleted {
		return GID{}, false
	}
	return GID(n.Details[6:]), true
}

// SetSubject sets the port or group of one of traps 64 to 67.
func (n *Notice) SetSubject(g GID) { copy(n.Details[6:], g[:]) }

// Capabilities returns the port that a trap 144 is about, and the capabilities that it now has.
func (n Notice) Capabilities() (lid LID, now PortCapabilities, ok bool) {
	if !n.Generic || n.Trap != TrapPortChanged {
		return 0, 0, false
	}
	return LID(be.Uint16(n.Details[2:])), PortCapabilities(be.Uint32(n.Details[6:])), true
}

// SetCapabilities sets the port and the capabilities of a trap 144.
func (n *Notice) SetCapabilities(lid LID, now PortCapabilities) {
	be.PutUint16(n.Details[2:], uint16(lid))
	be.PutUint32(n.Details[6:], uint32(now))
}
