package proxy

import (
	"math/rand/v2"
	"time"

	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	beatPaths    = 2           // rechecked by a heartbeat
	recheckPaths = 3           // rechecked after a link change
	recheckDelay = time.Second // at least: trap 128 comes before the SM reroutes
)

// heartbeat finds what no notice tells: an SM that restarted, or changed the fabric.
type heartbeat struct {
	timer    timer // pending while anything is held or anyone subscribed
	auditing bool
	lastTidy cache.Time

	recheck        timer
	lastLinkChange cache.Time
	lastLook       bool // the pending recheck is the one after the fabric has settled
}

func (e *Engine) beatPeriod() time.Duration {
	return between(0.75, 1.25, e.budget.stretch(e.cfg.Notices.Heartbeat))
}

func (e *Engine) startHeartbeat() {
	if !e.beat.timer.pending() {
		e.after(&e.beat.timer, e.beatPeriod(), func() {
			if e.fabric.silent || e.info.State != port.Active { // the SM may be elsewhere by now
				e.whenPortRead(e.heartbeat)
			} else {
				e.heartbeat()
			}
		})
	}
}

func (e *Engine) heartbeat() {
	if e.closed {
		return
	}
	now := e.now()
	e.tidy(now)
	holding := e.lru.Len() > 0 || len(e.replica.tables) > 0
	if e.fabric.awake && !holding && len(e.flights) == 0 && !e.fabric.waking.pending() &&
		e.cfg.Replica.Mode != ReplicaAlways && now-e.fabric.lastMiss > e.cfg.Notices.Heartbeat/2 {
		e.sleep()
	}
	_, subscribers, _ := e.subs.Counts()
	if holding || subscribers > 0 {
		e.audit()
		e.recheck(beatPaths) // an SM may restore subscriptions from a file
	}
	if e.fabric.awake || subscribers > 0 {
		e.startHeartbeat()
	}
}

// recovered looks soon for what changed during an outage.
func (e *Engine) recovered() {
	if !e.beat.timer.pending() {
		return
	}
	soon := between(0, 1, min(e.budget.spread((beatPaths+2)*getCost), e.beatPeriod()))
	e.after(&e.beat.timer, soon, func() {
		e.subs.Retry()
		e.scheduleQoS(0)
		e.heartbeat()
	})
}

// audit looks for our own subscriptions at the SA. They die with the SM.
func (e *Engine) audit() {
	req, lost := e.subs.Audit(e.info.GID)
	if req == nil || e.beat.auditing {
		return
	}
	_, err := e.sa.Start(req, sa.Options{Alone: true, Lane: laneControl}, func(r sa.Reply, err error) {
		e.locked(func() {
			if e.beat.auditing = false; err != nil {
				return // some SAs do not know this attribute, so it is no sign of an outage
			}
			if e.heard(0, nil); lost(r) {
				e.log.Info("the SM restarted or changed, and has lost the subscriptions")
				e.startOver(causeSMRestart)
			}
		})
	})
	e.beat.auditing = err == nil
}

// recheck asks again for up to n held paths. A difference flushes everything; see learn.
func (e *Engine) recheck(n int) {
	type probe struct {
		key   cache.Key
		asked cache.Class
	}
	var probes []probe
	for _, entry := range e.lru.Sample(n) {
		probes = append(probes, probe{entry.Key, entry.Asked})
	}
	for _, t := range e.replica.tables {
		for i := 0; i < n && t.paths != nil && t.paths.Len() > 0; i++ {
			if row := rand.N(t.paths.Len()); !e.journal.Doubts(t.paths.GUID(row), t.stamp) {
				probes = append(probes, probe{t.id.shape.To(t.paths.Destination(row)), t.asked})
			}
		}
	}
	if e.fabric.silent {
		n = 1
	}
	for _, i := range rand.Perm(len(probes))[:min(n, len(probes))] {
		_, _ = e.fly(&probes[i].key, probes[i].asked, laneRefresh) // the next heartbeat tries again
	}
}

// linkChanged rechecks a few paths soon, and once more when the SM must have rerouted.
// However many notices come, only one recheck is pending.
func (e *Engine) linkChanged() {
	b := &e.beat
	b.lastLinkChange = e.now()
	if !b.recheck.pending() || b.lastLook {
		b.lastLook = false
		e.scheduleRecheck(recheckDelay)
	}
}

func (e *Engine) scheduleRecheck(least time.Duration) {
	b := &e.beat
	e.after(&b.recheck, least+between(0, 2, e.budget.spread(recheckPaths*getCost)), func() {
		e.recheck(recheckPaths)
		if left := b.lastLinkChange + cache.Settle - e.now(); left > 0 {
			b.lastLook = true
			e.scheduleRecheck(left)
		}
	})
}

// tidy drops what can serve no more, and refreshes the entries that were used since they
// were fetched. It runs often enough to meet each entry twice in its last quarter.
func (e *Engine) tidy(now cache.Time) {
	if e.lru.Len() > refreshBurst && now-e.beat.lastTidy < e.ttl(0)/8 {
		return
	}
	e.beat.lastTidy = now
	for _, entry := range e.lru.Entries() {
		switch age, ttl := now-entry.Fetched, e.entryTTL(entry, entry.TTL); {
		case age >= ttl && (entry.Negative() || age-ttl >= e.cfg.Cache.ServeStale):
			e.lru.Remove(&entry.Key)
		case age < ttl && entry.Hits > 0 && refreshDue(age, ttl):
			e.refresh(entry, now)
		}
	}
	for _, t := range e.replica.tables {
		if !t.pinned && t.fetch == nil && now-t.stamp.At-e.tableTTL(t, 0) >= e.cfg.Cache.ServeStale {
			e.dropTable(t)
		}
	}
}
