package sim

import (
	"fmt"

	"github.com/saproxy/saproxy/mad"
)

// A port has one block of GUIDs. The first is its own, and the others are aliases.
const (
	guidsPerPort = 8

	guidInfoFirst mad.Mask = 1 << 4 // one bit for each GUID
)

// assignedGUIDs is where the aliases begin that the SA chooses itself.
const assignedGUIDs = mad.GUID(vendorID<<40 | 0xa11a5<<20)

// SetAlias gives a node's port the alias GUID with an index from 1 to 7, as a Set of its
// GUIDInfoRecord would; 0 deletes it. A GUID that another port has moves here. No notice
// tells of it. Paths reach an alias until the SM forgets its port.
func (f *Fabric) SetAlias(node, index int, guid mad.GUID) {
	if index < 1 || index >= guidsPerPort {
		panic(fmt.Sprintf("sim: an alias has an index from 1 to %d, not %d", guidsPerPort-1, index))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	s := &f.subnet
	if held, ok := s.aliases[guid]; ok {
		s.setAlias(held.node, held.index, 0)
	}
	s.setAlias(&s.nodes[node], index, guid)
}

// alias is where an alias GUID is held.
type alias struct {
	node  *node
	index int
}

func (s *subnet) setAlias(n *node, index int, guid mad.GUID) {
	delete(s.aliases, n.aliases[index])
	if n.aliases[index] = guid; guid != 0 {
		s.aliases[guid] = alias{n, index}
	}
}

// forget drops a port from the SM's picture.
func (s *subnet) forget(n *node) {
	n.known = false
	for i := range n.aliases {
		s.setAlias(n, i, 0)
	}
}

// baseGID returns the port's own GID for an alias, and any other GID as it is.
func (s *subnet) baseGID(gid mad.GID) mad.GID {
	if a, ok := s.aliases[gid.GUID()]; ok && gid.Prefix() == mad.DefaultPrefix {
		return a.node.gid()
	}
	return gid
}

// appendNames appends the GIDs by which one end of a path query reaches n: the one given,
// the port's own for a LID, and all for an open end.
func (n *node) appendNames(gids []mad.GID, hasGID bool, gid mad.GID, hasLID bool) []mad.GID {
	if hasGID {
		return append(gids, gid)
	}
	gids = append(gids, n.gid())
	for _, guid := range n.aliases {
		if guid != 0 && !hasLID {
			gids = append(gids, mad.NewGID(mad.DefaultPrefix, guid))
		}
	}
	return gids
}

func (s *subnet) guidInfoRecords(q query, records *table) mad.Status {
	asked, _ := mad.ParseGUIDInfoRecord(q.Data())
	lid, block := asked.LID, asked.Block
	nodes, _ := s.end(false, mad.GID{}, q.Mask().Has(mad.RecordLID), lid)
	if q.isRead() {
		for i := range nodes {
			if n := &nodes[i]; n.known && q.requester.sees(n) && (block == 0 || !q.Mask().Has(mad.RecordBlock)) {
				records.add(n.appendGUIDInfo(records.data, n.aliases))
			}
		}
		return mad.StatusOK
	}
	switch {
	case q.Method() != mad.Set && q.Method() != mad.Delete:
		return mad.StatusUnsupportedAttr
	case !q.Mask().Has(mad.RecordLID | mad.RecordBlock):
		return mad.StatusInsufficientComponent
	case len(nodes) == 0, block != 0, !q.requester.sees(&nodes[0]):
		return mad.StatusNoRecords
	case q.Mask().Has(guidInfoFirst):
		return mad.StatusInvalidRequest
	}
	n := &nodes[0]
	guids := n.aliases
	for i := range guids {
		if !q.Mask().Has(guidInfoFirst << i) {
			continue
		}
		guids[i] = s.wantedAlias(q, n, i, asked.GUIDs[i])
		if !q.dryRun && (guids[i] != 0 || q.Method() == mad.Delete) {
			s.setAlias(n, i, guids[i])
		}
	}
	records.add(n.appendGUIDInfo(records.data, guids))
	return mad.StatusOK
}

// wantedAlias returns what a Set or a Delete puts at an index: 0 also for a duplicate.
func (s *subnet) wantedAlias(q query, n *node, index int, guid mad.GUID) mad.GUID {
	held, taken := s.aliases[guid]
	switch {
	case q.Method() == mad.Delete, taken && held != (alias{n, index}), s.everByGID(mad.NewGID(mad.DefaultPrefix, guid)) != nil:
		return 0
	case guid != 0:
		return guid
	case n.aliases[index] != 0:
		return n.aliases[index]
	}
	return assignedGUIDs + mad.GUID(n.index*guidsPerPort+index)
}

func (n *node) appendGUIDInfo(b []byte, guids [guidsPerPort]mad.GUID) []byte {
	guids[0] = n.gid().GUID()
	return mad.GUIDInfoRecord{LID: n.lid, GUIDs: guids}.Append(b)
}
