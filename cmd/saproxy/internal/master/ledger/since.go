package ledger

import "github.com/saproxy/saproxy/mad"

// Since returns the changes after a position of this ledger's as one.
func (l *Ledger) Since(p mad.Position) Change {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.journal.since(p)
}

// Reaches reports whether the changes after a position of this ledger's come to less than everything.
func (l *Ledger) Reaches(p mad.Position) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.journal.now.Number-p.Number <= uint64(len(l.journal.changes))
}

// NamesPorts reports whether c bears on any port.
func (c Change) NamesPorts() bool { return c.Everything || len(c.LIDs)+len(c.GUIDs) > 0 }
