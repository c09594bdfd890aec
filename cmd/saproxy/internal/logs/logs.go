// Package logs makes the daemon's logger, which a fault cannot turn into a flood.
package logs

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/saproxy/saproxy/proxy"
)

// Each message passes burst times per port and window. When the window ends, the last of
// the others follows with their number, so that the log ends on the true state.
const (
	burst      = 5
	window     = time.Minute
	maxWindows = 256 // further kinds of messages share one
)

// Log is the program's logger. It never waits for its reader.
type Log struct {
	*slog.Logger
	handler handler
}

// New returns a log that writes text or JSON to w. Debug messages are never held back.
func New(w io.Writer, asJSON bool, level slog.Leveler) Log {
	opts := &slog.HandlerOptions{Level: level}
	var out slog.Handler = slog.NewTextHandler(w, opts)
	if asJSON {
		out = slog.NewJSONHandler(w, opts)
	}
	queue := proxy.NewLogQueue(out)
	h := handler{out: queue, queue: queue, level: level, limiter: &limiter{windows: map[kind]*tally{}}}
	return Log{slog.New(h), h}
}

// Dropped returns how many lines were lost because nothing read them.
func (l Log) Dropped() uint64 { return l.handler.Dropped() }

// Flush writes what was held back. Call it before the program ends.
func (l Log) Flush() {
	l.handler.limiter.flush()
	l.handler.queue.Flush()
}

type unabridgedKey struct{}

// Unabridged returns a context whose messages are never held back, for a caller that bounds them itself.
func Unabridged(ctx context.Context) context.Context {
	return context.WithValue(ctx, unabridgedKey{}, true)
}

type kind struct{ port, message string }

type tally struct {
	count int
	timer *time.Timer
	last  slog.Record
	out   slog.Handler // of last
}

type limiter struct {
	mu      sync.Mutex
	windows map[kind]*tally
}

func (l *limiter) admit(k kind, r slog.Record, out slog.Handler) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.windows[k] == nil && len(l.windows) >= maxWindows {
		k = kind{}
	}
	t := l.windows[k]
	if t == nil {
		t = &tally{timer: time.AfterFunc(window, func() { l.end(k) })}
		l.windows[k] = t
	}
	if t.count++; t.count > burst {
		t.last, t.out = r.Clone(), out
	}
	return t.count <= burst
}

func (l *limiter) end(k kind) {
	l.mu.Lock()
	t := l.windows[k]
	delete(l.windows, k)
	l.mu.Unlock()
	if t != nil {
		t.summarize()
	}
}

func (l *limiter) flush() {
	l.mu.Lock()
	windows := l.windows
	l.windows = map[kind]*tally{}
	l.mu.Unlock()
	for _, t := range windows {
		t.timer.Stop()
		t.summarize()
	}
}

func (t *tally) summarize() {
	if t.count > burst {
		t.last.AddAttrs(slog.Int("suppressed", t.count-burst-1))
		t.out.Handle(context.Background(), t.last)
	}
}

type handler struct {
	out     slog.Handler // the queue, with this handler's attributes
	queue   proxy.LogQueue
	level   slog.Leveler
	limiter *limiter
	port    string
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level.Level() }

// Dropped also tells an engine that it needs no queue of its own.
func (h handler) Dropped() uint64 { return h.queue.Dropped() }

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		h.note(a)
		return true
	})
	if r.Level >= slog.LevelInfo && ctx.Value(unabridgedKey{}) == nil && !h.limiter.admit(kind{h.port, r.Message}, r, h.out) {
		return nil
	}
	return h.out.Handle(ctx, r)
}

func (h *handler) note(a slog.Attr) {
	if a.Key == "port" {
		h.port = a.Value.String()
	}
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		h.note(a)
	}
	h.out = h.out.WithAttrs(attrs)
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.out = h.out.WithGroup(name)
	return h
}
