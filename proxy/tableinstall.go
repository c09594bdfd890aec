package proxy

import (
	"errors"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/sa"
)

// After a table fails, no other of its attribute is asked for during a time that doubles.
const (
	firstTableBackoff  = time.Minute
	lastTableBackoff   = 30 * time.Minute
	outageTableBackoff = 10 * time.Second
)

// trouble is why an attribute's tables are not being fetched.
type trouble struct {
	err     error // nil if the tables themselves are not to blame
	backoff time.Duration
	resume  cache.Time
}

func (e *Engine) tablesResume(attr mad.Attr) cache.Time {
	if tr := e.replica.trouble[attr]; tr != nil {
		return tr.resume
	}
	return 0
}

func (e *Engine) tableFailed(t *table, err error) {
	tr := &trouble{backoff: outageTableBackoff}
	if !errors.Is(err, sa.ErrNoSA) && !errors.Is(err, sa.ErrOverload) && !(e.fabric.silent && errors.Is(err, sa.ErrTimeout)) {
		tr.err, tr.backoff = err, firstTableBackoff
		if last := e.replica.trouble[t.id.attr]; last != nil && last.err != nil {
			tr.backoff = min(2*last.backoff, lastTableBackoff)
		} else {
			e.log.Warn("cannot fetch a table, so single queries will do", "attribute", t.id.attr.String(), "error", err)
		}
	}
	tr.resume = e.now() + between(0.75, 1.25, tr.backoff)
	e.replica.trouble[t.id.attr] = tr
	e.replica.demand.Take(&t.id.shape)
	if e.abandonFetch(t, err); e.replica.tables[t.id] == t {
		e.after(&t.sweep, tr.resume-e.now(), func() { e.sweep(t) })
	}
}

// install swaps a whole table in. Notices that came while it was on its way stay in the
// journal, and keep their ports' rows from being served.
func (e *Engine) install(t, fresh *table) error {
	e.heard(0, nil)
	if fresh.bytes() > e.cfg.Cache.Bytes {
		return errors.New("it is larger than the cache's bound in bytes")
	}
	if fresh.paths != nil {
		changed := t.paths != nil && e.differs(t, fresh)
		if err := e.verify(t.id.shape, fresh); err != nil && !changed {
			return err
		}
		if changed {
			delete(e.replica.tables, t.id) // it alone is known to be right
			e.surprise()
			e.replica.tables[t.id] = t
		}
		e.budget.saw(fresh.paths.MaxLID(), e.info.LMC)
		e.replica.sized = true
	}
	t.paths, t.directory, t.stamp, t.hits, t.overdue = fresh.paths, fresh.directory, fresh.stamp, 0, false
	delete(e.replica.trouble, t.id.attr)
	e.scheduleSweep(t)
	e.endFetch(t, nil)
	e.trimTables()
	return nil
}

// differs reports whether a sweep changed or lost a path that no notice put in doubt.
func (e *Engine) differs(old, fresh *table) bool {
	var was, is replica.Record
	for row := range old.paths.Len() {
		if e.journal.Doubts(old.paths.GUID(row), old.stamp) {
			continue
		}
		key := old.id.shape.To(old.paths.Destination(row))
		at, ok := fresh.paths.Find(&key)
		if !ok {
			return true
		}
		old.paths.Answer(row, &was)
		if fresh.paths.Answer(at, &is); was != is {
			return true
		}
	}
	return false
}

// verify checks a table against the Gets that made it worth fetching. That a table's
// records are what Gets return is known of OpenSM, but no rule of the specification.
func (e *Engine) verify(shape cache.Shape, fresh *table) error {
	for _, key := range e.replica.demand.Take(&shape) {
		entry := e.lru.Peek(&key)
		if entry == nil || entry.Negative() || entry.Scope.Wide() {
			continue
		}
		if fresh.paths.Len() == 0 {
			return errors.New("it is empty, though Gets find paths")
		}
		row, ok := fresh.paths.Find(&key)
		if !ok || e.journal.Doubts(fresh.paths.GUID(row), fresh.stamp) {
			continue
		}
		if a := fresh.paths.Answer(row, new(replica.Record)); !a.Same(&entry.Answer) {
			e.lru.Purge() // or the fabric has changed, and the Gets are the wrong ones
			e.count.invalidations[causeDifference]++
			return errors.New("its paths differ from those that Gets return")
		}
	}
	return nil
}
