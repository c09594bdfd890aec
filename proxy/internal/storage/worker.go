package storage

import (
	"context"
	"errors"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// worker does the replica's jobs. It asks the SA for one at a time, and leaves the targets to
// other goroutines, so that it never waits for one.
type worker struct {
	*Replica
	devices *sa.DeviceClient
	told    bool // what InUse last heard
}

func (w *worker) run() {
	defer func() {
		if w.devices != nil {
			w.devices.Close()
		}
	}()
	for w.ctx.Err() == nil {
		j, due, inUse := w.nextJob(pace{crowd: w.cfg.Spread(time.Second).Seconds(), period: w.cfg.Rescan()})
		if inUse != w.told {
			w.told = inUse
			w.cfg.InUse(inUse)
		}
		if j != nil {
			w.do(j)
			continue
		}
		var alarm <-chan time.Time
		if inUse {
			alarm = time.After(time.Until(due))
		}
		select {
		case <-alarm:
		case <-w.wake:
		case <-w.ctx.Done():
		}
	}
}

// nextJob returns the job that is due, or else when to look again.
func (w *worker) nextJob(p pace) (j *job, due time.Time, inUse bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if !w.inUse(now) {
		w.agenda = newAgenda()
		w.agenda.doubt() // no more changes will be heard of
		return nil, due, false
	}
	p.units = w.held.count()
	w.agenda.plan(now, p)
	j, due = w.agenda.take(now, w.next == nil)
	if idle := w.lastUse.Add(idleAfter); !w.pinned && idle.Before(due) {
		due = idle
	}
	if j != nil {
		w.job, w.heard = j, now
		w.announce()
	}
	return j, due, true
}

func (w *worker) do(j *job) {
	began := time.Now()
	lookup, err := w.lookup(j)
	var units []sa.IOUnit
	if target := j.target(); err == nil {
		if j.rescan {
			target = sa.Target{}
		}
		units, err = lookup.Find(w.ctx, target)
	}
	if errors.Is(err, sa.ErrNotFound) {
		err = nil
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.announce()
	w.job, w.failure = nil, err
	if err != nil {
		w.failures++
		w.agenda.failed(j, time.Now())
		return
	}
	w.agenda.succeeded()
	if j.rescan {
		w.buildAside(lookup, units, &table{ports: map[mad.GUID]*entry{}, scanned: began, urgent: j.urgent})
	} else {
		w.replacePort(lookup, units, j)
	}
}

func (w *worker) lookup(j *job) (l sa.StorageLookup, err error) {
	if w.devices == nil {
		if w.devices, err = sa.NewDeviceClient(w.cfg.Port, sa.DefaultDeviceTimeout); err != nil {
			return l, err
		}
	}
	unshared := w.unshared(j)
	doer := sa.DoerFunc(func(ctx context.Context, req mad.Message) (mad.Message, error) {
		if unshared(req) {
			return req.AppendError(nil, mad.StatusNoRecords), nil
		}
		resp, err := w.cfg.SA.Do(ctx, req)
		if err == nil {
			w.mu.Lock()
			w.heard = time.Now()
			w.mu.Unlock()
		}
		return resp, err
	})
	local := w.cfg.Local()
	return sa.StorageLookup{Lookup: sa.Lookup{SA: doer, GID: local.GID, LID: local.LID}, Devices: w.devices, Local: local}, nil
}

// unshared returns a test for the path queries that j can spare the SA: those to a known target
// in a partition that it did not share. OpenSM logs an error for each. So they are repeated only
// after word of a change, or for a client whose own scan would have sent them.
func (w *worker) unshared(j *job) func(req mad.Message) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	type path struct {
		lid  mad.LID
		pkey mad.PKey // 0 stands for the port itself
	}
	known := map[path]bool{}
	if j.rescan && !j.urgent && w.held != nil && w.lastUse.Before(w.held.whenWhole) {
		for u := range w.held.units() {
			known[path{u.LID, 0}], known[path{u.LID, u.PKey}] = true, true
		}
	}
	return func(req mad.Message) bool {
		p, _ := mad.ParsePathRecord(req.Data())
		return req.Attr() == mad.AttrPathRecord && req.Mask().Has(mad.PathDLID|mad.PathPKey) &&
			known[path{p.DLID, 0}] && !known[path{p.DLID, p.PKey}]
	}
}
