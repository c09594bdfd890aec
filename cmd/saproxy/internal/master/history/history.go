// Package history keeps what a master has seen and done, for 'saproxy fleet log' and for
// the master's own log. Nodes never see it: what they are told is in the ledger's journal.
package history

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/logs"
)

// Routine events and the others have a bound each, so that a flapping link cannot push an
// edit out. An event counts once for each of its ports.
const (
	maxRoutine = 1 << 16
	maxOthers  = 1 << 12
)

// The log takes every event of a whole fabric's reboot, and then logRate a second. Beyond
// that, events are held back and counted like any other message.
const (
	logBurst     = 1 << 15
	logRate      = 10
	portsPerLine = 32 // well within the length of a line that the log takes
)

// History is safe for concurrent use.
type History struct {
	log       *slog.Logger
	logBudget *rate.Limiter

	mu              sync.Mutex
	routine, others ring
}

// New returns an empty history that also writes its events to log.
func New(log *slog.Logger) *History {
	return &History{
		log: log, logBudget: rate.NewLimiter(logRate, logBurst),
		routine: ring{limit: maxRoutine}, others: ring{limit: maxOthers},
	}
}

// Add keeps an event, whose ports must not change afterwards.
func (h *History) Add(e Event) {
	h.mu.Lock()
	if e.Kind.routine() {
		h.routine.add(e)
	} else {
		h.others.add(e)
	}
	h.mu.Unlock()

	if len(e.Ports) == 0 {
		h.write(e)
	}
	for ports := range slices.Chunk(e.Ports, portsPerLine) {
		e.Ports = ports
		h.write(e)
	}
}

func (h *History) write(e Event) {
	attrs := []slog.Attr{slog.String("kind", string(e.Kind)), slog.String("cause", e.Cause), slog.String("dropped", string(e.Dropped))}
	if len(e.Ports) > 0 {
		var ports []string
		for _, p := range e.Ports {
			ports = append(ports, strings.TrimSpace(fmt.Sprintf("%s (LID %d, %v)", p.Name, p.LIDs.First, p.GUID)))
		}
		attrs = append(attrs, slog.String("ports", strings.Join(ports, ", ")))
	}
	ctx, level := context.Background(), slog.LevelInfo
	if h.logBudget.AllowN(e.Time, 1) {
		ctx = logs.Unabridged(ctx)
	}
	if e.Kind == Difference {
		level = slog.LevelWarn
	}
	h.log.LogAttrs(ctx, level, "event", attrs...)
}

// Log is a part of a history.
type Log struct {
	Events []Event `json:"events"` // the oldest first
	// Forgotten is the time of the last event of that part for which there is no more room.
	Forgotten time.Time `json:"forgotten,omitzero"`
}

// Since returns the events from t on.
func (h *History) Since(t time.Time) Log {
	l := Log{Events: []Event{}}
	h.mu.Lock()
	for _, r := range []*ring{&h.others, &h.routine} {
		for _, e := range r.events {
			if !e.Time.Before(t) {
				l.Events = append(l.Events, e)
			}
		}
		if !r.forgotten.Before(t) && r.forgotten.After(l.Forgotten) {
			l.Forgotten = r.forgotten
		}
	}
	h.mu.Unlock()
	slices.SortStableFunc(l.Events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return l
}

// ring holds the latest events up to a weight, and always the last one.
type ring struct {
	limit, weight int
	events        []Event
	forgotten     time.Time
}

func (r *ring) add(e Event) {
	r.events, r.weight = append(r.events, e), r.weight+e.weight()
	for r.weight > r.limit && len(r.events) > 1 {
		r.weight, r.forgotten = r.weight-r.events[0].weight(), r.events[0].Time
		r.events[0], r.events = Event{}, r.events[1:]
	}
}
