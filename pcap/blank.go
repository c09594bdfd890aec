package pcap

import "github.com/saproxy/saproxy/mad"

// Blank zeroes the secrets in m, which has whole headers: the SM_Key, and the
// ServiceKeys, M_Keys and SM_Keys in its records. It takes a whole message, or one RMPP segment.
func Blank(m mad.Message) {
	if m.Class() != mad.ClassSA {
		return
	}
	m.SetSMKey(0)
	var at, size int
	switch m.Attr() {
	case mad.AttrServiceRecord:
		at, size = 32, 16
	case mad.AttrServiceAssociationRecord:
		at, size = 0, 16
	case mad.AttrPortInfoRecord:
		at, size = 4, 8
	case mad.AttrSMInfoRecord:
		at, size = 12, 8
	default:
		return
	}
	// Not Records: an error echoes its request's record, and a cut table ends in part of one.
	data, stride := m.Data(), m.Stride()
	if !m.Method().IsTable() || stride == 0 {
		stride = len(data)
	}
	if h := m.RMPP(); len(m) == mad.Size && m.IsRMPP() && h.Type == mad.RMPPData && h.Segment > 1 {
		if m.Stride() == 0 {
			clear(data) // the keys could be anywhere
			return
		}
		// The segment starts inside a record, whose key may reach into it.
		at -= int(uint64(h.Segment-1) * mad.DataSize % uint64(stride))
	}
	for ; at < len(data); at += stride {
		clear(data[max(at, 0):max(0, min(at+size, len(data)))])
	}
}
