package store

import (
	"errors"
	"iter"
	"maps"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// MaxTables bounds the tables, beside Limits.Bytes.
const MaxTables = 16

// Why a table cannot be installed.
var (
	ErrTooLarge = errors.New("it is larger than the cache's bound in bytes")
	ErrEmpty    = errors.New("it is empty, though Gets find paths")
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
	Lease     cache.Lease
	Client    policy.Client // whose queries have its shape
	Edition   uint64        // of the master's shared tables, if it is one of those

	Pinned  bool   // evicted last
	Hits    uint32 // since it was fetched
	LastUse Time
}

// Use notes that the table answered a query.
func (t *Table) Use(now Time) {
	t.Hits++
	t.LastUse = now
}

// Shared reports whether the table came from a master. It may then lack rows that the SA's has.
func (t *Table) Shared() bool { return t.Edition != 0 }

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
	return Question{Key: t.ID.Shape.To(t.Paths.Destination(row)), Asked: t.Asked, Client: t.Client}
}

// Table returns the table with the given ID, however old, or nil.
func (s *Store) Table(id TableID) *Table { return s.tables[id] }

// Tables yields all tables, however old.
func (s *Store) Tables() iter.Seq[*Table] { return maps.Values(s.tables) }

// CompareTable returns the first path that fresh changes or loses of the table that it would
// replace, among those that no change has put in doubt, or nil.
func (s *Store) CompareTable(fresh *Table) *Mismatch {
	old := s.tables[fresh.ID]
	if old == nil || old.Paths == nil {
		return nil
	}
	var was, is replica.Record
	for row := range old.Paths.Len() {
		if s.doubtsRow(old, row) {
			continue
		}
		question := old.Question(row)
		held, sa := old.Paths.Answer(row, &was), cache.Answer{Status: mad.StatusNoRecords}
		if at, ok := fresh.Paths.Find(&question.Key); ok {
			sa = fresh.Paths.Answer(at, &is)
		} else if fresh.Shared() {
			continue
		}
		if mismatch := s.Compare(question, &held, &sa); mismatch != nil {
			return mismatch
		}
	}
	return nil
}

// CompareGets compares a table with the held answers to some Gets of its shape. That a
// table's records are what Gets return is known of OpenSM, but no rule of the specification.
func (s *Store) CompareGets(fresh *Table, gets []cache.Key) (*Mismatch, error) {
	for _, key := range gets {
		entry := s.lru.Peek(&key)
		if entry == nil || entry.Negative() || entry.Scope.Wide() {
			continue
		}
		if fresh.Paths.Len() == 0 && !fresh.Shared() {
			return nil, ErrEmpty
		}
		row, ok := fresh.Paths.Find(&key)
		if !ok || s.doubtsRow(fresh, row) {
			continue
		}
		a := fresh.Paths.Answer(row, new(replica.Record))
		if mismatch := s.Compare(QuestionOf(entry), &entry.Answer, &a); mismatch != nil {
			return mismatch, nil
		}
	}
	return nil, nil
}

// Overtaken reports whether a table that was asked for at the stamp is of no use any more.
func (s *Store) Overtaken(stamp cache.Stamp) bool { return s.journal.Flushed(stamp) }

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
