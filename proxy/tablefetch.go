package proxy

import (
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	tablePatience = 800 * time.Millisecond // of a miss that waits for its table
	tableStall    = 200 * time.Millisecond // without a segment, after which none waits
	tableTick     = 100 * time.Millisecond
	maxFetches    = 4 // that misses may start at once
)

// fetch is a table on its way. The old one serves until the new one is whole.
type fetch struct {
	query *sa.Query
	gate  gate // the misses that wait for it
	timer timer
	ended []func(error)
}

// awaitTable counts a miss towards its shape's table, starts to fetch that once it is
// worth it, and reports whether the miss now waits for it.
func (e *Engine) awaitTable(q *query) bool {
	shape, ok := q.plan.key.Shape()
	if !ok || e.cfg.Replica.Mode == ReplicaOff || q.decision.Action != policy.Cache || q.waitedForTable || !e.isSource(&q.plan.key) {
		return false
	}
	id, now, ttl := tableID{mad.AttrPathRecord, shape}, e.now(), e.ttl(q.decision.TTL)
	t := e.replica.tables[id]
	if t != nil && t.paths != nil && now-t.stamp.At < e.tableTTL(t, q.decision.TTL) {
		if _, known := t.paths.Find(&q.plan.key); !known {
			return false // another table would hardly know it either
		}
	}
	if t == nil || t.fetch == nil {
		if e.fabric.silent || now < e.tablesResume(id.attr) ||
			!e.replica.demand.Miss(&shape, &q.plan.key, e.budget.ports, now, ttl) || e.fetches() >= maxFetches {
			return false
		}
		t = e.table(id, q.plan.asked)
		if t.lastUse = now; !e.sizeFabric(t) {
			e.fetchTable(t)
		}
	}
	f := t.fetch
	if f == nil || f.stalled() {
		return false
	}
	f.gate.wait(now, func() {
		q.waitedForTable = t.fetch == f || e.now()-now >= tableTick
		e.dispatch(q)
	})
	if !f.timer.pending() {
		e.tickFetch(f)
	}
	return true
}

// isSource reports whether key asks for a path from this port. No other is worth a table,
// whose rows heed only the notices about their destinations.
func (e *Engine) isSource(key *cache.Key) bool {
	p, mask := key.Path(), key.Mask()
	return (!mask.Has(mad.PathSGID) || p.SGID.GUID() == e.info.GID.GUID()) && (!mask.Has(mad.PathSLID) || e.info.Owns(p.SLID))
}

func (e *Engine) fetches() (n int) {
	for _, t := range e.replica.tables {
		if t.fetch != nil {
			n++
		}
	}
	return n
}

func (f *fetch) stalled() bool {
	last := f.query.LastSegment()
	return !last.IsZero() && time.Since(last) > tableStall
}

func (e *Engine) tickFetch(f *fetch) {
	e.after(&f.timer, tableTick, func() {
		if f.stalled() {
			f.gate.open()
		}
		if f.gate.openUpTo(e.now() - (tablePatience - tableTick)); len(f.gate.waiting) > 0 {
			e.tickFetch(f)
		}
	})
}

// sizeFabric asks whether a LID twice as high as any seen is in use, and reports whether
// it did. A job on the fabric's first nodes would else take a large fabric for a small
// one. If the LID is in use, the table's price doubles; if not, it is fetched.
func (e *Engine) sizeFabric(t *table) bool {
	lid := 2 * max(e.budget.ports, replica.MinMisses*replica.GetsPerTable) << e.info.LMC
	if e.replica.sized || lid >= 0xc000 {
		return false
	}
	req := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: mad.LID(lid)}.Append(nil))
	t.fetch = &fetch{}
	e.step(t, req, sa.Options{Retries: -1}, func(r sa.Reply, err error) func() {
		inUse := err == nil && r.Message.Status() == mad.StatusOK
		return func() {
			if inUse {
				e.budget.saw(mad.LID(lid), e.info.LMC)
			}
			if inUse && len(t.fetch.ended) == 0 && !t.pinned {
				e.abandonFetch(t, nil)
			} else {
				e.requestTable(t)
			}
		}
	})
	return true
}

// step sends one query of a fetch. digest runs without the lock; what it returns runs
// under it, unless the fetch has ended meanwhile.
func (e *Engine) step(t *table, req mad.Message, o sa.Options, digest func(sa.Reply, error) func()) {
	f := t.fetch
	o.Alone, o.Lane = true, laneTables
	query, err := e.sa.Start(req, o, func(r sa.Reply, err error) {
		then := digest(r, err)
		e.locked(func() {
			if t.fetch == f {
				then()
			}
		})
	})
	if err != nil {
		e.tableFailed(t, err)
		return
	}
	f.query = query
}

// fetchTable fetches t unless that is under way, and tells those given how it ended.
func (e *Engine) fetchTable(t *table, ended ...func(error)) {
	if t.fetch != nil {
		t.fetch.ended = append(t.fetch.ended, ended...)
		return
	}
	t.fetch = &fetch{ended: ended}
	e.requestTable(t)
}

func (e *Engine) requestTable(t *table) {
	t.sweep.stop()
	id, asked, stamp := t.id, t.id.shape.Table(), e.journal.Stamp(e.now())
	asked.SetClass(t.asked)
	req := asked.Request()
	if id.attr != mad.AttrPathRecord {
		req = mad.NewRequest(mad.GetTable, id.attr, 0, nil)
	}
	e.step(t, req, sa.Options{Timeout: e.budget.tableTimeout(), Retries: 1}, func(r sa.Reply, err error) func() {
		fresh := &table{stamp: stamp}
		if err == nil {
			err = fresh.build(id, &asked, r)
		}
		return func() {
			if err == nil {
				err = e.install(t, fresh)
			}
			if err != nil {
				e.tableFailed(t, err)
			}
		}
	})
}

func (t *table) build(id tableID, asked *cache.Key, r sa.Reply) (err error) {
	switch status := r.Message.Status(); {
	case r.Cut:
		return sa.ErrCut
	case status != mad.StatusOK:
		return fmt.Errorf("the SA refused it: %v", status)
	case id.attr != mad.AttrPathRecord:
		t.directory, err = replica.NewDirectory(r.Message)
		return err
	}
	a, exact := cache.NewAnswer(asked, r.Message)
	if !exact || !a.Keepable(asked) {
		return errors.New("its records are not whole, or not those asked for")
	}
	t.paths, err = replica.NewPaths(&id.shape, &a)
	return err
}

// endFetch lets those who wait for a table go on.
func (e *Engine) endFetch(t *table, err error) {
	f := t.fetch
	if f == nil {
		return
	}
	t.fetch = nil
	f.timer.stop()
	if f.query != nil {
		f.query.Cancel()
	}
	for _, ended := range f.ended {
		ended(err)
	}
	f.gate.open()
}

// abandonFetch ends a fetch that brought nothing.
func (e *Engine) abandonFetch(t *table, err error) {
	if t.paths == nil && t.directory == nil && !t.pinned && e.replica.tables[t.id] == t {
		delete(e.replica.tables, t.id)
		e.wantTraps()
	}
	e.endFetch(t, err)
}
