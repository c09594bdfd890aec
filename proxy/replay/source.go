package replay

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// Source is the port that asks.
type Source struct {
	GID mad.GID
	LID mad.LID
}

// FindSource reads the trace until an answer shows a requester's GID: a path that starts
// at the LID which asked for it. A hex file has no addresses, so there any path will do.
// If choose is not nil, it selects the requests to go by.
func FindSource(trace *pcap.Reader, choose func(*pcap.Record) bool) (Source, error) {
	for {
		rec, err := trace.Next()
		if err == io.EOF || errors.Is(err, pcap.ErrCut) {
			return Source{}, errors.New("no answer in the capture holds a path from its requester, so the source port is not known")
		} else if err != nil {
			return Source{}, err
		}
		if rec.Request == nil || rec.Message.Attr() != mad.AttrPathRecord || choose != nil && !choose(rec.Request) {
			continue
		}
		for record := range rec.Message.Records() {
			if p, err := mad.ParsePathRecord(record); err == nil && (p.SLID == rec.Dst.LID || rec.Dst.LID == 0) {
				return Source{p.SGID, p.SLID}, nil
			}
		}
	}
}

// place is where a record names a port. Offset 0 is nowhere.
type place struct{ gid, lid int }

var (
	sourceAt = map[mad.Attr]place{
		mad.AttrPathRecord:     {gid: 24, lid: 42},
		mad.AttrMCMemberRecord: {gid: 16},
		mad.AttrServiceRecord:  {gid: 8},
	}
	pathDestination = place{gid: 8, lid: 40}
)

// replace puts to wherever m names s as the source, and reports whether it did. As a path's
// destination the two change places, so that a port's path to itself stays one.
func (s Source) replace(m mad.Message, to Source) (replaced bool) {
	at, ok := sourceAt[m.Attr()]
	if !ok || s == (Source{}) {
		return false
	}
	// A service's GID is the asker's when it registers, and somebody else's when it looks one up.
	if m.Attr() == mad.AttrServiceRecord && isRead(m.Method()) {
		return false
	}
	for r := range m.Records() {
		if len(r) < max(at.gid+len(s.GID), at.lid+2) || !at.replace(r, s, to) {
			continue
		}
		if replaced = true; m.Attr() == mad.AttrPathRecord && !pathDestination.replace(r, s, to) {
			pathDestination.replace(r, to, s)
		}
	}
	return replaced
}

func (at place) replace(record []byte, from, to Source) (replaced bool) {
	if from.GID != (mad.GID{}) && mad.GID(record[at.gid:]) == from.GID {
		copy(record[at.gid:], to.GID[:])
		replaced = true
	}
	if at.lid != 0 && from.LID != 0 && mad.LID(binary.BigEndian.Uint16(record[at.lid:])) == from.LID {
		binary.BigEndian.PutUint16(record[at.lid:], uint16(to.LID))
		replaced = true
	}
	return replaced
}
