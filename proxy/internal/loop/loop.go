// Package loop is an engine's one lock, and the ways to wait for something under it:
// timers, gates and queries to the SA. The parts of an engine share one Loop, and all
// their methods expect it to be locked unless they say otherwise.
package loop

import (
	"sync"
	"time"
)

// Time is a reading of the loop's monotonic clock.
type Time = time.Duration

// Loop runs one step at a time. Work that a step sets free, such as the queries behind
// a gate, does not run inside that step but after it, in Unlock.
type Loop struct {
	start time.Time

	mu     sync.Mutex
	closed bool
	ready  []func()
}

// New returns a loop whose clock starts now.
func New() *Loop { return &Loop{start: time.Now()} }

// Now reads the clock. It needs no lock.
func (l *Loop) Now() Time { return time.Since(l.start) }

// Wall converts a reading of the clock. It needs no lock.
func (l *Loop) Wall(t Time) time.Time { return l.start.Add(t) }

// Reading converts a time to a reading of the clock. It needs no lock.
func (l *Loop) Reading(t time.Time) Time { return t.Sub(l.start) }

// Lock begins a step.
func (l *Loop) Lock() { l.mu.Lock() }

// Unlock runs the work that has become ready, and ends the step.
func (l *Loop) Unlock() {
	if len(l.ready) > 0 {
		l.runReady()
	}
	l.mu.Unlock()
}

func (l *Loop) runReady() {
	for i := 0; i < len(l.ready) && !l.closed; i++ {
		l.ready[i]()
	}
	l.ready = nil
}

// Do takes the lock and runs f as one step, unless the loop is closed.
func (l *Loop) Do(f func()) {
	l.Lock()
	defer l.Unlock()
	if !l.closed {
		f()
	}
}

// Soon has f run when the present step has ended, still under the lock.
func (l *Loop) Soon(f func()) { l.ready = append(l.ready, f) }

// Close keeps all later steps, timers and replies from running.
func (l *Loop) Close() { l.closed = true }

// Closed reports whether Close was called.
func (l *Loop) Closed() bool { return l.closed }

// Timer runs a function as a step. Once stopped or set anew it never runs the former
// function, even if that was already waiting for the lock. The zero value is stopped.
type Timer struct{ t *time.Timer }

// After sets t to run f after d.
func (l *Loop) After(t *Timer, d time.Duration, f func()) {
	t.Stop()
	var this *time.Timer
	this = time.AfterFunc(d, func() {
		l.Do(func() {
			if t.t == this {
				t.t = nil
				f()
			}
		})
	})
	t.t = this
}

// Pending reports whether the timer has yet to run.
func (t *Timer) Pending() bool { return t.t != nil }

// Stop keeps the timer from running.
func (t *Timer) Stop() {
	if t.t != nil {
		t.t.Stop()
		t.t = nil
	}
}

// Gate holds back work that will go better once something has happened. Its owner must
// open it within a short time, which bounds it. The zero value is empty.
type Gate struct{ waiting []func() }

// Wait has resume run after the gate's next opening.
func (g *Gate) Wait(resume func()) { g.waiting = append(g.waiting, resume) }

// Open resumes all that waits at g, in order, once the present step has ended.
func (l *Loop) Open(g *Gate) {
	l.ready = append(l.ready, g.waiting...)
	g.waiting = nil
}
