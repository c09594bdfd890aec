package proxy

import (
	"cmp"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// lookup appends the response to req from what is held and fresh, or returns nil.
func (e *Engine) lookup(dst []byte, req mad.Message, d *policy.Decision, now cache.Time) (mad.Message, Outcome) {
	if d.Action != policy.Cache || !e.usePort(now) {
		return nil, 0
	}
	var p plan
	if !p.set(req, d, e.fabric.qos, e.info.LMC) {
		return e.lookupDirectory(dst, req, d, now), OutcomeReplica
	}
	if entry := e.lru.Get(&p.key); entry != nil {
		if age, ttl := now-entry.Fetched, e.entryTTL(entry, d.TTL); age < ttl {
			entry.Hits++
			if refreshDue(age, ttl) {
				e.refresh(entry, now)
			}
			return p.appendReply(dst, req, &entry.Answer, entry.Hits), OutcomeHit
		}
	}
	if t, row := e.findRow(&p.key); t != nil && now-t.stamp.At < e.tableTTL(t, d.TTL) {
		e.useTable(t, now)
		var record replica.Record
		a := t.paths.Answer(row, &record)
		return p.appendReply(dst, req, &a, 0), OutcomeReplica
	}
	return nil, 0
}

func (e *Engine) lookupDirectory(dst []byte, req mad.Message, d *policy.Decision, now cache.Time) mad.Message {
	t := e.replica.tables[tableID{attr: req.Attr()}]
	if t == nil || t.directory == nil || now-t.stamp.At >= e.tableTTL(t, d.TTL) {
		return nil
	}
	resp, ok := t.directory.AppendReply(dst, req, func(guid mad.GUID) bool { return e.journal.Doubts(guid, t.stamp) })
	if ok {
		e.useTable(t, now)
	}
	return resp
}

// staleReply returns the response to q from a path that has expired but may still be
// served while the SA is silent, or nil. An invalidated path is not held at all.
func (e *Engine) staleReply(q *query) mad.Message {
	if q.decision.Action != policy.Cache {
		return nil
	}
	cutoff, key := e.now()-e.cfg.Cache.ServeStale, &q.plan.key
	if entry := e.lru.Peek(key); entry != nil && !entry.Negative() && cutoff-entry.Fetched < e.entryTTL(entry, q.decision.TTL) {
		entry.Hits++
		return q.plan.appendReply(nil, q.req, &entry.Answer, entry.Hits)
	}
	if t, row := e.findRow(key); t != nil && cutoff-t.stamp.At < e.tableTTL(t, q.decision.TTL) {
		a := t.paths.Answer(row, new(replica.Record))
		return q.plan.appendReply(nil, q.req, &a, 0)
	}
	return nil
}

// held returns the newest answer held for key, however old.
func (e *Engine) held(key *cache.Key) (cache.Answer, bool) {
	entry := e.lru.Peek(key)
	if t, row := e.findRow(key); t != nil && (entry == nil || entry.Fetched < t.stamp.At) {
		return t.paths.Answer(row, new(replica.Record)), true
	} else if entry != nil {
		return entry.Answer, true
	}
	return cache.Answer{}, false
}

// ttl returns how long an answer is fresh, under a rule's own TTL or zero.
func (e *Engine) ttl(rule time.Duration) time.Duration {
	ttl := cmp.Or(rule, e.cfg.Cache.TTL)
	if !e.fabric.subscribed {
		return min(ttl, e.cfg.Cache.UnsubscribedTTL)
	}
	return ttl
}

func (e *Engine) entryTTL(entry *cache.Entry, rule time.Duration) time.Duration {
	switch ttl := e.ttl(rule); {
	case entry.Negative():
		return min(ttl, e.cfg.Cache.NegativeTTL)
	case entry.Scope.Wide(): // too dear to recheck, or behind a router that sends no notices
		return min(ttl, e.cfg.Cache.UnsubscribedTTL)
	default:
		return ttl
	}
}

func refreshDue(age, ttl time.Duration) bool { return age > ttl-ttl/4 }
