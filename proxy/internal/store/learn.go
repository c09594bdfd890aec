package store

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// Question is what to ask the SA in order to fill or check a key.
type Question struct {
	Key    cache.Key
	Asked  cache.Class   // where the key leaves it out
	TTL    time.Duration // of the rule that wants it kept, or zero
	Client policy.Client // the first that asked
}

// QuestionOf returns the question that an entry is the answer to.
func QuestionOf(entry *cache.Entry) Question {
	return Question{entry.Key, entry.Asked, entry.TTL, entry.Client}
}

func (q *Question) sent() *cache.Key {
	key := q.Key
	key.SetClass(q.Asked)
	return &key
}

// Request returns the question as a request to the SA.
func (q *Question) Request() mad.Message { return q.sent().Request() }

// Read returns the answer in a whole response, and whether that tells of the fabric.
func (q *Question) Read(resp mad.Message) (cache.Answer, bool) {
	a, exact := cache.NewAnswer(q.sent(), resp)
	return a, exact && a.Keepable(&q.Key)
}

// Verdict is what the SA's response to a question is good for.
type Verdict struct {
	Answer   cache.Answer
	Exact    bool      // Answer gives the response back; it was neither cut nor malformed
	Sound    bool      // it tells of the fabric as it is: nothing newer is known of what it bears on
	Compared bool      // it is sound, and a path was held for the question
	OtherSL  bool      // that path is the same but for its SL, and SLs are not compared
	Mismatch *Mismatch // if it is sound, and not what is held

	scope cache.Scope
}

// Judge returns the verdict on resp, the response to a question sent at stamp.
func (s *Store) Judge(q *Question, stamp cache.Stamp, resp mad.Message, cut bool) Verdict {
	var v Verdict
	v.Answer, v.Exact = cache.NewAnswer(q.sent(), resp)
	v.Exact = v.Exact && !cut
	v.scope = cache.ScopeOf(&q.Key, &v.Answer, &s.view.Port, s.mayBeAlias)
	v.Sound = v.Exact && v.Answer.Keepable(&q.Key) && !s.overtaken(&q.Key, &v, stamp)
	old, fetched, held := s.newest(&q.Key)
	v.Sound = v.Sound && (!held || fetched <= stamp.At)
	// A path that appears was not held, so it puts no other in doubt.
	if v.Sound && held && !old.Negative() && !v.scope.Wide() {
		v.Compared, v.Mismatch = true, s.Compare(*q, &old, &v.Answer)
		v.OtherSL = v.Mismatch == nil && !old.Same(&v.Answer, false)
	}
	return v
}

// overtaken reports whether an answer may be from before a change that is already known.
func (s *Store) overtaken(key *cache.Key, v *Verdict, stamp cache.Stamp) bool {
	switch {
	case s.journal.Flushed(stamp):
		return true
	case v.Answer.Negative(): // it cannot be a path that the SM is about to remove
		return s.journal.Changed(stamp, v.scope[:]...)
	case key.IsNode() && (s.journal.DoubtsDescription(stamp, 0) || s.journal.DoubtsDescription(stamp, cache.GUIDEnd(v.Answer.Path(0).DGID.GUID()))):
		return true
	}
	return s.journal.Doubts(stamp, v.scope[:]...)
}

// newest returns the newest answer held for key, however old.
func (s *Store) newest(key *cache.Key) (_ cache.Answer, fetched Time, ok bool) {
	entry := s.lru.Peek(key)
	if t, row := s.findRow(key); t != nil && (entry == nil || entry.Fetched < t.Stamp.At) {
		return t.Paths.Answer(row, new(replica.Record)), t.Stamp.At, true
	} else if entry != nil {
		return entry.Answer, entry.Fetched, true
	}
	return cache.Answer{}, 0, false
}

// Keep stores a sound answer to a question that was sent at the given time.
func (s *Store) Keep(q *Question, sent Time, v *Verdict) {
	if v.Answer.Negative() && s.ttls.Negative == 0 {
		s.lru.Remove(&q.Key)
		return
	}
	s.lru.Add(&cache.Entry{Answer: v.Answer, Key: q.Key, Scope: v.scope, Asked: q.sent().Class(), Fetched: sent, TTL: q.TTL, Client: q.Client})
}

// Confirm renews the entry for key, as if the SA had just given the same answer again.
func (s *Store) Confirm(key *cache.Key, now Time) {
	if entry := s.lru.Peek(key); entry != nil {
		entry.Fetched, entry.Hits = now, 0
	}
}
