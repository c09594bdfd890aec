// Package fetch decides when whole tables are fetched: when misses have made one worth its
// price, when a user asks, and again before one that is in use expires. It backs off from
// tables that fail. The tables themselves are the store's. All of it runs under the lock
// of a loop.Loop.
package fetch

import (
	"errors"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// maxFetches is how many tables misses may start at once.
const maxFetches = 4

// ErrDropped means that a table was given up on its way, as what it would show had changed.
var ErrDropped = errors.New("the cache was flushed meanwhile")

// Fetcher fetches the tables of one store.
type Fetcher struct {
	loop   *loop.Loop
	sa     loop.SA
	store  *store.Store
	fabric *fabric.Monitor
	log    *loop.Log

	jobs     map[store.TableID]*job
	demand   *Demand
	backoffs backoffs
	sized    bool // a table has shown how large the fabric is
}

// New returns a fetcher that wants no table yet.
func New(sa loop.SA, s *store.Store, m *fabric.Monitor, log *loop.Log) *Fetcher {
	return &Fetcher{
		loop: sa.Loop, sa: sa, store: s, fabric: m, log: log,
		jobs: map[store.TableID]*job{}, demand: NewDemand(), backoffs: backoffs{},
	}
}

// ShapeFrom returns the shape of a Get for a path from the port of the view. No other is
// worth a table, whose rows heed only the notices about their destinations.
func ShapeFrom(view *store.View, key *cache.Key) (cache.Shape, bool) {
	shape, ok := key.Shape()
	p, mask := key.Path(), key.Mask()
	return shape, ok && (!mask.Has(mad.PathSGID) || p.SGID.GUID() == view.Port.GID.GUID()) &&
		(!mask.Has(mad.PathSLID) || view.Port.Owns(p.SLID))
}

// Miss counts a miss towards its shape's table, and starts to fetch that once it is worth
// it. If a table that may answer the miss is on its way, it returns the gate to wait at.
func (f *Fetcher) Miss(p *store.Plan, rule time.Duration) *loop.Gate {
	shape, ok := ShapeFrom(f.fabric.View(), &p.Key)
	if !ok {
		return nil
	}
	id, now := store.TableID{Attr: mad.AttrPathRecord, Shape: shape}, f.loop.Now()
	if t := f.store.Table(id); t != nil && now-t.Stamp.At < f.store.TableTTL(t, rule) {
		if _, known := t.Paths.Find(&p.Key); !known {
			return nil // another table would hardly know it either
		}
	}
	if j := f.jobs[id]; j != nil && j.fetching() {
		return &j.gate
	}
	if f.fabric.Silent() || now < f.backoffs.until(id) {
		return nil
	}
	worthIt := f.demand.Miss(&shape, &p.Key, f.fabric.Budget.TablePrice(), now, f.store.TTL(rule))
	if !worthIt || f.fetches() >= maxFetches {
		return nil
	}
	j := f.job(Spec{id, p.Asked})
	j.wanted = now
	j.fetchIfStillWorthIt()
	return &j.gate
}

func (f *Fetcher) fetches() (n int) {
	for _, j := range f.jobs {
		if j.fetching() {
			n++
		}
	}
	return n
}

// Fetch fetches a table now unless that is under way, and tells done how it ended.
func (f *Fetcher) Fetch(spec Spec, done func(records int, err error)) {
	j := f.job(spec)
	j.wanted, j.done = f.loop.Now(), append(j.done, done)
	if !j.fetching() {
		j.fetch()
	}
}

// Pin keeps a table fetched, whether it is used or not, until the next Reset.
func (f *Fetcher) Pin(spec Spec) {
	j := f.job(spec)
	j.pinned = true
	if t := f.store.Table(spec.ID); t != nil {
		t.Pinned = true
	} else {
		j.sweep()
	}
}

// Used tells that a table answered a query.
func (f *Fetcher) Used(t *store.Table) {
	if t.Hits != 1 {
		return
	}
	if j := f.jobs[t.ID]; j != nil && j.overdue {
		j.sweep()
	}
}

// RescheduleSweeps follows a change of the TTLs.
func (f *Fetcher) RescheduleSweeps() {
	for _, j := range f.jobs {
		if !j.fetching() {
			j.scheduleSweep()
		}
	}
}

// Follow gives up the tables that a change, which the store has applied, bears on.
func (f *Fetcher) Follow(c store.Change, effect store.Effect) {
	if effect.Everything {
		f.demand.Reset()
		f.sized = f.sized && c.Cause != store.CausePortState
		for _, j := range f.jobs {
			f.remove(j)
		}
		return
	}
	j := f.jobs[store.TableID{Attr: mad.AttrServiceRecord}]
	switch {
	case j == nil || c.Kind != store.Services:
	case j.pinned: // fetched again after a while, so that a run of changes costs one fetch
		j.end(0, ErrDropped)
		j.scheduleSweep()
	default:
		f.remove(j)
	}
}

// Tidy forgets the tables that the store has dropped, and reports whether any is left.
func (f *Fetcher) Tidy() bool {
	for id, j := range f.jobs {
		if !j.pinned && !j.fetching() && f.store.Table(id) == nil {
			f.remove(j)
		}
	}
	return len(f.jobs) > 0
}

// Degraded returns which tables cannot be had, and why.
func (f *Fetcher) Degraded() []string { return f.backoffs.degraded() }

func (f *Fetcher) job(spec Spec) *job {
	j := f.jobs[spec.ID]
	if j == nil {
		j = &job{f: f, spec: spec}
		f.jobs[spec.ID] = j
		f.wantDescriptions()
	}
	return j
}

func (f *Fetcher) remove(j *job) {
	delete(f.jobs, j.spec.ID)
	j.timer.Stop()
	j.end(0, ErrDropped)
	f.wantDescriptions()
}

func (f *Fetcher) wantDescriptions() {
	f.fabric.WantDescriptions(f.jobs[store.TableID{Attr: mad.AttrNodeRecord}] != nil)
}
