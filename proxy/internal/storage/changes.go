package storage

import (
	"maps"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// OpenSM passes trap 144 on before it rereads the port, so its records contradict the notice
// until its sweep has ended. That usually takes under usualLag. After saLag the SA is believed.
const usualLag, saLag = 2 * time.Second, 13 * time.Second

const maxDeparted = 4096

// departures holds when ports left or stopped managing devices, for saLag.
type departures map[mad.GUID]time.Time

func (d departures) add(guid mad.GUID, now time.Time) {
	if len(d) >= maxDeparted {
		maps.DeleteFunc(d, func(guid mad.GUID, _ time.Time) bool { return d.left(guid, now) == 0 })
	}
	if len(d) < maxDeparted {
		d[guid] = now
	}
}

// left returns how much longer the SA may list a port that has departed.
func (d departures) left(guid mad.GUID, now time.Time) time.Duration {
	return saLag - min(now.Sub(d[guid]), saLag)
}

// Notice takes traps 64, 65 and 144, and ignores all others.
func (r *Replica) Notice(n mad.Notice) {
	gid, _ := n.Subject()
	_, capabilities, changed := n.Capabilities()
	switch {
	case !n.Generic:
	case n.Trap == mad.TrapPortUp:
		r.PortChanged(gid.GUID())
	case n.Trap == mad.TrapPortDown:
		r.change(func() { r.gone(gid.GUID()) })
	case changed && capabilities&mad.PortManagesDevices == 0:
		r.change(func() { r.gone(n.IssuerGID.GUID()) })
	case changed:
		r.change(func() { r.managesDevices(n.IssuerGID.GUID()) })
	}
}

// PortChanged has one port read again, be it a target or not.
func (r *Replica) PortChanged(guid mad.GUID) {
	r.change(func() {
		delete(r.departed, guid)
		r.agenda.add(subject{guid: guid}, task{})
	})
}

// LIDsChanged has the ports read again that had these LIDs, or have them now.
func (r *Replica) LIDsChanged(ranges ...mad.LIDRange) {
	r.change(func() {
		for _, lids := range ranges {
			// No port has LID 0, and a rescan that is to come reads them all.
			for lid := max(1, lids.First); lid <= lids.Last && lid.IsUnicast() && !r.agenda.doubted; lid++ {
				r.agenda.add(subject{lid: lid}, task{})
			}
		}
	})
}

// EverythingChanged calls for a rescan. What is held serves until that is whole.
func (r *Replica) EverythingChanged() { r.change(r.agenda.doubt) }

// change applies word of a change. A replica that is not in use is rescanned before it serves again.
func (r *Replica) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.inUse(time.Now()) {
		r.agenda.doubt()
		return
	}
	apply()
	r.poke()
}

// gone drops a port at once. The SA is asked about a target later, in case notices overtook each other.
func (r *Replica) gone(guid mad.GUID) {
	r.departed.add(guid, time.Now())
	r.agenda.drop(subject{guid: guid})
	if !r.holds(guid) {
		return
	}
	for _, t := range r.tables() {
		t.remove(guid)
	}
	r.agenda.later(subject{guid: guid}, task{}, saLag)
	r.swapIfWhole()
}

// stillGone reports whether a port that the SA lists is one that a notice has just taken away.
// It is then read again when the SA must have caught up.
func (r *Replica) stillGone(guid mad.GUID) bool {
	left := r.departed.left(guid, time.Now())
	if left > 0 {
		r.agenda.later(subject{guid: guid}, task{}, left)
	}
	return left > 0
}

func (r *Replica) managesDevices(guid mad.GUID) {
	delete(r.departed, guid)
	if r.holds(guid) { // something else changed, such as its description
		r.agenda.later(subject{guid: guid}, task{announced: true}, usualLag)
		return
	}
	r.agenda.add(subject{guid: guid}, task{announced: true})
}
