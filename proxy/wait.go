package proxy

import (
	"context"
	"time"

	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/port"
)

// timer runs a function under the engine's lock. Once stopped or set anew, it never runs
// the former one, even if that was already waiting for the lock.
type timer struct{ t *time.Timer }

func (e *Engine) after(t *timer, d time.Duration, f func()) {
	t.stop()
	var this *time.Timer
	this = time.AfterFunc(d, func() {
		e.locked(func() {
			if t.t == this {
				t.t = nil
				f()
			}
		})
	})
	t.t = this
}

func (t *timer) pending() bool { return t.t != nil }

func (t *timer) stop() {
	if t.t != nil {
		t.t.Stop()
		t.t = nil
	}
}

// gate holds back work, mostly queries, that will go better once something has happened.
// Queries are bounded by pendingQueries.
type gate struct{ waiting []waiter }

type waiter struct {
	since  cache.Time
	resume func()
}

func (g *gate) wait(now cache.Time, resume func()) {
	g.waiting = append(g.waiting, waiter{now, resume})
}

// open resumes all, in order. Whatever waits again, waits for the next opening.
func (g *gate) open() { g.release(len(g.waiting)) }

// openUpTo resumes those that have waited since t or longer.
func (g *gate) openUpTo(t cache.Time) {
	n := 0
	for n < len(g.waiting) && g.waiting[n].since <= t {
		n++
	}
	g.release(n)
}

func (g *gate) release(n int) {
	resumed := g.waiting[:n]
	g.waiting = append([]waiter(nil), g.waiting[n:]...)
	for _, w := range resumed {
		w.resume()
	}
}

// await runs start under the lock, and waits without it until done has been called, once.
func (e *Engine) await(ctx context.Context, start func(done func(error))) error {
	result := make(chan error, 1)
	e.locked(func() { start(func(err error) { result <- err }) })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-e.ctx.Done():
		return port.ErrClosed
	}
}
