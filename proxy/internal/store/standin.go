package store

import (
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// WouldServe reports whether a table of q's shape would answer q, if it had a row for it.
// A forecast, which lacks the tables' records, holds empty ones in their place.
func (s *Store) WouldServe(t *Table, q *Question, now Time) bool {
	end := cache.GUIDEnd(q.Key.DGID().GUID())
	if t.ID.Shape.ByLID() {
		end = cache.LIDEnd(q.Key.DLID(), s.view.Port.LMC)
	}
	return now-t.Stamp.At < s.TableTTL(t, q.TTL) && !s.journal.Doubts(t.Stamp, end)
}
