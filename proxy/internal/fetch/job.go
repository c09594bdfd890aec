package fetch

import (
	"errors"
	"fmt"
	"math"

	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/shared"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

// job keeps one table fetched for as long as it is wanted. The old table serves until the
// new one is whole.
type job struct {
	f       *Fetcher
	spec    Spec
	pinned  bool      // refetched whether used or not
	wanted  loop.Time // when a miss or a user last asked for it
	overdue bool      // its refetch was skipped, as nobody had used it
	timer   loop.Timer

	// While the table is on its way:
	measuring bool // the fabric, first
	began     loop.Time
	stamp     cache.Stamp
	query     loop.Call
	request   shared.Request // to the master, in place of the query
	orElse    func()         // if the master does not give it
	gate      loop.Gate      // the misses that wait for it
	done      []func(records int, err error)
}

func (j *job) fetching() bool { return j.measuring || j.query.Pending() || j.request.Pending() }

func (j *job) gateFor(now loop.Time) *loop.Gate {
	if now-j.began >= worthWaiting {
		return nil
	}
	return &j.gate
}

// measureThen has the fabric measured, and fetches the table if that is still right.
func (j *job) measureThen(stillRight func() bool) {
	f := j.f
	j.measuring, j.began = true, f.loop.Now()
	ports, limited := f.members(j.spec.ID)
	if !limited {
		ports = math.MaxUint16
	}
	f.fabric.Size.Measure(ports, func() {
		switch {
		case !j.measuring:
		case stillRight():
			j.fetch()
		default:
			j.end(0, nil)
			f.Tidy()
		}
	})
}

func (j *job) fetch() {
	j.timer.Stop()
	f, spec := j.f, j.spec
	now := f.loop.Now()
	if !j.measuring {
		j.began = now
	}
	stamp := f.store.Stamp(now)
	j.measuring, j.stamp = false, stamp
	f.Asking(spec.ID, now)
	options := sa.Options{Lane: loop.LaneTables, Timeout: f.fabric.Budget.TableTimeout(), Retries: 1}
	f.sa.AskAndDigest(&j.query, spec.kind().request(), options, func(r sa.Reply, err error) func() {
		var fresh *store.Table
		if err == nil {
			fresh, err = spec.build(r, stamp)
		}
		return func() {
			if err == nil {
				f.fabric.Heard(f.loop.Now(), nil) // a table's time says nothing of a Get's
				err = j.install(fresh)
			}
			if err != nil {
				j.fail(err)
			}
		}
	})
}

// install checks a table against what is held, and hands it to the store.
func (j *job) install(fresh *store.Table) error {
	f := j.f
	fresh.Pinned, fresh.LastUse = j.pinned, j.wanted
	if old := f.store.Table(fresh.ID); old != nil {
		fresh.LastUse = max(fresh.LastUse, old.LastUse)
	}
	mismatch := f.store.CompareTable(fresh)
	if fresh.Paths != nil && mismatch == nil {
		if err := j.checkAgainstGets(fresh); err != nil {
			return err
		}
	}
	if err := f.store.Fits(fresh); err != nil {
		return err
	}
	j.end(fresh.Len(), nil)
	if mismatch != nil {
		f.fabric.Mismatch(mismatch)
	}
	f.adopt(j.spec, fresh)
	return nil
}

func (j *job) checkAgainstGets(fresh *store.Table) error {
	f := j.f
	mismatch, err := f.store.CompareGets(fresh, f.demand.Samples(&fresh.ID.Shape))
	if mismatch == nil {
		return err
	}
	// The fabric may as well have changed, and the Gets be the wrong ones.
	f.store.Apply(store.Change{Kind: store.Entries, Cause: store.CauseDifference}, f.loop.Now())
	f.fabric.CountDifference()
	f.fabric.Suspect(mismatch)
	return fmt.Errorf("its paths differ from those that Gets return: %v", mismatch)
}

// adopt stores a table that has passed its checks, and has it refetched.
func (f *Fetcher) adopt(spec Spec, fresh *store.Table) {
	f.Install(fresh, fresh.Len())
	if fresh.Paths != nil {
		f.loop.Soon(f.installed)
	}
	j := f.job(spec)
	j.pinned, j.overdue = fresh.Pinned, false
	j.scheduleRefetch()
	f.Tidy()
}

func (j *job) fail(err error) {
	f, id, fault := j.f, j.spec.ID, err
	// A table that only misses wanted is not to blame if their Gets fail too.
	getsFail := !j.pinned && len(j.done) == 0 && f.store.Table(id) == nil && f.demand.Found(&id.Shape) == 0
	if getsFail || errors.Is(err, sa.ErrNoSA) || errors.Is(err, sa.ErrOverload) || f.fabric.Silent() && errors.Is(err, sa.ErrTimeout) {
		fault = nil
	}
	first := f.backoffs.failed(id, fault, f.loop.Now())
	if first {
		f.log.Warn("cannot fetch a table, so single queries will do", "attribute", id.Attr.String(), "error", err)
	}
	f.demand.Forget(&id.Shape)
	j.end(0, err)
	f.loop.After(&j.timer, f.backoffs.until(id)-f.loop.Now(), j.refetch)
	f.Tidy()
}

// end lets those who wait for the table go on.
func (j *job) end(records int, err error) {
	j.measuring = false
	j.query.Cancel()
	j.request.Cancel()
	for _, done := range j.done {
		done(records, err)
	}
	j.done = nil
	j.f.loop.Open(&j.gate)
}

// scheduleRefetch has the table fetched again shortly before it expires.
func (j *job) scheduleRefetch() {
	f, now := j.f, j.f.loop.Now()
	t := f.store.Table(j.spec.ID)
	if t == nil {
		t = &store.Table{ID: j.spec.ID, Stamp: f.store.Stamp(now)}
	}
	expires := t.Stamp.At + f.store.TableTTL(t, 0)
	wait := t.Stamp.At + fabric.Between(0.8, 0.98, expires-t.Stamp.At) - now
	if t.Lease.Until != 0 {
		// The tables of all nodes got their leases together. On a large fabric many must expire
		// before their turn, and come on demand.
		wait = fabric.Between(0.3, 0.98, max(expires-now, f.fabric.Budget.TablesPeriod()))
	}
	f.loop.After(&j.timer, wait, j.refetch)
}

func (j *job) refetch() {
	f, id, now := j.f, j.spec.ID, j.f.loop.Now()
	t := f.store.Table(id)
	j.overdue = !j.pinned && (t == nil || t.Hits == 0)
	switch wait := f.backoffs.until(id) - now; {
	case j.overdue || j.fetching():
	case wait > 0:
		f.loop.After(&j.timer, wait, j.refetch)
	case !j.pinned && !InUse(t, f.store.TableTTL(t, 0), now):
	default:
		j.preferShared(j.fetchIfHarmless)
	}
}

func (j *job) fetchIfHarmless() {
	if members, limited := j.f.members(j.spec.ID); limited && members > 0 {
		j.measureThen(func() bool { return j.f.harmless(j.spec.ID) })
	} else {
		j.fetch()
	}
}
