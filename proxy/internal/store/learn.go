package store

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// Question is what to ask the SA in order to fill or check a key.
type Question struct {
	Key   cache.Key
	Asked cache.Class   // where the key leaves it out
	TTL   time.Duration // of the rule that wants it kept, or zero
}

// QuestionOf returns the question that an entry is the answer to.
func QuestionOf(entry *cache.Entry) Question { return Question{entry.Key, entry.Asked, entry.TTL} }

func (q *Question) sent() *cache.Key {
	key := q.Key
	key.SetClass(q.Asked)
	return &key
}

// Request returns the question as a request to the SA.
func (q *Question) Request() mad.Message { return q.sent().Request() }

// Verdict is what the SA's response to a question is good for.
type Verdict struct {
	Answer    cache.Answer
	Exact     bool // Answer gives the response back; it was neither cut nor malformed
	Overtaken bool // something that it bears on changed after the question was sent
	Sound     bool // it tells of the fabric as it is, and may be kept
	// Differs means that it is sound, but not what is held, and no change explains that.
	// Whatever caused it, such as a partition or QoS edit, may have changed any other path.
	Differs bool

	scope cache.Scope
}

// Judge returns the verdict on resp, the response to a question sent at stamp.
func (s *Store) Judge(q *Question, stamp cache.Stamp, resp mad.Message, cut bool) Verdict {
	var v Verdict
	v.Answer, v.Exact = cache.NewAnswer(q.sent(), resp)
	v.Exact = v.Exact && !cut
	v.scope = cache.ScopeOf(&q.Key, &v.Answer, &s.view.Port)
	v.Overtaken = s.journal.Flushed(stamp) || s.journal.Changed(v.scope, stamp)
	v.Sound = v.Exact && !v.Overtaken && v.Answer.Keepable(&q.Key) && (v.Answer.Negative() || !s.journal.Unsettled(v.scope, stamp))
	if v.Sound && !v.scope.Wide() {
		// A path that appears was not held, so it puts no other in doubt.
		old, ok := s.newest(&q.Key)
		v.Differs = ok && !old.Negative() && !old.Same(&v.Answer)
	}
	return v
}

// newest returns the newest answer held for key, however old.
func (s *Store) newest(key *cache.Key) (cache.Answer, bool) {
	entry := s.lru.Peek(key)
	if t, row := s.findRow(key); t != nil && (entry == nil || entry.Fetched < t.Stamp.At) {
		return t.Paths.Answer(row, new(replica.Record)), true
	} else if entry != nil {
		return entry.Answer, true
	}
	return cache.Answer{}, false
}

// Keep stores a sound answer to a question that was sent at the given time.
func (s *Store) Keep(q *Question, sent Time, v *Verdict) {
	if v.Answer.Negative() && s.ttls.Negative == 0 {
		s.lru.Remove(&q.Key)
		return
	}
	s.lru.Add(&cache.Entry{Answer: v.Answer, Key: q.Key, Scope: v.scope, Asked: q.sent().Class(), Fetched: sent, TTL: q.TTL})
}

// Confirm renews the entry for key, as if the SA had just given the same answer again.
func (s *Store) Confirm(key *cache.Key, now Time) {
	if entry := s.lru.Peek(key); entry != nil {
		entry.Fetched, entry.Hits = now, 0
	}
}
