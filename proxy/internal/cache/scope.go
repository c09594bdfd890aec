package cache

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Scope is the ports whose coming or going can change an answer: its source and its
// destination. Zero stands for the local port, whose changes flush everything.
type Scope [2]mad.GUID

// Stand-ins for an end that is not one known port.
const (
	// AnyPort is the end of a query that left it open, or of a path through a router.
	AnyPort = ^mad.GUID(0)
	// unusedLID is the end of a failed query by LID. Notices name no LIDs, so any port
	// that comes up may have that one.
	unusedLID = AnyPort - 1
)

// ScopeOf returns the scope of the answer a to the query k from the given local port.
func ScopeOf(k *Key, a *Answer, local *port.Info) Scope {
	q, mask := k.Path(), k.Mask()
	end := func(byGID, byLID mad.Mask, gid mad.GID, lid mad.LID, answered func(mad.PathRecord) mad.GID) mad.GUID {
		switch {
		case mask&(byGID|byLID) == 0:
			return AnyPort
		case !a.Negative():
			gid = answered(a.Path(0))
			for i := range a.Len() {
				if answered(a.Path(i)) != gid { // a LID's alias GUIDs
					return AnyPort
				}
			}
		case mask.Has(byLID) && !local.Owns(lid) && mask.Has(byGID):
			return AnyPort
		case mask.Has(byLID) && !local.Owns(lid):
			return unusedLID
		case !mask.Has(byGID):
			return 0
		}
		switch prefix := gid.Prefix(); {
		case prefix != local.GID.Prefix() && prefix != mad.DefaultPrefix:
			return AnyPort
		case gid.GUID() == local.GID.GUID():
			return 0
		}
		return gid.GUID()
	}
	s := Scope{
		end(mad.PathSGID, mad.PathSLID, q.SGID, q.SLID, func(p mad.PathRecord) mad.GID { return p.SGID }),
		end(mad.PathDGID, mad.PathDLID, q.DGID, q.DLID, func(p mad.PathRecord) mad.GID { return p.DGID }),
	}
	if s[0] == s[1] {
		s[0] = 0
	}
	return s
}

// Wide reports whether any port's notice can change the answer.
func (s Scope) Wide() bool { return s[0] == AnyPort || s[1] == AnyPort }

// Change is what happened to a port.
type Change uint8

// The changes.
const (
	Arrived Change = iota // the SM has routed it
	Left                  // told before the SM has finished with it
)

// touched returns the scope ends that a change of one port bears on.
func touched(guid mad.GUID, change Change) []mad.GUID {
	if change == Arrived {
		return []mad.GUID{guid, AnyPort, unusedLID}
	}
	return []mad.GUID{guid, AnyPort}
}
