package cache

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// End is something that answers depend on, and that a change can name: a port by its GUID,
// a port by its LID, or one of the groups below. The last two use values that no GUID has.
// The zero value is none.
type End uint64

// The groups.
const (
	// AnyPort is the end of a query that left it open, or of a path that may move unseen.
	AnyPort End = ^End(0) - iota
	// NoPath is an end of all answers without a record. Any port that comes may be the one
	// they asked for, under a LID or an alias that its notice does not name.
	NoPath
	// AnyAlias is an end of answers about a GUID that may be an alias. A notice names only
	// the port's own GUID, so it is not always known whose alias that is.
	AnyAlias

	firstLIDEnd = ^End(0xffff)
)

func (e End) isGroup() bool { return e == AnyPort || e == NoPath || e == AnyAlias }

// GUIDEnd returns the end for one name of a port.
func GUIDEnd(guid mad.GUID) End { return End(guid) }

// LIDEnd returns the end for the port that has lid among its LIDs, under all its names.
func LIDEnd(lid mad.LID, lmc uint8) End { return firstLIDEnd | End(lid>>lmc) }

// Scope is the distinct ends of an answer, AnyPort first. The local port is left out of a
// path's, since its changes drop everything.
type Scope [5]End

func (s *Scope) add(end End) {
	if !slices.Contains(s[:], end) {
		free := slices.Index(s[:], 0)
		s[free] = end
		if end == AnyPort {
			s[0], s[free] = end, s[0]
		}
	}
}

// MayMoveUnseen reports whether a path with this hop limit may lead through a router or to a
// virtual port. No notice tells of changes to either.
func MayMoveUnseen(hopLimit uint8) bool { return hopLimit > 1 }

// ScopeOf returns the scope of the answer a to the query k from the given local port.
// mayBeAlias says whether a GUID is unlike those that ports have of their own.
func ScopeOf(k *Key, a *Answer, local *port.Info, mayBeAlias func(mad.GUID) bool) (s Scope) {
	q, mask := k.Path(), k.Mask()
	for i := range a.Len() {
		if !k.IsNode() && MayMoveUnseen(a.Path(i).HopLimit) {
			return Scope{AnyPort}
		}
	}
	addEnd := func(byGID, byLID mad.Mask, of func(mad.PathRecord) (mad.GID, mad.LID)) {
		gid, lid := of(q)
		for i := range a.Len() {
			next, nextLID := of(a.Path(i))
			if i > 0 && next != gid { // a LID's alias GUIDs
				s.add(AnyPort)
				return
			}
			gid, lid = next, nextLID
		}
		routed := gid.Prefix() != local.GID.Prefix() && gid.Prefix() != mad.DefaultPrefix && !k.IsNode()
		switch {
		case mask&(byGID|byLID) == 0:
			s.add(AnyPort)
		case a.Negative() && !mask.Has(byGID):
		case routed:
			s.add(AnyPort)
		case gid.GUID() == local.GID.GUID() && !k.IsNode():
		case a.Negative():
			s.add(GUIDEnd(gid.GUID()))
		default:
			s.add(GUIDEnd(gid.GUID()))
			s.add(LIDEnd(lid, local.LMC))
			if mayBeAlias(gid.GUID()) && !k.IsNode() {
				s.add(AnyAlias)
			}
		}
	}
	if !k.IsNode() {
		addEnd(mad.PathSGID, mad.PathSLID, func(p mad.PathRecord) (mad.GID, mad.LID) { return p.SGID, p.SLID })
	}
	addEnd(mad.PathDGID, mad.PathDLID, func(p mad.PathRecord) (mad.GID, mad.LID) { return p.DGID, p.DLID })
	if a.Negative() {
		s.add(NoPath)
	}
	return s
}

// Wide reports whether any port's notice can change the answer.
func (s *Scope) Wide() bool { return s[0] == AnyPort }
