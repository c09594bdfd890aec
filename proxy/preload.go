package proxy

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/fetch"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// preloadTries is how often a table is fetched if flushes keep overtaking it.
const preloadTries = 3

// Preloaded tells of one table that Preload has dealt with.
type Preloaded struct {
	Table   string  `json:"table"`
	Records int     `json:"records"`
	Seconds float64 `json:"seconds"`
	Skipped string  `json:"skipped,omitempty"` // why it would be of no use
}

// Preload fetches the tables with the given names, one at a time, and tells progress, which
// may be nil, of each. Without names it fetches all of Tables, but "storage" only if
// ReplicaConfig.Storage is set. A table that fails does not stop the others.
func (e *Engine) Preload(ctx context.Context, only []string, progress func(Preloaded)) error {
	if e.cfg.Replica.Mode == ReplicaOff {
		return errors.New(`the replica is off: set mode = "auto" under [replica]`)
	}
	for _, name := range only {
		if !slices.Contains(Tables(), name) {
			return fmt.Errorf("unknown table %q: use one of %s", name, strings.Join(Tables(), ", "))
		}
	}
	var errs []error
	for _, t := range standardTables {
		byDefault := t.name != storageTable || e.cfg.Replica.Storage
		if !slices.Contains(only, t.name) && (len(only) > 0 || !byDefault) {
			continue
		}
		start := time.Now()
		step, err := e.preload(ctx, t)
		for try := 1; try < preloadTries && errors.Is(err, fetch.ErrDropped); try++ {
			step, err = e.preload(ctx, t)
		}
		step.Seconds = time.Since(start).Seconds()
		if err != nil {
			errs = append(errs, fmt.Errorf("table %s of %s: %w", t.name, e.name, err))
		} else if progress != nil {
			progress(step)
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}

// preload takes the lock itself.
func (e *Engine) preload(ctx context.Context, t standardTable) (Preloaded, error) {
	if t.name == storageTable {
		return e.preloadStorage(ctx)
	}
	descriptions := t.attr == mad.AttrNodeRecord
	if err := e.awaitFabric(ctx, descriptions); err != nil {
		return Preloaded{}, err
	}
	var view store.View
	e.loop.Do(func() { view = *e.fabric.View() })
	if view.Port.State != port.Active {
		return Preloaded{}, sa.ErrNoSA
	}
	sample, step := e.sampleOf(t, &view), Preloaded{Table: t.name}
	err := e.await(ctx, func(done func(error)) {
		e.fabric.Wake(descriptions)
		e.fabric.WhenAwake(func() {
			var spec fetch.Spec
			spec, step.Skipped = sample.spec(e.store, e.fabric.View())
			if step.Skipped != "" {
				done(nil)
				return
			}
			e.tables.Fetch(spec, func(records int, err error) {
				step.Records = records
				done(err)
			})
		})
	})
	if err != nil {
		return Preloaded{}, err
	}
	return step, nil
}

// schedulePinned has the tables of ReplicaAlways fetched, at a moment spread over all
// ports. Until then, tables come on demand.
func (e *Engine) schedulePinned() {
	e.pinning.Stop()
	if e.cfg.Replica.Mode != ReplicaAlways || !e.fabric.Awake() {
		return
	}
	// Once the present changes are over, the QoS mode and a master's count of ports are known.
	e.loop.After(&e.pinning, maxHold, func() {
		e.fabric.Size.Measure(math.MaxUint16, func() {
			budget := &e.fabric.Budget
			cost := time.Duration(len(standardTables)) * budget.TableCost()
			period := max(min(budget.Spread(cost), e.cfg.Replica.Sweep), budget.TablesPeriod())
			e.loop.After(&e.pinning, fabric.Between(0, 1, period), func() {
				e.fabric.WhenAwake(func() { go e.pinTables(*e.fabric.View()) })
			})
		})
	})
}

// pinTables takes the lock itself, once it has asked the policy.
func (e *Engine) pinTables(view store.View) {
	var samples []sampleQuery
	for _, t := range standardTables {
		if t.name != storageTable {
			samples = append(samples, e.sampleOf(t, &view))
		}
	}
	e.loop.Do(func() {
		if e.pinning.Pending() {
			return // everything was dropped meanwhile, so the view may be out of date
		}
		for _, sample := range samples {
			if spec, useless := sample.spec(e.store, e.fabric.View()); useless == "" {
				e.tables.Pin(spec)
			}
		}
	})
}
