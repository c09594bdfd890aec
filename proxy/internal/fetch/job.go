package fetch

import (
	"errors"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

// job keeps one table fetched for as long as it is wanted. The old table serves until the
// new one is whole.
type job struct {
	f       *Fetcher
	spec    Spec
	pinned  bool      // swept whether used or not
	wanted  loop.Time // when a miss or a user last asked for it
	overdue bool      // its sweep was skipped, as nobody had used it
	timer   loop.Timer

	// While the table is on its way:
	query loop.Call
	gate  loop.Gate // the misses that wait for it
	done  []func(records int, err error)
}

func (j *job) fetching() bool { return j.query.Pending() }

// fetchIfStillWorthIt first asks whether a LID twice as high as any seen is in use. A job
// on the fabric's first nodes would else take a large fabric for a small one. If the LID is
// in use, the table's price doubles; if not, it is fetched.
func (j *job) fetchIfStillWorthIt() {
	const smallestProbe = 256 // ports, below which a table has its lowest price
	f, lmc := j.f, j.f.fabric.View().Port.LMC
	lid := 2 * max(f.fabric.Budget.Ports(), smallestProbe) << lmc
	if f.sized || lid >= 0xc000 {
		j.fetch()
		return
	}
	req := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: mad.LID(lid)}.Append(nil))
	f.sa.Ask(&j.query, req, sa.Options{Lane: loop.LaneTables, Retries: -1}, func(r sa.Reply, err error) {
		inUse := err == nil && r.Message.Status() == mad.StatusOK
		if inUse {
			f.fabric.Budget.Saw(mad.LID(lid), lmc)
		}
		if inUse && len(j.done) == 0 && !j.pinned {
			j.end(0, nil)
			f.Tidy()
		} else {
			j.fetch()
		}
	})
}

func (j *job) fetch() {
	j.timer.Stop()
	f, spec := j.f, j.spec
	stamp := f.store.Stamp(f.loop.Now())
	options := sa.Options{Lane: loop.LaneTables, Timeout: f.fabric.Budget.TableTimeout(), Retries: 1}
	f.sa.AskAndDigest(&j.query, spec.kind().request(), options, func(r sa.Reply, err error) func() {
		var fresh *store.Table
		if err == nil {
			fresh, err = spec.build(r, stamp)
		}
		return func() {
			if err == nil {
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
	f.fabric.Heard(0, nil)
	fresh.Pinned, fresh.LastUse = j.pinned, j.wanted
	if old := f.store.Table(fresh.ID); old != nil {
		fresh.LastUse = max(fresh.LastUse, old.LastUse)
	}
	gets := f.demand.Take(&fresh.ID.Shape)
	differs := f.store.Differs(fresh)
	if fresh.Paths != nil && !differs {
		err := f.store.CheckAgainstGets(fresh, gets)
		if errors.Is(err, store.ErrDiffersFromGet) { // or the fabric has changed, and the Gets are the wrong ones
			f.store.Apply(store.Change{Kind: store.Entries, Cause: store.CauseDifference}, f.loop.Now())
		}
		if err != nil {
			return err
		}
	}
	if err := f.store.Fits(fresh); err != nil {
		return err
	}
	j.end(fresh.Len(), nil)
	if differs {
		f.fabric.Mismatch()
	}
	f.adopt(j.spec, fresh)
	return nil
}

// adopt stores a table that has passed its checks, and has it swept.
func (f *Fetcher) adopt(spec Spec, fresh *store.Table) {
	f.store.Install(fresh)
	f.backoffs.succeeded(spec.ID)
	if fresh.Paths != nil {
		f.fabric.Budget.Saw(fresh.Paths.MaxLID(), f.fabric.View().Port.LMC)
		f.sized = true
	}
	j := f.job(spec)
	j.pinned, j.overdue = fresh.Pinned, false
	j.scheduleSweep()
	f.Tidy()
}

func (j *job) fail(err error) {
	f, id, fault := j.f, j.spec.ID, err
	if errors.Is(err, sa.ErrNoSA) || errors.Is(err, sa.ErrOverload) || f.fabric.Silent() && errors.Is(err, sa.ErrTimeout) {
		fault = nil
	}
	first := f.backoffs.failed(id, fault, f.loop.Now())
	if first {
		f.log.Warn("cannot fetch a table, so single queries will do", "attribute", id.Attr.String(), "error", err)
	}
	f.demand.Take(&id.Shape)
	j.end(0, err)
	f.loop.After(&j.timer, f.backoffs.until(id)-f.loop.Now(), j.sweep)
	f.Tidy()
}

// end lets those who wait for the table go on.
func (j *job) end(records int, err error) {
	j.query.Cancel()
	for _, done := range j.done {
		done(records, err)
	}
	j.done = nil
	j.f.loop.Open(&j.gate)
}

// scheduleSweep has the table fetched again shortly before it expires.
func (j *job) scheduleSweep() {
	f, now := j.f, j.f.loop.Now()
	t := f.store.Table(j.spec.ID)
	if t == nil {
		t = &store.Table{ID: j.spec.ID, Stamp: f.store.Stamp(now)}
	}
	f.loop.After(&j.timer, t.Stamp.At+fabric.Between(0.8, 0.98, f.store.TableTTL(t, 0))-now, j.sweep)
}

func (j *job) sweep() {
	f, now := j.f, j.f.loop.Now()
	t := f.store.Table(j.spec.ID)
	j.overdue = !j.pinned && (t == nil || t.Hits == 0)
	switch wait := f.backoffs.until(j.spec.ID) - now; {
	case j.overdue || j.fetching():
	case wait > 0:
		f.loop.After(&j.timer, wait, j.sweep)
	case j.pinned || InUse(t, f.store.TableTTL(t, 0), now):
		j.fetch()
	}
}

// InUse reports whether a table with the given TTL is worth a sweep.
func InUse(t *store.Table, ttl time.Duration, now loop.Time) bool {
	return t.Hits > 0 && now-t.LastUse < ttl
}
