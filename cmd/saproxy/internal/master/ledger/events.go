package ledger

import (
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
)

// Record tells nodes of a change, and keeps in the history what caused it. The ports are for
// people: what nodes drop is in c alone.
func (l *Ledger) Record(kind history.Kind, cause string, c Change, ports ...history.Port) {
	now := time.Now()
	l.mu.Lock()
	l.journal.add(c)
	l.totals.add(cause, c, now)
	l.mu.Unlock()
	l.history.Add(history.Event{Time: now, Kind: kind, Cause: cause, Ports: ports, Dropped: c.dropped()})
}

// Note keeps an event of which nodes are told nothing.
func (l *Ledger) Note(kind history.Kind, cause string, ports ...history.Port) {
	l.history.Add(history.Event{Time: time.Now(), Kind: kind, Cause: cause, Ports: ports, Dropped: history.Nothing})
}

// Repeat tells nodes once more of a change whose event the history already has.
func (l *Ledger) Repeat(cause string, c Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.journal.add(c)
	l.totals.add(cause, c, time.Now())
}

// KeepEventsIn makes a ledger that is not yet in use go on with an earlier history.
func (l *Ledger) KeepEventsIn(h *history.History) { l.history = h }

// Events returns the history from t on.
func (l *Ledger) Events(t time.Time) history.Log { return l.history.Since(t) }

func (c Change) dropped() history.Dropped {
	switch {
	case c.Everything:
		return history.Everything
	case len(c.LIDs)+len(c.GUIDs) > 0:
		return history.Paths
	case c.Recheck:
		return history.Recheck
	}
	return history.Nothing
}

func (t *Totals) add(cause string, c Change, now time.Time) {
	t.Ports += uint64(len(c.LIDs) + len(c.GUIDs))
	if c.Recheck {
		t.Recheck++
	}
	if c.Everything {
		t.Everything++
		t.LastEverything, t.Reason = now, cause
	}
}
