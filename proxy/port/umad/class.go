package umad

import (
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Management classes and their layouts, from the InfiniBand specification.
const (
	classDeviceManagement = 0x06
	firstOUIClass         = 0x30
	lastOUIClass          = 0x4f

	ouiOffset        = 37
	vendorHeaderSize = 40 // the common and RMPP headers, and the OUI
)

// class is the management class that an agent speaks.
type class port.Class

var saClass = class{Number: mad.ClassSA, Version: mad.ClassVersion}

func (c class) hasOUI() bool { return firstOUIClass <= c.Number && c.Number <= lastOUIClass }

// hasRMPP leaves Device Management out: its attributes fit one MAD, and targets treat the
// bytes of the RMPP header as reserved.
func (c class) hasRMPP() bool { return c == saClass || c.hasOUI() }

// RegisterClass implements port.ClassPort.
func (p *hcaPort) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	// The kernel says only EINVAL, as it does for a method that is taken.
	vendor := class(c).hasOUI() && c.OUI != 0 && c.OUI < 1<<24
	if !vendor && (c.Number != classDeviceManagement || c.OUI != 0) {
		return nil, fmt.Errorf("port %s: class %#02x with OUI %#06x is neither Device Management nor a vendor class with an OUI",
			p.Name(), c.Number, c.OUI)
	}
	return p.register(class(c), class(c).registration(methods), h)
}

func (c class) registration(methods []mad.Method) registration {
	r := registration{qp: port.GSIQP, class: c.Number, version: c.Version, oui: c.OUI}
	if c.hasRMPP() {
		r.rmppVersion = mad.RMPPVersion
	}
	for _, m := range methods {
		r.addMethod(m)
	}
	return r
}

// frame checks m, and returns it as the kernel takes it.
func (c class) frame(m mad.Message) (mad.Message, error) {
	if err := c.checkHeaders(m); err != nil {
		return nil, err
	}
	switch {
	case len(m) > port.MaxMessage:
		return nil, fmt.Errorf("a message of %d bytes is over the limit of %d", len(m), port.MaxMessage)
	case len(m) > mad.Size && !c.hasRMPP():
		return nil, fmt.Errorf("a message of %d bytes does not fit one MAD", len(m))
	case len(m) > mad.Size && !m.IsRMPP():
		return nil, fmt.Errorf("a message of %d bytes needs the RMPP Active flag", len(m))
	case len(m) < mad.Size && !c.hasRMPP():
		// The kernel refuses one that ends inside the class's own header.
		padded := make(mad.Message, mad.Size)
		copy(padded, m)
		return padded, nil
	}
	return m, nil
}

func (c class) checkHeaders(m mad.Message) error {
	if c == saClass {
		return m.Check()
	}
	size := mad.CommonSize
	if c.hasOUI() {
		size = vendorHeaderSize
	}
	switch {
	case len(m) < size:
		return fmt.Errorf("a message of %d bytes is %w: its headers take %d", len(m), mad.ErrShort, size)
	case m.Class() != c.Number:
		return fmt.Errorf("management class %#02x is not the agent's (%#02x)", m.Class(), c.Number)
	case c.hasOUI() && be.Uint32(m[ouiOffset-1:])&0xffffff != c.OUI:
		return fmt.Errorf("the OUI %#x is not the agent's (%#06x)", []byte(m[ouiOffset:vendorHeaderSize]), c.OUI)
	}
	return nil
}
