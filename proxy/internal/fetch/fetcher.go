// Package fetch decides when whole tables are fetched: when misses have made one worth its
// price, when a user asks, and again before one that is in use expires. It backs off from
// tables that fail. The tables themselves are the store's. All of it runs under the lock
// of a loop.Loop.
package fetch

import (
	"errors"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/shared"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

const (
	maxFetches = 4 // tables that misses may start at once
	// worthWaiting is how long after a table was wanted misses still wait for it. After that it
	// may as well have been aborted, of which a real port tells nothing.
	worthWaiting = 250 * time.Millisecond
)

// ErrDropped means that a table was given up on its way, as what it would show had changed.
var ErrDropped = errors.New("the cache was flushed meanwhile")

// Fetcher fetches the tables of one store.
type Fetcher struct {
	*Chooser

	loop      *loop.Loop
	sa        loop.SA
	fabric    *fabric.Monitor
	log       *loop.Log
	installed func() // runs after the step in which a table of paths has come

	jobs map[store.TableID]*job

	shared *shared.Client
	tried  *simplelru.LRU[store.TableID, uint64] // the edition that the master was last asked from
}

// New returns a fetcher that wants no table yet.
func New(sa loop.SA, s *store.Store, m *fabric.Monitor, master *shared.Client, log *loop.Log, installed func()) *Fetcher {
	tried, _ := simplelru.NewLRU[store.TableID, uint64](maxTried, nil) // the size is positive
	return &Fetcher{
		loop: sa.Loop, sa: sa, fabric: m, log: log, installed: installed,
		jobs: map[store.TableID]*job{}, Chooser: NewChooser(s, &m.Budget), shared: master, tried: tried,
	}
}

// Miss counts a miss towards its shape's table, and starts to fetch that once it is worth
// it, which a shared one is at once. If a table that may answer the miss is about to come, it
// returns the gate to wait at.
func (f *Fetcher) Miss(q *store.Question) *loop.Gate {
	id, ok := f.TableOf(&q.Key)
	if !ok {
		return nil
	}
	now, held := f.loop.Now(), f.store.Table(id)
	if held != nil && now-held.Stamp.At >= f.store.TableTTL(held, q.TTL) {
		held = nil
	}
	// Only the SA's table can have the rows that the master's lacks, such as those of aliases.
	holdsSAs := held != nil && !held.Shared()
	if holdsSAs {
		if _, known := held.Paths.Find(&q.Key); !known {
			return nil // another table would hardly know it either
		}
	}
	if j := f.jobs[id]; j != nil && j.fetching() {
		j.overtakeMaster(q, now)
		return j.gateFor(now)
	}
	edition, spec := f.editionFor(id, q), Spec{id, q.Asked, q.Client}
	if !holdsSAs && f.untried(id, edition) && f.fetches() < maxFetches {
		j := f.job(spec)
		j.wanted = now
		j.preferShared(j.giveUp)
		return j.gateFor(now)
	}
	if f.fabric.Silent() {
		return nil
	}
	misses, wanted := f.Count(id, q, now)
	if !wanted || f.fetches() >= maxFetches {
		return nil
	}
	j := f.job(spec)
	j.wanted = now
	fromSA := func() { j.measureThen(func() bool { return f.worthIt(id, misses) }) }
	if edition == 0 || held != nil && held.Edition == edition {
		fromSA()
	} else {
		j.preferShared(fromSA)
	}
	return j.gateFor(now)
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
	if !j.query.Pending() {
		j.preferShared(j.fetch)
	}
}

// Pin keeps a table fetched, whether it is used or not, until everything is dropped. A small
// partition's table is fetched once, which shows it to be small.
func (f *Fetcher) Pin(spec Spec) {
	j := f.job(spec)
	j.pinned = true
	if t := f.store.Table(spec.ID); t != nil {
		t.Pinned = true
	} else {
		j.refetch()
	}
}

// Used tells that a table answered a query.
func (f *Fetcher) Used(t *store.Table) {
	if t.Hits != 1 {
		return
	}
	if j := f.jobs[t.ID]; j != nil && j.overdue {
		j.refetch()
	}
}

// RescheduleRefetches follows a change of the TTLs.
func (f *Fetcher) RescheduleRefetches() {
	for id, j := range f.jobs {
		if !j.fetching() && f.store.Table(id) != nil {
			j.scheduleRefetch()
		}
	}
}

// Follow gives up the tables that a change, which the store has applied, bears on.
func (f *Fetcher) Follow(c store.Change, effect store.Effect) {
	f.followShared(c, effect)
	switch {
	case effect.Everything:
		f.Forget()
		for _, j := range f.jobs {
			f.remove(j)
		}
	case c.Kind == store.Services:
		f.restart(store.TableID{Attr: mad.AttrServiceRecord})
	case c.Kind == store.Descriptions:
		f.restart(store.TableID{Attr: mad.AttrNodeRecord})
	case c.Kind.ChangesLeases():
		for id, j := range f.jobs {
			if f.store.Table(id) == nil {
				f.restart(id)
			} else if j.query.Pending() && f.store.Overtaken(j.stamp) {
				j.end(0, ErrDropped)
			}
		}
		f.loop.Soon(f.RescheduleRefetches) // once the view has followed
	}
}

// restart gives a table up. A pinned one is fetched again after a while, so that a run of
// changes costs one fetch.
func (f *Fetcher) restart(id store.TableID) {
	if j := f.jobs[id]; j != nil && j.pinned {
		j.end(0, ErrDropped)
		j.scheduleRefetch()
	} else if j != nil {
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
func (f *Fetcher) Degraded() []string { return f.backoffs.degraded(f.loop.Now()) }

func (f *Fetcher) job(spec Spec) *job {
	j := f.jobs[spec.ID]
	if j == nil {
		j = &job{f: f, spec: spec}
		f.jobs[spec.ID] = j
	}
	return j
}

func (f *Fetcher) remove(j *job) {
	delete(f.jobs, j.spec.ID)
	j.timer.Stop()
	j.end(0, ErrDropped)
}
