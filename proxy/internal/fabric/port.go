package fabric

import (
	"context"
	"sync"
	"time"

	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/port"
)

// The kernel has no event for a port's state that a static binary can wait on, so it is
// polled, but only while queries come: a node that computes should not be woken. After a
// quiet time, the next query waits for one reading, as does a heartbeat after a failed one.
const (
	PortPoll  = time.Second
	PortQuiet = 10 * time.Second // without a query, before polling may stop
)

// PortWatch keeps the port's state up to date while anyone needs it.
type PortWatch struct {
	loop *loop.Loop
	port port.Port
	// changed is told of each reading. needed says whether to poll though no query comes.
	changed func(port.Info)
	needed  func() bool

	kick    chan struct{}
	reading sync.Mutex // keeps readings in order; taken before the loop's lock

	err      error
	idle     bool // the last reading may be out of date
	lastUse  loop.Time
	lastRead loop.Time
	gate     loop.Gate // until the next reading
}

// Use keeps the port watched for a while, and reports whether its state is up to date.
func (w *PortWatch) Use(now loop.Time) bool {
	w.lastUse = now
	return !w.idle
}

// Idle reports whether the port's state may be out of date.
func (w *PortWatch) Idle() bool { return w.idle }

// Err returns why the last reading failed, or nil.
func (w *PortWatch) Err() error { return w.err }

// WhenRead has f run as soon as the port's state is up to date.
func (w *PortWatch) WhenRead(f func()) {
	if !w.idle {
		w.loop.Soon(f)
		return
	}
	w.gate.Wait(f)
	w.ReadSoon()
}

// LastRead returns when the last reading began.
func (w *PortWatch) LastRead() loop.Time { return w.lastRead }

// ReadSoon has the port read without waiting for the next poll.
func (w *PortWatch) ReadSoon() {
	select {
	case w.kick <- struct{}{}:
	default:
	}
}

// Run polls until ctx ends, and calls beforeRead each time. Both run without the lock.
func (w *PortWatch) Run(ctx context.Context, beforeRead func()) {
	poll := time.NewTimer(Between(0, 1, PortPoll))
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.kick:
		case <-poll.C:
		}
		beforeRead()
		w.Read()
		w.loop.Do(func() {
			w.idle = false
			w.loop.Open(&w.gate)
			w.loop.Soon(func() { // after those who waited, which may use the port
				w.idle = !w.needed() && w.loop.Now()-w.lastUse >= PortQuiet
				if !w.idle {
					poll.Reset(PortPoll)
				}
			})
		})
	}
}

// Read reads the port once. It takes the lock itself.
func (w *PortWatch) Read() {
	w.reading.Lock()
	defer w.reading.Unlock()
	began := w.loop.Now()
	info, err := w.port.Info()
	if err != nil {
		info = port.Info{State: port.Down}
	}
	w.loop.Do(func() {
		w.err, w.lastRead = err, began
		w.changed(info)
	})
}
