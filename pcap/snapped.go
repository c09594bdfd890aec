package pcap

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

// leastSnapped is the part of a MAD up to its attribute, which a snapshot length of 64 leaves.
const leastSnapped = 18

// acceptSnapped makes what it can of a MAD that the capture cut short, and reports
// whether that is a message, or an RMPP packet without data.
func (r *Reader) acceptSnapped() bool {
	rec := &r.record
	size := len(rec.Message)
	if size < leastSnapped || r.frame.length <= len(r.frame.data) {
		r.stats.Damaged++
		return false
	}
	if size < mad.HeaderSize {
		r.headers = [mad.HeaderSize]byte{}
		copy(r.headers[:], rec.Message)
		rec.Message = r.headers[:]
	}
	m := rec.Message
	if m.IsRMPP() && m.RMPP().Type > mad.RMPPData {
		return true
	}
	if whole, ok := rmpp.Single(m); ok {
		rec.Message, rec.Segments = whole, 1
		return true
	}
	if record := m.Attr().Size(); m.Class() == mad.ClassSA && !m.IsRMPP() && !m.Method().IsTable() && record > 0 && len(m.Data()) >= record {
		return true // only padding is missing
	}
	r.stats.Snapped++
	rec.Incomplete = true
	// The first segment stands for its transfer.
	return !m.IsRMPP() || m.RMPP().Type != mad.RMPPData || m.RMPP().Flags&mad.RMPPFirst != 0
}
