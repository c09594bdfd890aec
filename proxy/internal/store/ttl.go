package store

import (
	"cmp"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// TTLs say for how long what is held may be served.
type TTLs struct {
	Long       time.Duration // while notices tell of changes
	Short      time.Duration // while they may not
	Negative   time.Duration // of "no records"; 0 keeps none
	ServeStale time.Duration // past its TTL, for a path that the SA does not answer for
	LongTable  time.Duration
	ShortTable time.Duration
}

// fewEntries is how many entries are so quickly tidied that it is done at every chance.
const fewEntries = 32

// TTL returns how long a path is fresh, under a rule's own TTL or zero.
func (s *Store) TTL(rule time.Duration) time.Duration {
	ttl := cmp.Or(rule, s.ttls.Long)
	if !s.view.Subscribed {
		return min(ttl, s.ttls.Short)
	}
	return ttl
}

func (s *Store) entryTTL(entry *cache.Entry, rule time.Duration) time.Duration {
	switch ttl := s.TTL(rule); {
	case entry.Negative():
		return min(ttl, s.ttls.Negative)
	case entry.Scope.Wide(): // too dear to recheck, or behind a router that sends no notices
		return min(ttl, s.ttls.Short)
	default:
		return ttl
	}
}

// TableTTL returns how long a table is fresh, under a rule's own TTL or zero.
func (s *Store) TableTTL(t *Table, rule time.Duration) time.Duration {
	// No notice tells of another port's services.
	if !s.view.Subscribed || t.ID.Attr == mad.AttrServiceRecord {
		return min(s.TTL(rule), s.ttls.Short, s.ttls.ShortTable)
	}
	return min(s.TTL(rule), s.ttls.LongTable)
}

// renewalDue reports whether an entry is in the last quarter of its life.
func renewalDue(age, ttl time.Duration) bool { return age > ttl-ttl/4 }

// renewable reports whether an entry is worth a query that no client waits for.
func (s *Store) renewable(entry *cache.Entry) bool {
	t, _ := s.findRow(&entry.Key)
	return !entry.Negative() && !entry.Scope.Wide() && t == nil
}

// Tidy drops what can serve no more. It returns the entries to renew: those that were used
// since they were fetched, and will soon expire. It does its work often enough to meet each
// entry twice in the last quarter of its life.
func (s *Store) Tidy(now Time) (renew []Question) {
	if s.lru.Len() > fewEntries && now-s.lastTidy < s.TTL(0)/8 {
		return nil
	}
	s.lastTidy = now
	for _, entry := range s.lru.Entries() {
		switch age, ttl := now-entry.Fetched, s.entryTTL(entry, entry.TTL); {
		case age >= ttl && (entry.Negative() || age-ttl >= s.ttls.ServeStale):
			s.lru.Remove(&entry.Key)
		case age < ttl && entry.Hits > 0 && renewalDue(age, ttl) && s.renewable(entry):
			renew = append(renew, QuestionOf(entry))
		}
	}
	for id, t := range s.tables {
		if now-t.Stamp.At-s.TableTTL(t, 0) >= s.ttls.ServeStale {
			delete(s.tables, id)
		}
	}
	return renew
}
