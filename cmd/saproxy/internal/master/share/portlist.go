package share

import (
	"cmp"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
)

// Ports that the list lacks go into every layout, until they are this many, or that share of all.
const maxAdded, addedShare = 64, 64

// portList is the GUIDs and LIDs that nodes hold. It is the one large document, so it outlasts
// editions: a port that has left stays in it, and is just in no column.
type portList struct {
	mad.Document
	guidAt map[mad.LID]mad.GUID
}

// update returns the list for some hosts, which is l unless it lacks many, and those that it lacks.
func (l portList) update(hosts []host) (_ portList, added mad.PortList) {
	var all mad.PortList
	for _, h := range hosts {
		all = append(all, mad.ListedPort{GUID: h.PortGUID, LID: h.LID})
	}
	slices.SortFunc(all, func(a, b mad.ListedPort) int { return cmp.Compare(a.GUID, b.GUID) })
	for _, p := range all {
		if l.guidAt[p.LID] != p.GUID {
			added = append(added, p)
		}
	}
	if l.guidAt != nil && len(added) <= max(maxAdded, len(all)/addedShare) {
		return l, added
	}
	l = portList{ledger.NewDocument(all.Pack()), map[mad.LID]mad.GUID{}}
	for _, p := range all {
		l.guidAt[p.LID] = p.GUID
	}
	return l, nil
}
