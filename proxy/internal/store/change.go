package store

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// Change is something that makes part of what is held untrue, or doubtful.
type Change struct {
	Kind  Kind
	Cause Cause
	GUID  mad.GUID       // the port, for the kinds that are about one
	LIDs  []mad.LIDRange // for the kind LIDs

	Since, Until Time // for the kinds that change leases
}

// Kind says what a Change bears on.
type Kind uint8

// The kinds of changes.
const (
	Everything    Kind = iota
	PortArrived        // the SM has routed it; also for a port that is merely in doubt
	PortLeft           // told before the SM has finished with it
	LIDs               // the ports that have these LIDs, if any, and every "no path"
	PortDescribed      // its NodeRecord is about to change, but no path
	Descriptions       // all NodeRecords
	Services           // all ServiceRecords
	Entries            // all the LRU, but no table

	// The rest change leases, as a master or a subscription comes and goes.

	Lapsed     // changes were told up to Since and may be missed from then on, so nothing is fresh past Until
	Subscribed // the node's own subscription begins: what was fetched since the lapse goes, and the rest is fresh until Until at most
	Resumed    // the changes since the lapse have been told; what was fetched meanwhile keeps its TTL
	Doubted    // changes may have been missed, so all expires by Until
)

// ChangesLeases reports whether the kind changes how long what is held may be served.
func (k Kind) ChangesLeases() bool {
	return k == Lapsed || k == Subscribed || k == Resumed || k == Doubted
}

func (k Kind) namesPorts() bool {
	return k == PortArrived || k == PortLeft || k == LIDs || k == PortDescribed
}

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
	CauseAlias
	CauseMaster
	CauseManual
	CauseIdle // nothing was held, so it is never counted

	Causes = CauseIdle // the number of those that are counted
)

func (c Cause) String() string {
	return [...]string{
		"port_up", "port_down", "port_changed", "port_state", "sm_restart", "qos", "difference", "subscribed",
		"service", "alias", "master", "manual", "idle",
	}[c]
}

// Effect is what a change did.
type Effect struct {
	Dropped    int  // entries; and records of tables, unless a notice was the cause
	Everything bool // which a change of the local port comes to as well
}

// Apply drops what c bears on, and voids the answers about it that are under way.
func (s *Store) Apply(c Change, now Time) Effect {
	if s.journal.Full() || c.Cause == CauseIdle {
		c.Kind = Everything
		s.journal.Reset(now)
	} else if s.isAboutLocalPort(&c) {
		c.Kind = Everything
	} else if c.Kind == PortDescribed && c.GUID == 0 {
		c.Kind = Descriptions
	}
	entries, tables, records := s.lru.Len(), len(s.tables), 0
	count := c.Cause == CauseManual // it takes a scan, and only a user is told
	if count {
		records = s.usableRecords()
	}
	switch c.Kind {
	case Everything:
		s.journal.Flush()
		s.lru.Purge()
		clear(s.tables)
	case PortArrived, PortLeft:
		s.dropPort(&c, now)
	case LIDs:
		s.dropLIDs(c.LIDs)
	case PortDescribed:
		// The SM reads the new description only after the trap, as it reroutes after trap 65.
		s.journal.NoteDescription(now+cache.Settle, c.GUID)
		s.dropNodes(s.lru.About(cache.GUIDEnd(c.GUID)))
	case Descriptions:
		s.journal.NoteDescription(0, 0)
		s.dropNodes(s.lru.Entries())
		delete(s.tables, TableID{Attr: mad.AttrNodeRecord})
	case Services:
		delete(s.tables, TableID{Attr: mad.AttrServiceRecord})
	case Entries:
		s.lru.Purge()
	case Lapsed, Subscribed, Resumed, Doubted:
		s.changeLeases(&c, now)
	}
	if c.Cause != CauseIdle && (c.Kind.namesPorts() || s.lru.Len() < entries || len(s.tables) < tables) {
		s.invalidations[c.Cause]++
	}
	if count {
		records -= s.usableRecords()
	}
	return Effect{Dropped: entries - s.lru.Len() + records, Everything: c.Kind == Everything}
}

func (s *Store) isAboutLocalPort(c *Change) bool {
	local := &s.view.Port
	switch c.Kind {
	case PortArrived, PortLeft:
		return c.GUID == 0 || c.GUID == local.GID.GUID()
	case LIDs:
		return slices.ContainsFunc(c.LIDs, func(r mad.LIDRange) bool { return r.Contains(local.LID) || local.Owns(r.First) })
	}
	return false
}

// usableRecords returns how many records of tables no change has put in doubt.
func (s *Store) usableRecords() (n int) {
	for _, t := range s.tables {
		for row := range t.Len() {
			if t.Paths == nil || !s.doubtsRow(t, row) {
				n++
			}
		}
	}
	return n
}

// dropPort drops what is held about a port, under all its names.
func (s *Store) dropPort(c *Change, now Time) {
	if c.Cause == CausePortUp || c.Cause == CausePortDown {
		s.vendors.add(c.GUID)
	}
	ends := []cache.End{cache.GUIDEnd(c.GUID), cache.AnyPort, cache.AnyAlias}
	lid := s.lidOf(c.GUID)
	if lid != 0 {
		ends[2] = cache.LIDEnd(lid, s.view.Port.LMC)
	}
	settles := now + cache.Settle
	if c.Kind == PortArrived {
		settles, ends = 0, append(ends, cache.NoPath)
	}
	s.journal.Note(settles, ends...)
	if c.Kind == PortArrived {
		lid = 0 // it may have another now
	}
	s.journal.Remember(c.GUID, lid)
	s.lru.Invalidate(ends...)
}

// lidOf returns the LID that a port is held to have, or had when it left, or else 0.
func (s *Store) lidOf(guid mad.GUID) mad.LID {
	for _, entry := range s.lru.About(cache.GUIDEnd(guid)) {
		if !entry.Negative() && entry.Path(0).DGID.GUID() == guid {
			return entry.Path(0).DLID
		}
	}
	for _, t := range s.tables {
		if t.Paths == nil || s.journal.Changed(t.Stamp, cache.GUIDEnd(guid)) {
			continue
		}
		if lid := t.Paths.LIDOf(guid); lid != 0 {
			return lid
		}
	}
	return s.journal.LIDOf(guid)
}

func (s *Store) dropLIDs(ranges []mad.LIDRange) {
	ends, lmc := []cache.End{cache.AnyPort, cache.NoPath}, s.view.Port.LMC
	for _, r := range ranges {
		for lid := r.First >> lmc << lmc; lid <= r.Last && (lid == 0 || lid.IsUnicast()); lid += 1 << lmc {
			ends = append(ends, cache.LIDEnd(lid, lmc))
		}
	}
	s.journal.Note(0, ends...)
	s.lru.Invalidate(ends...)
}

func (s *Store) dropNodes(among []*cache.Entry) {
	for _, entry := range slices.Clone(among) {
		if entry.Key.IsNode() {
			s.lru.Remove(&entry.Key)
		}
	}
}

// vendors is the OUIs of the GUIDs that are known to be ports' own. An alias has the OUI of
// the SM that assigned it, or whatever an administrator made up.
type vendors []uint32

const maxVendors = 64

func ouiOf(guid mad.GUID) uint32 { return uint32(guid >> 40) }

func (v *vendors) add(guid mad.GUID) {
	if len(*v) < maxVendors && !slices.Contains(*v, ouiOf(guid)) {
		*v = append(*v, ouiOf(guid))
	}
}

func (s *Store) mayBeAlias(guid mad.GUID) bool {
	local := &s.view.Port
	isLocals := ouiOf(guid) == ouiOf(local.GID.GUID()) && !local.NeedsGRH // a virtual function's is an alias itself
	return !isLocals && !slices.Contains(s.vendors, ouiOf(guid))
}
