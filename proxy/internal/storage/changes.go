package storage

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

// describedWithin is how long the SM is given to reread a port after its trap 144.
const describedWithin = 2 * time.Second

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
	r.change(func() { r.agenda.add(subject{guid: guid}, task{}) })
}

// LIDsChanged has the ports read again that had these LIDs, or have them now.
func (r *Replica) LIDsChanged(lids ...mad.LID) {
	r.change(func() {
		for _, lid := range lids {
			r.agenda.add(subject{lid: lid}, task{})
		}
	})
}

// EverythingChanged calls for a sweep. What is held serves until that is whole.
func (r *Replica) EverythingChanged() { r.change(r.agenda.doubt) }

// change applies word of a change. A replica that is not in use is swept before it serves again.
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

// gone drops a port at once. The SA may list it a little longer, so a task keeps it out of
// the answers that are on their way, until the SA agrees.
func (r *Replica) gone(guid mad.GUID) {
	who := subject{guid: guid}
	concerned := r.holds(guid) || r.job != nil && r.job.mayFind(who)
	r.agenda.drop(who)
	if !concerned {
		return
	}
	for _, t := range r.tables() {
		t.remove(guid)
	}
	r.agenda.later(who, task{expect: absent}, firstPause)
	r.swapIfWhole()
}

func (r *Replica) managesDevices(guid mad.GUID) {
	if r.holds(guid) { // something else changed, such as its description
		r.agenda.later(subject{guid: guid}, task{expect: present}, describedWithin)
		return
	}
	r.agenda.add(subject{guid: guid}, task{expect: present})
}
