package history

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Kind is what happened.
type Kind string

// The kinds of events.
const (
	Left       Kind = "left"       // ports went off the fabric
	Came       Kind = "came"       // ports joined it, or returned
	Changed    Kind = "changed"    // their LID, name, rate, partitions, aliases or routes did, or the links between switches
	Sweep      Kind = "sweep"      // a heavy sweep ended
	SM         Kind = "sm"         // an SM was found, restarted, took over, fell silent or is heard again
	Edit       Kind = "edit"       // a file of the SM's was edited or loaded, or QoS was switched
	Difference Kind = "difference" // the SA's answer changed, and nothing explains it
	Coverage   Kind = "coverage"   // the master began or ceased to see something
	Flush      Kind = "flush"      // saproxy fleet flush
	Reload     Kind = "reload"     // the rules were read again
	Master     Kind = "master"     // the master itself started, or changed its role
)

// routine reports whether a busy fabric has events of this kind all day.
func (k Kind) routine() bool { return k == Left || k == Came || k == Changed || k == Sweep }

// Dropped is what an event made nodes forget.
type Dropped string

// What nodes drop, from least to most.
const (
	Nothing    Dropped = "nothing"
	Recheck    Dropped = "recheck" // they ask for a few paths again, and drop all if one differs
	Paths      Dropped = "paths"   // those of the event's ports
	Everything Dropped = "everything"
)

// Port is a port as it was at an event. What was not known is zero.
type Port struct {
	GUID mad.GUID     `json:"guid,omitzero"`
	Node mad.GUID     `json:"node_guid,omitzero"` // by which a node name map knows it
	LIDs mad.LIDRange `json:"lids,omitzero"`
	Name string       `json:"name,omitempty"` // its node's description: escape it before printing
}

// Event is one thing that the master saw or did.
type Event struct {
	Time time.Time `json:"time"`
	Kind Kind      `json:"kind"`
	// Cause is a short phrase. It names no port, so that events of many ports can be counted together.
	Cause   string  `json:"cause"`
	Ports   []Port  `json:"ports,omitempty"`
	Dropped Dropped `json:"dropped"`
}

func (e Event) weight() int { return max(1, len(e.Ports)) }
