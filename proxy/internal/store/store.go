// Package store is what an engine holds: answers in an LRU, whole tables, the journal of
// changes that they are judged by, and their TTLs. It has no timers, I/O or callbacks:
// the time is an argument, and whatever should happen next is a result. It is not safe
// for concurrent use.
package store

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/port"
)

// Time is a reading of a monotonic clock.
type Time = cache.Time

// Limits bound what is held.
type Limits struct {
	Entries int
	Bytes   int // for the LRU; the tables get as much again
}

// View is what the store must know of the port and the SA.
type View struct {
	Port         port.Info
	Cover        Cover
	Descriptions bool // changes of NodeRecords are told
	QoS          QoSMode
	Classes      *mad.Classes // the ServiceIDs and QoSClasses that the SA treats alike, if known
	// LapsedClasses are those of a master that is away. The policy may be edited unseen, so
	// they find only what was held when it went.
	LapsedClasses *mad.Classes
	RandomSL      bool // the SA gives equal queries different SLs
}

// QoSMode is what the SA's ClassPortInfo says about QoS.
type QoSMode uint8

// The modes.
const (
	QoSUnknown QoSMode = iota
	QoSOff
	QoSOn
)

func (m QoSMode) String() string { return [...]string{"unknown", "off", "on"}[m] }

// Store holds the SA's answers to one port.
type Store struct {
	limits Limits
	ttls   TTLs
	view   View

	lru     *cache.LRU
	tables  map[TableID]*Table
	journal cache.Journal
	vendors vendors

	lastTidy      Time
	invalidations [Causes]uint64
	comparisons   uint64
}

// New returns an empty store. The limits must be positive.
func New(limits Limits, ttls TTLs) *Store {
	return &Store{limits: limits, ttls: ttls, lru: cache.NewLRU(limits.Entries, limits.Bytes), tables: map[TableID]*Table{}}
}

// SetView replaces the view. It drops nothing: that takes a Change.
func (s *Store) SetView(v View) { s.view = v }

// View returns the view. The caller must not change it.
func (s *Store) View() *View { return &s.view }

// Cover returns the view's cover.
func (s *Store) Cover() Cover { return s.view.Cover }

// Stamp returns the present moment, for a query that is about to be sent.
func (s *Store) Stamp(now Time) cache.Stamp { return s.journal.Stamp(now) }

// Empty reports whether nothing is held.
func (s *Store) Empty() bool { return s.lru.Len() == 0 && len(s.tables) == 0 }

// Usage is how much is held.
type Usage struct {
	Entries, Bytes                 int
	Tables, TablePaths, TableBytes int
	OldestTable                    time.Duration
	Invalidations                  [Causes]uint64
}

// Usage returns how much is held, and how often something was dropped.
func (s *Store) Usage(now Time) Usage {
	u := Usage{Entries: s.lru.Len(), Bytes: s.lru.Bytes(), Tables: len(s.tables), Invalidations: s.invalidations}
	for _, t := range s.tables {
		u.TableBytes += t.bytes()
		u.OldestTable = max(u.OldestTable, now-t.Stamp.At)
		if t.Paths != nil {
			u.TablePaths += t.Paths.Len()
		}
	}
	return u
}

// HeldEntry is a copy of an entry, and the age at which it expires.
type HeldEntry struct {
	cache.Entry
	Lifetime time.Duration
}

// HeldTable is a copy of a table, and the age at which it expires.
type HeldTable struct {
	Table
	Lifetime time.Duration
	Doubted  []bool // for each row of paths: it is not served; nil unless asked for
}

// Snapshot returns all that is held, the least recently used entry first. The copies
// share only what never changes, so they can be read while the store is in use.
func (s *Store) Snapshot(rows bool) (tables []HeldTable, entries []HeldEntry) {
	for _, t := range s.tables {
		held := HeldTable{Table: *t, Lifetime: s.TableTTL(t, 0)}
		for row := 0; rows && t.Paths != nil && row < t.Paths.Len(); row++ {
			held.Doubted = append(held.Doubted, s.doubtsRow(t, row))
		}
		tables = append(tables, held)
	}
	entries = make([]HeldEntry, 0, s.lru.Len())
	for _, entry := range s.lru.Entries() {
		entries = append(entries, HeldEntry{*entry, s.entryTTL(entry, entry.TTL)})
	}
	return tables, entries
}
