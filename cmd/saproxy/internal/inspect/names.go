package inspect

import (
	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// Names names ports, in text that is safe for a terminal. Its zero value names none.
type Names struct{ *names.Directory }

// Learn takes what an answer says about ports: their descriptions, and their LIDs.
func (n Names) Learn(r *pcap.Record) {
	if n.Directory != nil && r.Message.Class() == mad.ClassSA && r.Message.Method().IsResponse() {
		n.learn(r.Message)
	}
}

func (n Names) learn(m mad.Message) {
	for record := range m.Records() {
		switch m.Attr() {
		case mad.AttrNodeRecord:
			if node, err := mad.ParseNodeRecord(record); err == nil {
				n.Add(node)
			}
		case mad.AttrPathRecord:
			// A routed path has a router's LID, and an alias GUID has no name of its own.
			if p, err := mad.ParsePathRecord(record); err == nil && p.HopLimit <= 1 {
				n.addLID(p.SLID, p.SGID)
				n.addLID(p.DLID, p.DGID)
			}
		}
	}
}

func (n Names) addLID(lid mad.LID, gid mad.GID) {
	if n.LID(lid) == "" || n.GID(gid) != "" {
		n.AddLID(lid, gid.GUID())
	}
}

func (n Names) ofLID(lid mad.LID) string {
	if n.Directory == nil {
		return ""
	}
	return view.Text(n.LID(lid))
}

func (n Names) of(d destination) string {
	if d.lid != 0 {
		return n.ofLID(d.lid)
	}
	return view.Text(n.GID(d.gid))
}

// subjectOf names the port that a query or a notice is about.
func (n Names) subjectOf(m mad.Message) string {
	if n.Directory == nil {
		return ""
	}
	if m.Attr() == mad.AttrNotice {
		notice, _ := mad.ParseNotice(m.Data()) // one that is too short has no subject
		subject, _ := notice.Subject()
		return n.of(destination{gid: subject})
	}
	to, _ := destinationOf(m)
	return n.of(to)
}

func (n Names) requester(r requester) string { return withName(r.String(), n.ofLID(r.lid)) }

func (n Names) destination(d destination) string { return withName(d.String(), n.of(d)) }

func withName(id, name string) string {
	if name == "" {
		return id
	}
	return id + " (" + name + ")"
}
