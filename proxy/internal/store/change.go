package store

import (
	"maps"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// Change is something that makes part of what is held untrue, or doubtful.
type Change struct {
	Kind  Kind
	Cause Cause
	GUID  mad.GUID // the port, for the kinds that are about one
}

// Kind says what a Change bears on.
type Kind uint8

// The kinds of changes.
const (
	Everything    Kind = iota
	PortArrived        // the SM has routed it; also for a port that is merely in doubt
	PortLeft           // told before the SM has finished with it
	PortDescribed      // its NodeRecord is about to change, but no path
	Services           // the ServiceRecords
	Entries            // all the LRU, but no table
)

// Cause is why a change was made. Its names are keys of the status.
type Cause uint8

// The causes.
const (
	CausePortUp Cause = iota
	CausePortDown
	CausePortChanged
	CausePortState
	CauseSMRestart
	CauseQoS
	CauseDifference
	CauseSubscribed
	CauseService
	CauseManual
	CauseIdle // nothing was held, so it is never counted

	Causes = CauseIdle // the number of those that are counted
)

func (c Cause) String() string {
	return [...]string{
		"port_up", "port_down", "port_changed", "port_state", "sm_restart", "qos", "difference", "subscribed", "service", "manual", "idle",
	}[c]
}

// Effect is what a change did.
type Effect struct {
	Dropped    int  // entries and records of tables
	Everything bool // which a change of the local port comes to as well
}

// Apply drops what c bears on, and voids the answers about it that are under way.
func (s *Store) Apply(c Change, now Time) Effect {
	aboutPaths := c.Kind == PortArrived || c.Kind == PortLeft
	if aboutPaths && (c.GUID == 0 || c.GUID == s.view.Port.GID.GUID()) {
		c.Kind = Everything
	}
	if s.journal.Full() || c.Cause == CauseIdle {
		c.Kind = Everything
		s.journal.Reset()
	}
	effect, counted := Effect{Everything: c.Kind == Everything}, true
	switch c.Kind {
	case Everything:
		effect.Dropped = s.dropAll()
		counted = effect.Dropped > 0
	case PortArrived:
		effect.Dropped = s.dropPort(c.GUID, cache.Arrived, now)
	case PortLeft:
		effect.Dropped = s.dropPort(c.GUID, cache.Left, now)
	case PortDescribed:
		// The SM reads the new description only after the trap, as it reroutes after trap 65.
		s.journal.Note(c.GUID, cache.Left, now)
	case Services:
		id := TableID{Attr: mad.AttrServiceRecord}
		counted = s.tables[id] != nil
		delete(s.tables, id)
	case Entries:
		effect.Dropped = s.lru.Len()
		s.lru.Purge()
	}
	if counted && c.Cause < Causes {
		s.invalidations[c.Cause]++
	}
	return effect
}

func (s *Store) dropAll() (dropped int) {
	dropped = s.lru.Len()
	for _, t := range s.tables {
		dropped += t.Len()
	}
	s.journal.Flush()
	s.lru.Purge()
	clear(s.tables)
	return dropped
}

func (s *Store) dropPort(guid mad.GUID, how cache.Change, now Time) (dropped int) {
	for _, t := range s.tables {
		if t.Paths != nil && !s.journal.Doubts(guid, t.Stamp) {
			dropped += len(t.Paths.RowsOf(guid))
		}
	}
	s.journal.Note(guid, how, now)
	return dropped + s.lru.Invalidate(guid, how)
}

// PortsAt returns the ports that have, or are held to have, the LID.
func (s *Store) PortsAt(lid mad.LID) []mad.GUID {
	local := &s.view.Port
	guids := map[mad.GUID]bool{cache.AnyPort: true}
	note := func(gid mad.GID, its mad.LID) {
		if its>>local.LMC == lid>>local.LMC {
			guids[gid.GUID()] = true
		}
	}
	note(local.GID, local.LID)
	for _, entry := range s.lru.Entries() {
		for i := range entry.Len() {
			p := entry.Path(i)
			note(p.DGID, p.DLID)
			note(p.SGID, p.SLID)
		}
	}
	for _, t := range s.tables {
		for row := 0; t.Paths != nil && row < t.Paths.Len(); row++ {
			note(t.Paths.Destination(row))
		}
	}
	if t := s.tables[TableID{Attr: mad.AttrNodeRecord}]; t != nil {
		req := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: lid}.Append(nil))
		if resp, ok := t.Directory.AppendReply(nil, req, func(mad.GUID) bool { return false }); ok {
			node, _ := mad.ParseNodeRecord(resp.Data())
			guids[node.PortGUID] = true
		}
	}
	return slices.Collect(maps.Keys(guids))
}
