package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// usualTable is a table that Preload and ReplicaAlways fetch.
type usualTable struct {
	name   string
	attr   mad.Attr
	client policy.Client
	mask   mad.Mask
}

const (
	kernelPath = mad.PathDGID | mad.PathSGID | mad.PathNumbPath | mad.PathPKey
	cmPath     = kernelPath | mad.PathServiceID | mad.PathReversible
	// cmTCP is a ServiceID in rdma_cm's TCP port space.
	cmTCP mad.ServiceID = 0x0106<<16 | 1

	preloadTries = 3
)

var usualTables = []usualTable{
	{"ipoib", mad.AttrPathRecord, policy.IPoIB, kernelPath | mad.PathTClass},
	{"rdma_cm", mad.AttrPathRecord, policy.RDMACM, cmPath | mad.PathQoSClass},
	{"rdma_cm6", mad.AttrPathRecord, policy.RDMACM, cmPath | mad.PathTClass},
	{"srp", mad.AttrPathRecord, policy.SRP, kernelPath | mad.PathServiceID},
	{name: "nodes", attr: mad.AttrNodeRecord},
	{name: "services", attr: mad.AttrServiceRecord},
}

// Tables returns the names of the tables that Preload fetches.
func Tables() []string {
	var names []string
	for _, u := range usualTables {
		names = append(names, u.name)
	}
	return names
}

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
	for _, u := range usualTables {
		if len(only) > 0 && !slices.Contains(only, u.name) {
			continue
		}
		start := time.Now()
		step, err := e.preload(ctx, u)
		for try := 1; try < preloadTries && errors.Is(err, errTableDropped); try++ {
			step, err = e.preload(ctx, u)
		}
		if step.Seconds = time.Since(start).Seconds(); err != nil {
			errs = append(errs, fmt.Errorf("table %s of %s: %w", u.name, e.name, err))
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
func (e *Engine) preload(ctx context.Context, u usualTable) (Preloaded, error) {
	if err := e.awaitPort(ctx); err != nil {
		return Preloaded{}, err
	}
	step := Preloaded{Table: u.name}
	err := e.await(ctx, func(done func(error)) {
		e.wake()
		e.whenAwake(func() {
			var t *table
			if t, step.Skipped = e.usualTable(u); t == nil {
				done(nil)
				return
			}
			t.lastUse = e.now()
			e.fetchTable(t, func(err error) {
				step.Records = t.records()
				done(err)
			})
		})
	})
	if err != nil {
		return Preloaded{}, err
	}
	return step, nil
}

// whenAwake runs f once the subscription and the QoS capability have had their chance.
func (e *Engine) whenAwake(f func()) {
	if !e.fabric.waking.pending() {
		f()
		return
	}
	e.fabric.gate.wait(e.now(), func() {
		if !e.closed {
			f()
		}
	})
}

// usualTable returns the table that the client's queries will look in, or why there is none.
func (e *Engine) usualTable(u usualTable) (*table, string) {
	if u.attr != mad.AttrPathRecord {
		return e.table(tableID{attr: u.attr}, cache.Class{}), ""
	}
	// The first P_Key is that of the port's IPoIB interface, and so of rdma_cm's addresses.
	pkey := mad.DefaultPKey
	if len(e.info.PKeys) > 0 && u.client != policy.SRP {
		pkey = cmp.Or(e.info.PKeys[0].Partition(), pkey) | 0x8000
	}
	path := mad.PathRecord{ServiceID: cmTCP, SGID: e.info.GID, DGID: e.info.GID, Reversible: true, NumbPath: 1, PKey: pkey}
	req := mad.NewRequest(mad.Get, mad.AttrPathRecord, u.mask, path.Append(nil))
	var d policy.Decision
	e.decide(&d, u.client, req)
	var p plan
	p.set(req, &d, e.fabric.qos, e.info.LMC)
	shape, ok := p.key.Shape()
	switch {
	case d.Action == policy.Refresh && u.client == policy.IPoIB:
		return nil, "IPoIB's lookups go to the SA, unless a rule that names the client ipoib caches them"
	case d.Action != policy.Cache || !ok:
		return nil, fmt.Sprintf("the policy does not answer %v from the replica", u.client)
	case u.mask.Has(mad.PathServiceID) && e.fabric.qos != qosOff && (d.QoS == nil || d.QoS.ServiceID == nil):
		return nil, fmt.Sprintf("the SA's QoS is %v, so each ServiceID may have paths of its own", e.fabric.qos)
	}
	return e.table(tableID{mad.AttrPathRecord, shape}, p.asked), ""
}

// schedulePinned has the tables of ReplicaAlways fetched, at a moment spread over all
// ports. Until then, tables come on demand.
func (e *Engine) schedulePinned() {
	if e.cfg.Replica.Mode != ReplicaAlways || !e.fabric.awake {
		return
	}
	cost := time.Duration(len(usualTables)*e.budget.ports) * recordCost
	e.after(&e.replica.pinning, between(0, 1, min(e.budget.spread(cost), e.cfg.Replica.Sweep)), func() {
		e.whenAwake(func() {
			for _, u := range usualTables {
				if t, _ := e.usualTable(u); t != nil {
					if t.pinned = true; t.records() == 0 {
						e.sweep(t)
					}
				}
			}
		})
	})
}
