package proxy

import (
	"errors"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// maxTables bounds the replica, beside Config.Cache.Bytes.
const maxTables = 16

var errTableDropped = errors.New("the cache was flushed meanwhile")

// replicaState is the whole tables that the engine holds or wants.
type replicaState struct {
	tables  map[tableID]*table
	demand  *replica.Demand
	trouble map[mad.Attr]*trouble
	sized   bool  // a table has shown how large the fabric is
	pinning timer // until the tables of ReplicaAlways are fetched
}

// tableID is a shape of path queries, or just the attribute of a directory.
type tableID struct {
	attr  mad.Attr
	shape cache.Shape
}

type table struct {
	id     tableID
	asked  cache.Class
	pinned bool // swept whether used or not

	paths     *replica.Paths // one of these, once fetched
	directory *replica.Directory
	stamp     cache.Stamp

	hits    uint32 // since it was fetched
	lastUse cache.Time
	overdue bool // its sweep was skipped, as nobody had used it
	sweep   timer
	fetch   *fetch
}

func (t *table) records() int {
	if t.paths != nil {
		return t.paths.Len()
	} else if t.directory != nil {
		return t.directory.Len()
	}
	return 0
}

func (t *table) bytes() int {
	if t.paths != nil {
		return t.paths.Bytes()
	} else if t.directory != nil {
		return t.directory.Bytes()
	}
	return 0
}

// findRow returns the table and the row that answer key, however old, unless a notice
// has put that row in doubt.
func (e *Engine) findRow(key *cache.Key) (*table, int) {
	if len(e.replica.tables) == 0 {
		return nil, 0
	}
	shape, ok := key.Shape()
	t := e.replica.tables[tableID{mad.AttrPathRecord, shape}]
	if !ok || t == nil || t.paths == nil {
		return nil, 0
	}
	row, ok := t.paths.Find(key)
	if !ok || e.journal.Doubts(t.paths.GUID(row), t.stamp) {
		return nil, 0
	}
	return t, row
}

// tableTTL returns how long a table is fresh, under a rule's own TTL or zero.
func (e *Engine) tableTTL(t *table, rule time.Duration) time.Duration {
	// No notice tells of another port's services.
	if !e.fabric.subscribed || t.id.attr == mad.AttrServiceRecord {
		return min(e.ttl(rule), e.cfg.Cache.UnsubscribedTTL, e.cfg.Replica.UnsubscribedSweep)
	}
	return min(e.ttl(rule), e.cfg.Replica.Sweep)
}

func (e *Engine) useTable(t *table, now cache.Time) {
	t.hits++
	if t.lastUse = now; t.overdue {
		e.sweep(t)
	}
}

// scheduleSweep has the table fetched again shortly before it expires.
func (e *Engine) scheduleSweep(t *table) {
	e.after(&t.sweep, t.stamp.At+between(0.8, 0.98, e.tableTTL(t, 0))-e.now(), func() { e.sweep(t) })
}

func (e *Engine) rescheduleSweeps() {
	for _, t := range e.replica.tables {
		if t.fetch == nil {
			e.scheduleSweep(t)
		}
	}
}

func (e *Engine) sweep(t *table) {
	if t.overdue = !t.pinned && t.hits == 0; t.overdue {
		return
	}
	if wait := e.tablesResume(t.id.attr) - e.now(); wait > 0 {
		e.after(&t.sweep, wait, func() { e.sweep(t) })
	} else if t.pinned || e.now()-t.lastUse < e.tableTTL(t, 0) {
		e.fetchTable(t)
	}
}

// table returns the table with the given ID, adding an empty one if need be.
func (e *Engine) table(id tableID, asked cache.Class) *table {
	t := e.replica.tables[id]
	if t == nil {
		t = &table{id: id, asked: asked, lastUse: e.now()}
		e.replica.tables[id] = t
		e.wantTraps()
	}
	return t
}

// trimTables drops the least recently used tables that are over the bounds.
func (e *Engine) trimTables() {
	for {
		var oldest *table
		bytes := 0
		for _, t := range e.replica.tables {
			if bytes += t.bytes(); t.fetch == nil && (oldest == nil || t.evictBefore(oldest)) {
				oldest = t
			}
		}
		if oldest == nil || len(e.replica.tables) <= maxTables && bytes <= e.cfg.Cache.Bytes {
			return
		}
		e.dropTable(oldest)
	}
}

func (t *table) evictBefore(other *table) bool {
	if t.pinned != other.pinned {
		return other.pinned
	}
	return t.lastUse < other.lastUse
}

func (e *Engine) dropTable(t *table) {
	delete(e.replica.tables, t.id)
	e.endTable(t)
	e.wantTraps()
}

func (e *Engine) endTable(t *table) {
	t.sweep.stop()
	e.endFetch(t, errTableDropped)
}

// emptyTable forgets a table's records. A pinned one is fetched again after a while, so
// that a run of changes costs one fetch.
func (e *Engine) emptyTable(t *table) {
	if !t.pinned {
		e.dropTable(t)
		return
	}
	t.paths, t.directory, t.stamp = nil, nil, e.journal.Stamp(e.now())
	e.endFetch(t, errTableDropped)
	e.scheduleSweep(t)
}
