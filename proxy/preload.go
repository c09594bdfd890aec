package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/fetch"
	"github.com/saproxy/saproxy/proxy/port"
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

// Preload fetches the tables with the given names, or all of Tables, one at a time, and
// tells progress, which may be nil, of each. A table that fails does not stop the others.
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
		if len(only) > 0 && !slices.Contains(only, t.name) {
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
	info, err := e.awaitPort(ctx)
	if err != nil {
		return Preloaded{}, err
	}
	sample, step := e.sampleOf(t, &info), Preloaded{Table: t.name}
	err = e.await(ctx, func(done func(error)) {
		e.fabric.Wake()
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
	budget := &e.fabric.Budget
	period := min(budget.Spread(time.Duration(len(standardTables))*budget.TableCost()), e.cfg.Replica.Sweep)
	e.loop.After(&e.pinning, fabric.Between(0, 1, period), func() { go e.pinTables(e.fabric.View().Port) })
}

// pinTables takes the lock itself, once it has asked the policy.
func (e *Engine) pinTables(info port.Info) {
	var samples []sampleQuery
	for _, t := range standardTables {
		samples = append(samples, e.sampleOf(t, &info))
	}
	e.loop.Do(func() {
		e.fabric.WhenAwake(func() {
			if e.pinning.Pending() {
				return // everything was dropped meanwhile, so the port may have changed
			}
			for _, sample := range samples {
				if spec, useless := sample.spec(e.store, e.fabric.View()); useless == "" {
					e.tables.Pin(spec)
				}
			}
		})
	})
}
