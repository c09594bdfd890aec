package proxy

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/port"
)

// The kernel has no event for a port's state that a static binary can wait on, so it is
// polled, but only while queries come: a node that computes should not be woken. After a
// quiet time, the next query waits for one reading, as does a heartbeat after a failed one.
const (
	portPoll  = time.Second
	portQuiet = 10 * time.Second // without a query, before polling may stop
)

type portWatch struct {
	kick    chan struct{}
	reading sync.Mutex // keeps readings in order; taken before the engine's lock

	// Under the engine's lock:
	idle    bool // Engine.info may be out of date
	lastUse cache.Time
	gate    gate // until it is read again
	err     error
}

// usePort keeps the port watched for a while, and reports whether Engine.info is up to date.
func (e *Engine) usePort(now cache.Time) bool {
	e.watch.lastUse = now
	return !e.watch.idle
}

// whenPortRead runs f once Engine.info is up to date, which may be at once.
func (e *Engine) whenPortRead(f func()) {
	if !e.watch.idle {
		f()
		return
	}
	e.watch.gate.wait(e.now(), f)
	select {
	case e.watch.kick <- struct{}{}:
	default:
	}
}

// awaitPort waits until Engine.info is up to date. It takes the lock itself.
func (e *Engine) awaitPort(ctx context.Context) error {
	return e.await(ctx, func(done func(error)) {
		e.usePort(e.now())
		e.whenPortRead(func() { done(nil) })
	})
}

func (e *Engine) watchPort() {
	poll := time.NewTimer(between(0, 1, portPoll))
	defer poll.Stop()
	for {
		select {
		case <-e.ctx.Done():
			return
		case <-e.watch.kick:
		case <-poll.C:
		}
		e.reclaimReports()
		e.readPort()
		e.locked(func() {
			w := &e.watch
			w.idle = false
			w.gate.open()
			_, subscribers, _ := e.subs.Counts() // they must hear from a new SM soon
			if w.idle = subscribers == 0 && e.now()-w.lastUse >= portQuiet; !w.idle {
				poll.Reset(portPoll)
			}
		})
	}
}

// readPort takes the locks itself.
func (e *Engine) readPort() {
	e.watch.reading.Lock()
	defer e.watch.reading.Unlock()
	info, err := e.port.Info()
	e.locked(func() { e.setInfo(info, err) })
}

func (e *Engine) setInfo(info port.Info, err error) {
	old := e.info
	if e.watch.err = err; err != nil {
		info = port.Info{State: port.Down}
	}
	e.info = info
	addr := info.SA()
	if info.State != port.Active || e.pointsAtItself() {
		addr.LID = 0
	}
	e.sa.SetSA(addr)
	if info.State == old.State && info.LID == old.LID && info.LMC == old.LMC && info.GID == old.GID &&
		info.SMLID == old.SMLID && slices.Equal(info.PKeys, old.PKeys) {
		return
	}
	e.lid.Store(uint32(info.LID))
	e.subs.Relocate(info.LID)
	e.budget = budget{}
	e.budget.saw(max(info.LID, info.SMLID), info.LMC)
	if old.State != 0 {
		e.log.Info("the port changed", "state", info.State.String(), "lid", info.LID, "sm_lid", info.SMLID)
		e.replica.sized = false
		e.startOver(causePortState)
	}
}

// pointsAtItself reports whether a query for the SA would come back to the proxy, or
// to nobody, as when a port was left steered.
func (e *Engine) pointsAtItself() bool {
	return e.info.Owns(e.info.SMLID) && (e.server.held() || !e.info.IsSM)
}
