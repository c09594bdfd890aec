package proxy

import (
	"math"
	"time"

	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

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
			samples = append(samples, e.sampleOf(t, &view, 0))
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
