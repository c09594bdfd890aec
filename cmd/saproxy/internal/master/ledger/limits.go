package ledger

import (
	"maps"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
)

// Limit says what the master cannot see of a topic, and what the operator can do about that.
// Coverage is full while there is none. The zero value is none.
type Limit struct{ Why, Fix string }

// None reports whether l is no limit.
func (l Limit) None() bool { return l == Limit{} }

var unexamined = Limit{Why: "not looked at yet", Fix: "wait a few seconds"}

// Unexamined gives each topic a limit until it is first set.
func (l *Ledger) Unexamined(topics []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, topic := range topics {
		l.limits[topic] = unexamined
	}
}

// SetLimit sets or lifts the limit of a topic.
func (l *Ledger) SetLimit(topic string, limit Limit) {
	l.mu.Lock()
	old := l.limits[topic]
	if l.limits[topic] = limit; limit.None() {
		delete(l.limits, topic)
	}
	full := len(l.limits) == 0
	l.mu.Unlock()
	switch {
	case limit == old:
	case full:
		l.Note(history.Coverage, "full")
	case !limit.None():
		l.Note(history.Coverage, "partial: "+topic+": "+limit.Why)
	case old != unexamined:
		l.Note(history.Coverage, "partial, and no longer for "+topic)
	}
}

// Limits returns the limits by topic.
func (l *Ledger) Limits() map[string]Limit {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return maps.Clone(l.limits)
}
