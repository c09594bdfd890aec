package store

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// TTLs say for how long what is held may be served.
type TTLs struct {
	Covered    time.Duration // while a master sees every change
	Long       time.Duration // while notices or a master tell of ports
	Short      time.Duration // while nothing does
	Negative   time.Duration // of "no records"; 0 keeps none
	ServeStale time.Duration // past its TTL, for a path that the SA does not answer for
	LongTable  time.Duration
	ShortTable time.Duration
}

// Cover says which changes the engine hears of, and so which TTL applies.
type Cover uint8

// The degrees of cover.
const (
	NoCover   Cover = iota
	Notices         // ports that come and go, by a subscription or a master
	FullCover       // all changes, by a master
)

// QoSModeFor returns the mode of an SA that has said whether QoS is on.
func QoSModeFor(on bool) QoSMode {
	if on {
		return QoSOn
	}
	return QoSOff
}

// fewEntries is how many entries are so quickly tidied that it is done at every chance.
const fewEntries = 32

// TTLs returns the TTLs in force.
func (s *Store) TTLs() TTLs { return s.ttls }

// SetTTLs replaces the TTLs, also for what is held.
func (s *Store) SetTTLs(ttls TTLs) { s.ttls = ttls }

// TTL returns how long a path is fresh, under a rule's own TTL or zero.
func (s *Store) TTL(rule time.Duration) time.Duration {
	switch {
	case s.view.Cover == NoCover || s.view.RandomSL:
		return min(orDefault(rule, s.ttls.Long), s.ttls.Short)
	case s.view.Cover == FullCover:
		return orDefault(rule, s.ttls.Covered)
	}
	return orDefault(rule, s.ttls.Long)
}

// orDefault is cmp.Or without its loop, which would show in a hit's time.
func orDefault(rule, ttl time.Duration) time.Duration {
	if rule != 0 {
		return rule
	}
	return ttl
}

// entryTTL returns the age at which an entry expires.
func (s *Store) entryTTL(entry *cache.Entry, rule time.Duration) time.Duration {
	ttl, brief := s.TTL(rule), true
	switch {
	case entry.Negative():
		ttl = min(ttl, s.ttls.Negative)
	case entry.Scope.Wide(), // too dear to recheck, or behind a router that sends no notices
		entry.Key.IsNode() && !s.view.Descriptions:
		ttl = min(ttl, s.ttls.Long, s.ttls.Short)
	default:
		brief = false
	}
	if entry.Lease.Until == 0 {
		return ttl
	}
	return leased(entry.Lease, entry.Fetched, ttl, s.ttls.Short, brief || rule != 0)
}

// TableTTL returns the age at which a table expires, under a rule's own TTL or zero.
func (s *Store) TableTTL(t *Table, rule time.Duration) time.Duration {
	ttl, short := s.TTL(rule), min(s.ttls.Long, s.ttls.Short, s.ttls.ShortTable)
	// No notice tells of another port's services.
	brief := t.ID.Attr == mad.AttrServiceRecord || t.ID.Attr == mad.AttrNodeRecord && !s.view.Descriptions
	switch {
	case brief || s.view.Cover == NoCover:
		ttl = min(ttl, short)
	case s.view.Cover == Notices:
		ttl = min(ttl, s.ttls.LongTable)
	}
	if t.Lease.Until == 0 {
		return ttl
	}
	return leased(t.Lease, t.Stamp.At, ttl, short, brief || rule != 0)
}

// leased returns the age at which something with a lease expires. A fixed TTL counts from
// when it was fetched, whatever vouched for it since.
func leased(l cache.Lease, fetched Time, ttl, short time.Duration, fixed bool) time.Duration {
	vouchedFor := max(0, l.Since-fetched)
	if !fixed {
		ttl += vouchedFor
	}
	if l.Lapsed {
		ttl = min(ttl, vouchedFor+short, l.Grace-fetched)
	}
	return min(ttl, l.Until-fetched)
}

// changeLeases applies a change of one of those kinds. The view must still be the one before it.
func (s *Store) changeLeases(c *Change, now Time) {
	if c.Kind != Resumed {
		s.journal.Flush() // what is under way would get no lease
	}
	// change reports whether what has the lease is kept.
	change := func(l *cache.Lease, expires Time) bool {
		switch c.Kind {
		case Lapsed:
			*l = cache.Lease{Since: c.Since, Until: expires, Lapsed: true, Grace: c.Until}
		case Subscribed:
			l.Grace = min(l.Grace, c.Until)
			return l.Lapsed
		case Resumed:
			if !l.Lapsed { // fetched alone, perhaps during a change that was undone before the master looked
				l.Until = expires
			}
			l.Lapsed = false
		case Doubted:
			if l.Lapsed {
				expires = min(l.Until, l.Since+s.ttls.Long)
			}
			*l = cache.Lease{Since: now, Until: min(expires, c.Until)}
		}
		return true
	}
	for _, entry := range s.lru.Entries() {
		if !change(&entry.Lease, entry.Fetched+s.entryTTL(entry, entry.TTL)) {
			s.lru.Remove(&entry.Key)
		}
	}
	for id, t := range s.tables {
		if !change(&t.Lease, t.Stamp.At+s.TableTTL(t, 0)) {
			delete(s.tables, id)
		}
	}
}

// renewalDue reports whether an entry is in the last quarter of its life.
func renewalDue(entry *cache.Entry, age, ttl time.Duration) bool {
	return age > ttl-(ttl-max(0, entry.Lease.Since-entry.Fetched))/4
}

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
		case age < ttl && entry.Hits > 0 && renewalDue(entry, age, ttl) && s.renewable(entry):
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
