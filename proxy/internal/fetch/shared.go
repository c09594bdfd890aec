package fetch

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// maxTried bounds the tables for which it is remembered that the master was asked.
const maxTried = 256

// Shares reports whether the master may have a table, which then costs the SA nothing.
func (f *Fetcher) Shares(id store.TableID) bool { return f.shared.Edition(id) != 0 }

// editionFor returns what the master may answer a miss from, or 0 if a rule wants younger answers.
func (f *Fetcher) editionFor(id store.TableID, q *store.Question) uint64 {
	if q.TTL != 0 && q.TTL < mad.SharedAge {
		return 0
	}
	return f.shared.Edition(id)
}

// untried reports whether the master has yet to be asked for a table in an edition.
func (f *Fetcher) untried(id store.TableID, edition uint64) bool {
	tried, _ := f.tried.Peek(id)
	return edition != 0 && edition != tried
}

// preferShared gets the table from the master, and calls orElse if that does not give it.
func (j *job) preferShared(orElse func()) {
	f, id := j.f, j.spec.ID
	if j.orElse = orElse; j.request.Pending() {
		return
	}
	edition := f.shared.Edition(id)
	if edition == 0 {
		orElse()
		return
	}
	j.measuring, j.began = false, f.loop.Now()
	f.tried.Add(id, edition)
	f.shared.Fetch(&j.request, id, j.spec.Asked, func(fresh *store.Table, err error) {
		if err == nil {
			fresh.Client = j.spec.Client
			f.tried.Add(id, fresh.Edition)
			if err = j.install(fresh); err != nil {
				f.shared.Distrust()
			}
		}
		if err != nil {
			f.log.Debug("no shared table", "attribute", id.Attr.String(), "reason", err)
			f.loop.Open(&j.gate)
			j.orElse()
		}
	})
}

// overtakeMaster counts a miss that no longer waits for the master, and turns to the SA once such
// misses have cost it what its table would.
func (j *job) overtakeMaster(q *store.Question, now loop.Time) {
	f, id := j.f, j.spec.ID
	if !j.request.Pending() || j.gateFor(now) != nil || f.fabric.Silent() {
		return
	}
	if misses, wanted := f.Count(id, q, now); wanted {
		j.request.Cancel()
		j.measureThen(func() bool { return len(j.done) > 0 || f.worthIt(id, misses) })
	}
}

// giveUp ends a fetch that was worth it only while it was free.
func (j *job) giveUp() {
	j.end(0, nil)
	if !j.timer.Pending() && (j.pinned || j.f.store.Table(j.spec.ID) != nil) { // its refetch may have come meanwhile
		j.f.loop.After(&j.timer, minGap, j.refetch)
	}
	j.f.Tidy()
}

// followShared lets the master be asked again once what it gave is gone.
func (f *Fetcher) followShared(c store.Change, effect store.Effect) {
	if effect.Everything && (c.Cause == store.CauseDifference || c.Cause == store.CauseManual) {
		f.shared.Distrust()
	}
	if effect.Everything || c.Kind.ChangesLeases() {
		f.tried.Purge()
	}
}
