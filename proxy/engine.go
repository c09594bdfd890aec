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

	"golang.org/x/sync/semaphore"

	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/fetch"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/shared"
	"github.com/saproxy/saproxy/proxy/internal/storage"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/subs"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Engine serves one port. Its methods are safe for concurrent use.
//
// It only wires its parts together. They share one lock, that of the loop, and run in the
// port's handlers, in the SA client's callbacks and on timers, none of which waits. One
// goroutine watches the port. Unexported methods expect the lock unless they say otherwise.
type Engine struct {
	port   port.Port
	name   string
	cfg    Config
	policy atomic.Pointer[policy.Policy]

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// These parts need no lock, or have their own.
	log     *loop.Log
	taps    taps
	sa      *sa.Client
	subs    *subs.Manager
	front   front
	reports reportsClaim
	master  masterLink
	storage *storage.Replica

	loop     *loop.Loop
	upstream loop.SA
	store    *store.Store
	fabric   *fabric.Monitor
	tables   *fetch.Fetcher
	shared   *shared.Client
	pinning  loop.Timer // until the tables of ReplicaAlways are fetched
	router   router
	misses   misses
	count    counters
	shadow   *shadow // nil outside shadow mode

	storageInUse bool
}

// New starts an engine on p, which may be down. Where another program holds the SA's
// methods or Report, the engine does without them, and Status says so.
func New(p port.Port, cfg Config) (*Engine, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	info, err := p.Info()
	if err != nil {
		return nil, fmt.Errorf("read the state of %s: %w", p.Name(), err)
	}
	e := &Engine{port: p, name: p.Name(), cfg: cfg, loop: loop.New()}
	if e.sa, err = sa.New(tappedPort{p, &e.taps}, cfg.SA); err != nil {
		return nil, err
	}
	e.wire()
	if err := e.front.claim(info); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if err := e.master.configure(cfg.Master); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.reports.needed.Store(cfg.Master == nil)
	e.reports.sync()
	e.loop.Do(func() {
		e.fabric.SetPort(info)
		if cfg.Replica.Mode == ReplicaAlways {
			e.fabric.Wake(true)
		}
	})
	if cfg.Replica.Storage {
		e.storage.Pin()
	}
	e.tasks.Go(func() { e.fabric.Port.Run(e.ctx, e.reports.reclaim) })
	return e, nil
}

// wire makes the parts. It needs no lock.
func (e *Engine) wire() {
	cfg, logger := &e.cfg, e.cfg.Logger
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	e.log = loop.NewLog(logger.With("port", e.name))
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.SetPolicy(cfg.Policy)
	e.front.e, e.reports.e, e.master.e, e.router.e = e, e, e, e
	e.reports.turn = semaphore.NewWeighted(1)
	e.storage = e.newStorage()
	e.subs = subs.New(subs.Config{
		SA: e.sa, Lane: loop.LaneControl, Send: e.front.sendReport, All: cfg.Notices.SubscribeAll,
		Changed: func() { e.loop.Do(e.fabric.FollowSubscriptions) },
	})
	e.upstream = loop.SA{Loop: e.loop, Client: e.sa}
	e.store = store.New(cfg.limits(), cfg.ttls())
	e.fabric = fabric.New(
		fabric.Config{Heartbeat: cfg.Notices.Heartbeat, Key: cfg.SAKey, LinkChanges: cfg.Notices.LinkChanges},
		keeper{e}, e.port, e.upstream, e.subs, e.log)
	e.shared = shared.New(e.ctx, e.loop, e.store)
	e.tables = fetch.New(e.upstream, e.store, e.fabric, e.shared, e.log, e.misses.answerWaiters)
	e.count.rules = map[string]*uint64{}
	e.setShadow(cfg.Cache.Shadow)
	e.router.pending.mads = map[sentMAD]*query{}
	e.misses = misses{e: e, sa: e.upstream, flights: map[cache.Key]*flight{}}
}

// Close withdraws the subscriptions, fails the queries under way and gives the methods
// up. It leaves the port open.
func (e *Engine) Close() error {
	first := false
	e.loop.Do(func() {
		first = true
		e.fabric.Stop()
		for _, q := range e.router.pending.all() {
			e.router.fail(q, port.ErrClosed)
		}
		e.loop.Close()
	})
	if !first {
		return nil
	}
	e.cancel()
	e.tasks.Wait()
	e.storage.Close()
	err := errors.Join(e.master.configure(nil), e.front.agent.close(), e.reports.release())
	e.subs.Close()
	err = errors.Join(err, e.sa.Close())
	e.log.Flush()
	return err
}

// SetPolicy replaces the policy for all later queries. Nil caches whatever can be cached.
func (e *Engine) SetPolicy(p policy.Policy) { e.policy.Store(&p) }

// Reconfigure applies the TTLs, the replica's periods, the shadow mode and the master of cfg, and
// ignores the rest. What is held stays.
func (e *Engine) Reconfigure(cfg Config) error {
	if err := cfg.check(); err != nil {
		return err
	}
	if err := e.master.configure(cfg.Master); err != nil {
		return err
	}
	e.loop.Do(func() {
		e.setShadow(cfg.Cache.Shadow)
		e.store.SetTTLs(cfg.ttls())
		e.fabric.FollowTTLs()
		e.tables.RescheduleRefetches()
	})
	return nil
}

// await runs start under the lock, and waits without it until done has been called, once.
func (e *Engine) await(ctx context.Context, start func(done func(error))) error {
	result := make(chan error, 1)
	e.loop.Do(func() { start(func(err error) { result <- err }) })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-e.ctx.Done():
		return port.ErrClosed
	}
}

// awaitPort returns the port's state once that is up to date. It takes the lock itself.
func (e *Engine) awaitPort(ctx context.Context) (port.Info, error) {
	var info port.Info
	err := e.await(ctx, func(done func(error)) {
		e.fabric.Port.Use(e.loop.Now())
		e.fabric.Port.WhenRead(func() {
			info = e.fabric.View().Port
			done(nil)
		})
	})
	if err != nil {
		return port.Info{}, err
	}
	return info, nil
}

// awaitVoucher waits until a master, if there is one, has had its say. It takes the lock itself.
func (e *Engine) awaitVoucher(ctx context.Context) error {
	return e.await(ctx, func(done func(error)) {
		if e.fabric.Vouched(e.loop.Now()) {
			done(nil)
		} else {
			e.fabric.AwaitVoucher(func() { done(nil) })
		}
	})
}

// awaitFabric wakes the engine, and waits until it hears of changes and knows the QoS mode,
// or has tried to. It takes the lock itself.
func (e *Engine) awaitFabric(ctx context.Context, descriptions bool) error {
	if _, err := e.awaitPort(ctx); err != nil {
		return err
	}
	if err := e.awaitVoucher(ctx); err != nil {
		return err
	}
	return e.await(ctx, func(done func(error)) {
		e.fabric.Wake(descriptions)
		e.fabric.WhenAwake(func() { done(nil) })
	})
}
