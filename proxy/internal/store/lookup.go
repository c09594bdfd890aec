package store

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// Hit tells where an answer came from, and what its use calls for.
type Hit struct {
	Table *Table       // nil for an answer from the LRU
	Renew *cache.Entry // the entry, if it should be fetched again before it expires
}

// Lookup appends the response to req from what is held and fresh, or returns nil.
// It allocates nothing for a path that fits dst.
func (s *Store) Lookup(dst []byte, req mad.Message, d *policy.Decision, now Time) (mad.Message, Hit) {
	var p Plan
	if !s.plan(&p, req, d, s.view.Classes) {
		return s.lookupDirectory(dst, req, d, now)
	}
	if entry := s.lru.Get(&p.Key); entry != nil {
		if age, ttl := now-entry.Fetched, s.entryTTL(entry, d.TTL); age < ttl {
			var hit Hit
			if renewalDue(entry, age, ttl) && s.renewable(entry) {
				hit.Renew = entry
			}
			entry.Hits++
			return p.AppendReply(dst, req, &entry.Answer, entry.Hits), hit
		}
	}
	if p.Key.IsNode() {
		return s.lookupDirectory(dst, req, d, now)
	}
	if t, row := s.findRow(&p.Key); t != nil && now-t.Stamp.At < s.TableTTL(t, d.TTL) {
		t.Use(now)
		var record replica.Record
		a := t.Paths.Answer(row, &record)
		return p.AppendReply(dst, req, &a, 0), Hit{Table: t}
	}
	return s.lookupLapsed(dst, req, d, now)
}

// lookupLapsed answers req from what was held under its class when the master went away,
// and was still fresh at the given time.
func (s *Store) lookupLapsed(dst []byte, req mad.Message, d *policy.Decision, at Time) (mad.Message, Hit) {
	var p Plan
	if s.view.LapsedClasses == nil || !s.plan(&p, req, d, s.view.LapsedClasses) {
		return nil, Hit{}
	}
	resp, t := s.pathAt(dst, &p, req, d.TTL, at, true)
	return resp, Hit{Table: t}
}

func (s *Store) lookupDirectory(dst []byte, req mad.Message, d *policy.Decision, now Time) (mad.Message, Hit) {
	t := s.tables[TableID{Attr: req.Attr()}]
	if t == nil || t.Directory == nil || now-t.Stamp.At >= s.TableTTL(t, d.TTL) {
		return nil, Hit{}
	}
	resp, ok := t.Directory.AppendReply(dst, req, func(guid mad.GUID, lid mad.LID) bool {
		end := cmp.Or(cache.GUIDEnd(guid), cache.AnyPort)
		return s.journal.Doubts(t.Stamp, end, cache.LIDEnd(lid, s.view.Port.LMC)) ||
			t.ID.Attr == mad.AttrNodeRecord && s.journal.DoubtsDescription(t.Stamp, end)
	})
	if !ok {
		return nil, Hit{}
	}
	t.Use(now)
	return resp, Hit{Table: t}
}

// Stale returns the response to req from a path that has expired but may still be served
// while the SA is silent, or nil. An invalidated path is not held at all.
func (s *Store) Stale(p *Plan, req mad.Message, d *policy.Decision, now Time) mad.Message {
	cutoff := now - s.ttls.ServeStale
	resp, _ := s.pathAt(nil, p, req, d.TTL, cutoff, false)
	if resp == nil {
		resp, _ = s.lookupLapsed(nil, req, d, cutoff)
	}
	return resp
}

// pathAt appends the response to req from a path that was fresh at the given time, and
// returns the table that it is from, if any. It does not count as a use.
func (s *Store) pathAt(dst []byte, p *Plan, req mad.Message, rule time.Duration, at Time, onlyLapsed bool) (mad.Message, *Table) {
	entry := s.lru.Peek(&p.Key)
	if entry != nil && !entry.Negative() && (entry.Lease.Lapsed || !onlyLapsed) && at-entry.Fetched < s.entryTTL(entry, rule) {
		return p.AppendReply(dst, req, &entry.Answer, rand.Uint32()), nil
	}
	if t, row := s.findRow(&p.Key); t != nil && (t.Lease.Lapsed || !onlyLapsed) && at-t.Stamp.At < s.TableTTL(t, rule) {
		var record replica.Record
		a := t.Paths.Answer(row, &record)
		return p.AppendReply(dst, req, &a, 0), t
	}
	return nil, nil
}

// findRow returns the table and the row that answer key, however old, unless a change
// has put that row in doubt.
func (s *Store) findRow(key *cache.Key) (*Table, int) {
	if len(s.tables) == 0 {
		return nil, 0
	}
	shape, ok := key.Shape()
	t := s.tables[TableID{mad.AttrPathRecord, shape}]
	if !ok || t == nil {
		return nil, 0
	}
	row, ok := t.Paths.Find(key)
	if !ok || s.doubtsRow(t, row) {
		return nil, 0
	}
	return t, row
}

func (s *Store) doubtsRow(t *Table, row int) bool {
	if s.journal.Quiet(t.Stamp) {
		return false
	}
	guid, lid := t.Paths.Port(row)
	return s.journal.Doubts(t.Stamp, cache.GUIDEnd(guid), cache.LIDEnd(lid, s.view.Port.LMC))
}

// Holds reports whether an answer for key is held, however old.
func (s *Store) Holds(key *cache.Key) bool {
	_, _, ok := s.newest(key)
	return ok
}

// Sample returns the questions for up to n held paths, a different pick each time.
func (s *Store) Sample(n int) []Question {
	var picks []Question
	for _, entry := range s.lru.Sample(n) {
		picks = append(picks, QuestionOf(entry))
	}
	for _, t := range s.tables {
		for i := 0; i < n && t.Paths != nil && t.Paths.Len() > 0; i++ {
			if row := rand.N(t.Paths.Len()); !s.doubtsRow(t, row) {
				picks = append(picks, t.Question(row))
			}
		}
	}
	rand.Shuffle(len(picks), func(i, j int) { picks[i], picks[j] = picks[j], picks[i] })
	return picks[:min(n, len(picks))]
}
