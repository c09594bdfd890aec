// Package proxy is saproxy's engine: it takes the SA queries of one port, answers those
// it can from what it holds, asks the SA the rest, and follows the fabric so that what
// it holds stays true. A client cannot tell its answers from the SA's, except by speed.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/internal/subs"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const clients = int(policy.API) + 1

// Each kind of client has the SA client's lane of its own number. These are the engine's.
const (
	laneControl = sa.Lane(clients) + iota // subscriptions, heartbeats, the QoS capability
	laneRefresh
	laneTables
)

// Engine serves one port. Its methods are safe for concurrent use.
//
// It has one lock, and one goroutine, which watches the port. All else happens in the
// port's handlers, in the SA client's callbacks and on timers, none of which waits.
// Unexported methods expect the lock to be held unless they take it themselves.
type Engine struct {
	port  port.Port
	name  string
	cfg   Config
	log   *slog.Logger
	start time.Time
	sa    *sa.Client
	subs  *subs.Manager

	policy atomic.Pointer[policy.Policy]
	tap    atomic.Pointer[func(Event)]
	calls  atomic.Uint32 // of Ask, while there is a tap
	lid    atomic.Uint32 // for the tap, which runs without the lock
	server agentSlot     // the SA's methods
	buffer [mad.Size]byte

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	reports reportsClaim
	watch   portWatch

	mu      sync.Mutex
	closed  bool
	info    port.Info
	budget  budget
	lru     *cache.LRU
	journal cache.Journal
	flights map[cache.Key]*flight
	pending pendingQueries
	writes  map[writer][]*query
	replica replicaState
	fabric  fabricState
	beat    heartbeat
	count   counters
}

// New starts an engine on p, which may be down. Where another program holds the SA's
// methods or Report, the engine does without them, and Status says so.
func New(p port.Port, cfg Config) (*Engine, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	e := &Engine{
		port: p, name: p.Name(), cfg: cfg, log: cfg.Logger.With("port", p.Name()), start: time.Now(),
		lru:     cache.NewLRU(cfg.Cache.Entries, cfg.Cache.Bytes),
		flights: map[cache.Key]*flight{}, writes: map[writer][]*query{},
		pending: pendingQueries{mads: map[sentMAD]struct{}{}},
		replica: replicaState{tables: map[tableID]*table{}, trouble: map[mad.Attr]*trouble{}, demand: replica.NewDemand()},
		watch:   portWatch{kick: make(chan struct{}, 1)},
	}
	e.SetPolicy(cfg.Policy)
	info, err := p.Info()
	if err != nil {
		return nil, fmt.Errorf("read the state of %s: %w", e.name, err)
	}
	if e.sa, err = sa.New(tappedPort{p, e}, cfg.SA); err != nil {
		return nil, err
	}
	e.subs = subs.New(subs.Config{
		SA: e.sa, Lane: laneControl, Send: e.sendReport, All: cfg.Notices.SubscribeAll,
		Changed: func() { e.locked(e.noteSubscriptions) },
	})
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if err := e.claimSA(info); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.claimReports()
	e.locked(func() {
		e.setInfo(info, nil)
		if cfg.Replica.Mode == ReplicaAlways {
			e.wake()
		}
	})
	e.tasks.Go(e.watchPort)
	return e, nil
}

// Close withdraws the subscriptions, fails the queries under way and gives the methods
// up. It leaves the port open.
func (e *Engine) Close() error {
	first := false
	e.locked(func() {
		first, e.closed = true, true
		e.sleep()
		e.beat.timer.stop()
		e.watch.gate.open()
	})
	if !first {
		return nil
	}
	e.cancel()
	e.tasks.Wait()
	err := errors.Join(e.server.close(), e.dropReports())
	e.subs.Close()
	return errors.Join(err, e.sa.Close())
}

// SetPolicy replaces the policy for all later queries. Nil caches whatever can be cached.
func (e *Engine) SetPolicy(p policy.Policy) {
	if p == nil {
		e.policy.Store(nil)
		return
	}
	e.policy.Store(&p)
}

// decide needs no lock.
func (e *Engine) decide(d *policy.Decision, client policy.Client, req mad.Message) {
	var p policy.Policy
	if held := e.policy.Load(); held != nil {
		p = *held
	}
	decide(d, p, policy.Query{Client: client, Port: e.name, Request: req})
}

func (e *Engine) now() cache.Time { return time.Since(e.start) }

// locked runs f under the lock, unless the engine is closed.
func (e *Engine) locked(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		f()
	}
}

// agentSlot holds an agent that its handler may need before Register has returned, and
// after Close has begun.
type agentSlot struct{ atomic.Pointer[port.Agent] }

func (s *agentSlot) held() bool { return s.Load() != nil }

func (s *agentSlot) send(m mad.Message, to *port.Addr, timeout time.Duration) error {
	if a := s.Load(); a != nil {
		return (*a).Send(m, *to, timeout)
	}
	return port.ErrClosed
}

// close waits for the handler, so the caller must not hold the engine's lock.
func (s *agentSlot) close() error {
	if a := s.Swap(nil); a != nil {
		return (*a).Close()
	}
	return nil
}
