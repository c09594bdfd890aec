package loop

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	maxLogLines = 1024        // that wait to be written
	logPatience = time.Second // of Flush
)

// Queue is a slog.Handler that passes lines on from a goroutine of its own, so that a handler
// that blocks holds up no query. Lines that find it full are dropped and counted.
type Queue struct {
	out   slog.Handler
	lines *lines // shared with the handlers derived from this one
}

// NewQueue returns a queue in front of out.
func NewQueue(out slog.Handler) Queue { return Queue{out, new(lines)} }

// Enabled implements slog.Handler. The handler behind the queue decides later, as it may block.
func (q Queue) Enabled(context.Context, slog.Level) bool { return true }

// Handle implements slog.Handler.
func (q Queue) Handle(_ context.Context, r slog.Record) error {
	q.lines.add(line{q.out, r.Clone()})
	return nil
}

// WithAttrs implements slog.Handler.
func (q Queue) WithAttrs(attrs []slog.Attr) slog.Handler {
	return Queue{q.out.WithAttrs(attrs), q.lines}
}

// WithGroup implements slog.Handler.
func (q Queue) WithGroup(name string) slog.Handler { return Queue{q.out.WithGroup(name), q.lines} }

// Dropped returns how many lines were lost: to a full queue, or to the handler's errors.
func (q Queue) Dropped() uint64 {
	q.lines.mu.Lock()
	defer q.lines.mu.Unlock()
	return q.lines.dropped
}

// Flush waits for the lines to be written, but only a second for a handler that has stalled.
func (q Queue) Flush() {
	q.lines.mu.Lock()
	idle := q.lines.idle
	q.lines.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(logPatience):
	}
}

type line struct {
	out    slog.Handler
	record slog.Record
}

type lines struct {
	mu      sync.Mutex
	waiting []line
	idle    chan struct{} // closed when the writer ends; nil while there is none
	dropped uint64
}

func (l *lines) add(next line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == maxLogLines {
		l.dropped++
		return
	}
	l.waiting = append(l.waiting, next)
	if l.idle == nil {
		l.idle = make(chan struct{})
		go l.write()
	}
}

func (l *lines) write() {
	ctx := context.Background()
	for next, ok := l.take(); ok; next, ok = l.take() {
		if next.out.Enabled(ctx, next.record.Level) && next.out.Handle(ctx, next.record) != nil {
			l.mu.Lock()
			l.dropped++
			l.mu.Unlock()
		}
	}
}

// take removes the oldest line. If there is none, the writer must end.
func (l *lines) take() (next line, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		close(l.idle)
		l.waiting, l.idle = nil, nil
		return line{}, false
	}
	next, l.waiting = l.waiting[0], l.waiting[1:]
	return next, true
}
