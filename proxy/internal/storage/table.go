package storage

import (
	"context"
	"iter"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Each unit may take ownBytes. Larger ones share sharedBytes, so that they cannot crowd out the others.
const (
	ownBytes    = 1 << 10
	sharedBytes = 8 << 20
)

// entry is a target's port. A reading writes to the entry that it began with, so one that
// is overtaken changes nothing that is held.
type entry struct {
	units    []sa.IOUnit // one for each partition
	reported []bool      // by unit: it has a state worth listing
	reading  int         // units that are still being asked
	finished time.Time
	cancel   context.CancelFunc // ends the reading, unless that is a rescan's
}

// newEntry returns an entry for the unread units of a port. Until they are read, they show what former held.
func newEntry(units []sa.IOUnit, former *entry) *entry {
	e := &entry{units: slices.Clone(units), reported: make([]bool, len(units)), reading: len(units), cancel: func() {}}
	for i := 0; former != nil && i < len(units); i++ {
		u := &e.units[i]
		if j := slices.IndexFunc(former.units, func(f sa.IOUnit) bool { return f.PKey == u.PKey }); j >= 0 {
			f := former.units[j]
			u.State, u.Problem, u.ChangeID, u.Controllers = f.State, f.Problem, f.ChangeID, f.Controllers
			e.reported[i] = f.State == sa.UnitSlow || f.Problem != "" // nobody waits for it a second time
		}
	}
	return e
}

// report takes what sa.StorageLookup.Read says of a unit.
func (e *entry) report(i int, u sa.IOUnit, now time.Time) {
	known := e.reported[i]
	e.reported[i] = true
	if u.State == sa.UnitWaiting {
		if !known {
			e.units[i].State, e.units[i].Problem = u.State, u.Problem
		}
		return
	}
	for _, other := range e.units {
		if reflect.DeepEqual(other.Controllers, u.Controllers) {
			u.Controllers = other.Controllers // partitions seldom differ, and can share the memory
		}
	}
	e.units[i], e.finished = u, now
	e.reading--
}

// failed reports whether a finished reading went wrong in a way that may pass.
func (e *entry) failed() bool {
	return e.reading == 0 && slices.ContainsFunc(e.units, func(u sa.IOUnit) bool { return u.State == sa.UnitSilent || u.State == sa.UnitRefused })
}

// table is the targets that a rescan found, with the changes since. A nil table is empty.
type table struct {
	ports     map[mad.GUID]*entry
	scanned   time.Time // when the rescan began
	whenWhole time.Time
	urgent    bool // the rescan answers a doubt
}

func (t *table) port(guid mad.GUID) *entry {
	if t == nil {
		return nil
	}
	return t.ports[guid]
}

func (t *table) entries() map[mad.GUID]*entry {
	if t == nil {
		return nil
	}
	return t.ports
}

func (t *table) units() iter.Seq[*sa.IOUnit] {
	return func(yield func(*sa.IOUnit) bool) {
		for _, e := range t.entries() {
			for i := range e.units {
				if !yield(&e.units[i]) {
					return
				}
			}
		}
	}
}

func (t *table) count() (n int) {
	for _, e := range t.entries() {
		n += len(e.units)
	}
	return n
}

func (t *table) remove(guid mad.GUID) {
	if e := t.port(guid); e != nil {
		e.cancel()
		delete(t.ports, guid)
	}
}

// removeLID removes the port that is held under a LID.
func (t *table) removeLID(lid mad.LID) {
	for guid, e := range t.entries() {
		if u := e.units[0]; u.LID>>u.LMC == lid>>u.LMC {
			t.remove(guid)
		}
	}
}

// whole reports whether every unit has a state worth listing.
func (t *table) whole() bool {
	for _, e := range t.entries() {
		if slices.Contains(e.reported, false) {
			return false
		}
	}
	return true
}

// failed returns some of the ports whose reading had failed by the given time.
func (t *table) failed(by time.Time) (guids []mad.GUID) {
	for guid, e := range t.entries() {
		if len(guids) < maxTasks && e.failed() && e.finished.Before(by) {
			guids = append(guids, guid)
		}
	}
	return guids
}

// fits reports whether t has room for u in place of former.
func (t *table) fits(u, former *sa.IOUnit) bool {
	excess := func(u *sa.IOUnit) int { return max(0, size(u)-ownBytes) }
	total := excess(u) - excess(former)
	if total <= 0 {
		return true
	}
	for held := range t.units() {
		total += excess(held)
	}
	return total <= sharedBytes
}

// list returns a copy of the units, in order.
func (t *table) list() []sa.IOUnit {
	list := make([]sa.IOUnit, 0, t.count())
	for held := range t.units() {
		u := *held
		u.Controllers = slices.Clone(u.Controllers)
		for i := range u.Controllers {
			u.Controllers[i].Services = slices.Clone(u.Controllers[i].Services)
		}
		list = append(list, u)
	}
	slices.SortStableFunc(list, sa.CompareIOUnits)
	return list
}

func size(u *sa.IOUnit) int {
	n := int(unsafe.Sizeof(*u)) + len(u.Description) + len(u.Problem) + cap(u.Controllers)*int(unsafe.Sizeof(sa.Controller{}))
	for _, c := range u.Controllers {
		n += len(c.ID) + cap(c.Services)*int(unsafe.Sizeof(mad.ServiceEntry{}))
		for _, s := range c.Services {
			n += len(s.Name)
		}
	}
	return n
}
