package port

import "github.com/saproxy/saproxy/mad"

// Class is a management class on the general services interface, other than the SA's.
type Class struct {
	Number  uint8  // MgmtClass
	Version uint8  // ClassVersion
	OUI     uint32 // of a vendor class from 0x30 to 0x4f; else 0
}

// ClassPort is implemented by ports that carry other classes than the SA's.
type ClassPort interface {
	// RegisterClass is Port.Register for the given class. A method has one owner per port
	// and class. The agent's messages start with the common MAD header, of which mad.Message
	// reads the method, status, TID and attribute, and have no SA header. Those of Device
	// Management and of vendor classes with an OUI may go by RMPP, as the SA's do.
	RegisterClass(c Class, h Handler, methods ...mad.Method) (Agent, error)
}
