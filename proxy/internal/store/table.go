package store

import (
	"errors"
	"iter"
	"maps"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// MaxTables bounds the tables, beside Limits.Bytes.
const MaxTables = 16

// Why a table cannot be installed.
var (
	ErrTooLarge       = errors.New("it is larger than the cache's bound in bytes")
	ErrEmpty          = errors.New("it is empty, though Gets find paths")
	ErrDiffersFromGet = errors.New("its paths differ from those that Gets return")
)

// TableID is a shape of path queries, or just the attribute of a directory.
type TableID struct {
	Attr  mad.Attr
	Shape cache.Shape
}

// Table is a whole table of the SA. Its records never change.
type Table struct {
	ID        TableID
	Asked     cache.Class    // what the SA was asked, where the shape leaves it out
	Paths     *replica.Paths // one of these two
	Directory *replica.Directory
	Stamp     cache.Stamp

	Pinned  bool   // evicted last
	Hits    uint32 // since it was fetched
	LastUse Time
}

// Use notes that the table answered a query.
func (t *Table) Use(now Time) {
	t.Hits++
	t.LastUse = now
}

// Len returns the number of records.
func (t *Table) Len() int {
	if t.Paths != nil {
		return t.Paths.Len()
	}
	return t.Directory.Len()
}

func (t *Table) bytes() int {
	if t.Paths != nil {
		return t.Paths.Bytes()
	}
	return t.Directory.Bytes()
}

// Question returns the Get that a row of paths is the answer to.
func (t *Table) Question(row int) Question {
	return Question{Key: t.ID.Shape.To(t.Paths.Destination(row)), Asked: t.Asked}
}

// Table returns the table with the given ID, however old, or nil.
func (s *Store) Table(id TableID) *Table { return s.tables[id] }

// Tables yields all tables, however old.
func (s *Store) Tables() iter.Seq[*Table] { return maps.Values(s.tables) }

// Differs reports whether fresh changes or loses a path of the table that it would
// replace, which no change has put in doubt.
func (s *Store) Differs(fresh *Table) bool {
	old := s.tables[fresh.ID]
	if old == nil || old.Paths == nil {
		return false
	}
	var was, is replica.Record
	for row := range old.Paths.Len() {
		if s.doubtsRow(old, row) {
			continue
		}
		key := old.Question(row).Key
		at, ok := fresh.Paths.Find(&key)
		if !ok {
			return true
		}
		old.Paths.Answer(row, &was)
		fresh.Paths.Answer(at, &is)
		if was != is {
			return true
		}
	}
	return false
}

// CheckAgainstGets compares a table with the held answers to some Gets of its shape. That a
// table's records are what Gets return is known of OpenSM, but no rule of the specification.
func (s *Store) CheckAgainstGets(fresh *Table, gets []cache.Key) error {
	for _, key := range gets {
		entry := s.lru.Peek(&key)
		if entry == nil || entry.Negative() || entry.Scope.Wide() {
			continue
		}
		if fresh.Paths.Len() == 0 {
			return ErrEmpty
		}
		row, ok := fresh.Paths.Find(&key)
		if !ok || s.doubtsRow(fresh, row) {
			continue
		}
		if a := fresh.Paths.Answer(row, new(replica.Record)); !a.Same(&entry.Answer) {
			return ErrDiffersFromGet
		}
	}
	return nil
}

// Fits returns ErrTooLarge for a table that cannot be installed.
func (s *Store) Fits(fresh *Table) error {
	if fresh.bytes() > s.limits.Bytes {
		return ErrTooLarge
	}
	return nil
}

// Install swaps a table in that fits, and evicts the least recently used ones that are over the
// bounds. Changes that came while it was on its way stay in the journal, and keep their
// ports' rows from being served.
func (s *Store) Install(fresh *Table) {
	s.tables[fresh.ID] = fresh
	for {
		var victim *Table
		bytes := 0
		for _, t := range s.tables {
			bytes += t.bytes()
			if t != fresh && (victim == nil || t.evictBefore(victim)) {
				victim = t
			}
		}
		if len(s.tables) <= MaxTables && bytes <= s.limits.Bytes {
			return
		}
		delete(s.tables, victim.ID)
	}
}

func (t *Table) evictBefore(other *Table) bool {
	if t.Pinned != other.Pinned {
		return other.Pinned
	}
	return t.LastUse < other.LastUse
}
