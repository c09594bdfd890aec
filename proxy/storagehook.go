package proxy

import (
	"context"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/storage"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// newStorage connects the replica of the fabric's storage. Its functions run on the
// replica's goroutines, and take the lock themselves.
func (e *Engine) newStorage() *storage.Replica {
	return storage.New(storage.Config{
		Port: e.port,
		Rescan: func() (period time.Duration) {
			e.loop.Do(func() { period = e.store.TTLs().LongTable })
			return period
		},
		SA: sa.DoerFunc(func(ctx context.Context, req mad.Message) (mad.Message, error) {
			return e.sa.DoWith(ctx, req, sa.Options{Lane: loop.LaneTables})
		}),
		Local: func() (info port.Info) {
			e.loop.Do(func() { info = e.fabric.View().Port })
			return info
		},
		Spread: func(cost time.Duration) (period time.Duration) {
			e.loop.Do(func() { period = e.fabric.Budget.Spread(cost) })
			return period
		},
		InUse: func(inUse bool) {
			e.loop.Do(func() {
				e.storageInUse = inUse
				if inUse {
					e.fabric.Wake(true)
				}
			})
		},
	})
}

// awaitStorage waits until the replica has been told of all known changes, and returns for
// how long a rescan can be trusted. It takes the lock itself.
func (e *Engine) awaitStorage(ctx context.Context) (time.Duration, error) {
	if err := e.awaitFabric(ctx, true); err != nil {
		return 0, err
	}
	var maxAge time.Duration
	e.loop.Do(func() {
		nodes := &store.Table{ID: store.TableID{Attr: mad.AttrNodeRecord}}
		// Nobody announces a target's new controller, so not even a master's word outlasts a rescan.
		maxAge = min(e.store.TableTTL(nodes, 0), e.store.TTLs().LongTable)
		if e.shadow != nil {
			maxAge = 0
		}
	})
	return maxAge, nil
}

// tellStorage passes a change on to the replica, which gets notices by itself.
func (e *Engine) tellStorage(c store.Change, effect store.Effect) {
	switch {
	case c.Cause == store.CauseIdle || c.Cause == store.CausePortUp || c.Cause == store.CausePortDown:
	case effect.Everything, c.Kind == store.Doubted, c.Kind == store.Subscribed, c.Kind == store.Descriptions:
		e.storage.EverythingChanged()
	case c.Kind == store.PortArrived:
		e.storage.PortChanged(c.GUID)
	case c.Kind == store.LIDs && e.storageInUse:
		e.storage.LIDsChanged(c.LIDs...)
	}
}
