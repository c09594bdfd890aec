package storage

import (
	"context"
	"time"

	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// A port is read again after a pause that doubles from firstPause: up to try lastRetry if it
	// failed, and up to lastDispute, which makes saLag, if the SA does not list it yet.
	firstPause  = 100 * time.Millisecond
	lastRetry   = 3
	lastDispute = 7
	// retryRest is how long a port that failed is left alone before a query has it tried again.
	retryRest = 5 * time.Second
)

// buildAside starts to read the units that a rescan found into t, which is swapped in when whole.
func (r *Replica) buildAside(lookup sa.StorageLookup, found []sa.IOUnit, t *table) {
	type place struct {
		entry *entry
		index int
	}
	var units []sa.IOUnit
	var places []place
	for len(found) > 0 {
		guid, n := found[0].GID.GUID(), 1
		for n < len(found) && found[n].GID == found[0].GID {
			n++
		}
		if !r.stillGone(guid) {
			e := newEntry(found[:n], r.held.port(guid))
			t.ports[guid], units = e, append(units, found[:n]...)
			for i := range n {
				places = append(places, place{e, i})
			}
		}
		found = found[n:]
	}
	r.next = t
	r.swapIfWhole()
	r.running.Go(func() {
		lookup.Read(r.ctx, units, func(i int, u sa.IOUnit) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.report(places[i].entry, places[i].index, u)
		})
	})
}

func (r *Replica) swapIfWhole() {
	if r.next != nil && r.next.whole() {
		r.held, r.next = r.next, nil
		r.held.whenWhole = time.Now()
		r.poke()
	}
	r.announce()
}

// replacePort puts what the SA says of one port in place of what is held, and starts to read it.
func (r *Replica) replacePort(lookup sa.StorageLookup, units []sa.IOUnit, j *job) {
	defer r.swapIfWhole()
	if j.announced && len(units) == 0 && j.try < lastDispute && r.departed.left(j.guid, time.Now()) == 0 {
		r.agenda.later(j.subject, task{announced: true, try: j.try + 1}, firstPause<<j.try)
		return
	}
	if len(units) == 0 {
		for _, t := range r.tables() {
			t.remove(j.guid)
			t.removeLID(j.lid)
		}
		return
	}
	guid := units[0].GID.GUID()
	if r.stillGone(guid) {
		return
	}
	e := newEntry(units, r.held.port(guid))
	for _, t := range r.tables() {
		t.remove(guid)
		t.removeLID(units[0].LID)
		if t.count()+len(units) > sa.MaxIOUnits {
			r.agenda.doubt() // the rescan will fail, and say why
		} else if t != nil {
			t.ports[guid] = e
		}
	}
	ctx, cancel := context.WithCancel(r.ctx)
	e.cancel = cancel
	r.running.Go(func() {
		defer cancel()
		lookup.Read(ctx, units, func(i int, u sa.IOUnit) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.report(e, i, u)
			// ib_srpt announces its port a moment before it answers there.
			if e.failed() && j.try < lastRetry && ctx.Err() == nil {
				r.agenda.later(subject{guid: guid}, task{try: j.try + 1}, firstPause<<j.try)
				r.poke()
			}
		})
	})
}

func (r *Replica) report(e *entry, i int, u sa.IOUnit) {
	for _, t := range r.tables() {
		if t.port(u.GID.GUID()) == e && !t.fits(&u, &e.units[i]) {
			u.State, u.Problem, u.Controllers = sa.UnitTooLarge, "the replica has no room for its controllers: ask with --direct", nil
		}
	}
	e.report(i, u, time.Now())
	r.swapIfWhole()
}
