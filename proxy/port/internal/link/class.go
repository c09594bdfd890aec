package link

import (
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/rmpp"
)

// saClass is the class of Register's agents. They get requests of any class version.
var saClass = port.Class{Number: mad.ClassSA}

// The classes of subnet management, which go by QP 0.
const lidRouted, directedRoute = 0x01, 0x81

// ouiOffset is where the three bytes of a vendor's OUI lie.
const ouiOffset = 37

func hasOUI(class uint8) bool { return class >= 0x30 && class <= 0x4f }

func checkClass(c port.Class) error {
	switch {
	case c.Number == 0, c.Number == lidRouted, c.Number == directedRoute, c.Number == mad.ClassSA:
		return fmt.Errorf("cannot register management class %#02x: it is the SA's, or not a general service", c.Number)
	case hasOUI(c.Number) != (c.OUI != 0), c.OUI >= 1<<24:
		return fmt.Errorf("cannot register management class %#02x with OUI %#06x: classes 0x30 to 0x4f take one of 24 bits, and no others do", c.Number, c.OUI)
	}
	return nil
}

// classOf returns the class whose agents may own the request p.
func classOf(p mad.Message) port.Class {
	if p.Class() == mad.ClassSA {
		return saClass
	}
	c := port.Class{Number: p.Class(), Version: p.ClassVersion()}
	if hasOUI(c.Number) && len(p) >= ouiOffset+3 {
		c.OUI = uint32(p[ouiOffset])<<16 | uint32(p[ouiOffset+1])<<8 | uint32(p[ouiOffset+2])
	}
	return c
}

// isRMPP reports whether m has an RMPP header with the Active flag.
func isRMPP(m mad.Message) bool {
	size := rmpp.HeaderSize(m.Class())
	return size > 0 && len(m) >= size && m.IsRMPP()
}

// bounce does what Linux does with a Get or a Set that nobody owns: it sends it back as
// a response, with an error status. The SA's class is left out, as nobody owns its methods
// on a node whose proxy is away, and under ibsim such a node is silent.
func (l *Link) bounce(p mad.Message, from port.Addr) {
	if p.Class() == mad.ClassSA || p.Method() != mad.Get && p.Method() != mad.Set {
		return
	}
	echo := mad.Message(append(l.buf[:0], p...))
	echo.SetMethod(mad.GetResp)
	echo.SetStatus(mad.StatusUnsupportedAttr)
	l.transmit(echo, from)
}
