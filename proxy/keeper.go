package proxy

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// keeper is the engine as its fabric.Monitor sees it. It passes what the monitor finds on
// to the store and to those who fill it.
type keeper struct{ e *Engine }

func (k keeper) SetView(v store.View) {
	e, before := k.e, k.e.store.Cover()
	e.store.SetView(v)
	e.taps.lid.Store(uint32(v.Port.LID))
	e.master.setPort(v.Port)
	if v.Cover != before {
		e.tables.RescheduleRefetches()
	}
}

func (k keeper) Invalidate(c store.Change) { k.e.invalidate(c) }

func (k keeper) Recheck(n int) {
	for _, question := range k.e.store.Sample(n) {
		k.e.misses.recheck(question)
	}
}

func (k keeper) Tidy() (holding, busy bool) {
	e := k.e
	for _, question := range e.store.Tidy(e.loop.Now()) {
		e.misses.renew(question)
	}
	wantsTables := e.tables.Tidy()
	return !e.store.Empty() || wantsTables || e.storageInUse, len(e.misses.flights) > 0 || e.cfg.Replica.Mode == ReplicaAlways
}

func (k keeper) TTL() time.Duration { return k.e.store.TTL(0) }

func (k keeper) TTLs() store.TTLs { return k.e.store.TTLs() }

func (k keeper) NeedReports(needed bool) {
	k.e.reports.needed.Store(needed)
	k.e.reports.syncSoon()
}

func (k keeper) Woke() { k.e.schedulePinned() }

func (k keeper) IsAgent() bool { return k.e.front.agent.held() }

// invalidate is the one way by which a change reaches what is held. It answers no query
// and sends none: those that it sets free go on when the present step has ended.
func (e *Engine) invalidate(c store.Change) (dropped int) {
	effect := e.store.Apply(c, e.loop.Now())
	e.tables.Follow(c, effect)
	e.tellStorage(c, effect)
	if effect.Everything {
		e.schedulePinned()
	}
	return effect.Dropped
}

// Flush drops all that is held, and returns how many entries and table records that was.
func (e *Engine) Flush() (n int) {
	e.loop.Do(func() { n = e.invalidate(store.Change{Cause: store.CauseManual}) })
	return n
}

// FlushGID drops what is held about one port, and returns how many entries and paths that was.
func (e *Engine) FlushGID(gid mad.GID) (n int) {
	e.loop.Do(func() {
		n = e.invalidate(store.Change{Kind: store.PortArrived, Cause: store.CauseManual, GUID: gid.GUID()})
	})
	return n
}

// FlushLID is FlushGID for whichever port has, or is held to have, the LID.
func (e *Engine) FlushLID(lid mad.LID) (n int) {
	change := store.Change{Kind: store.LIDs, Cause: store.CauseManual, LIDs: []mad.LIDRange{{First: lid, Last: lid}}}
	e.loop.Do(func() { n = e.invalidate(change) })
	return n
}
