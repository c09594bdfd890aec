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
	"github.com/saproxy/saproxy/proxy/internal/fetch"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// preloadTries is how often a table is fetched if flushes keep overtaking it.
	preloadTries = 3
	// jobStart is how long a table must still be good for to spare a job's lookups.
	jobStart = time.Minute
	// A table that needs a master's classes waits for them this long, and looks this often.
	classesPatience, classesPoll = 5 * time.Second, 100 * time.Millisecond
)

// ErrNotMember means that a port is not in the partition of PreloadOptions.PKey.
var ErrNotMember = errors.New("the port is not a member")

// Preloaded tells of one table that Preload has dealt with.
type Preloaded struct {
	Table   string  `json:"table"`
	Records int     `json:"records"`
	Seconds float64 `json:"seconds"`
	Skipped string  `json:"skipped,omitempty"` // why it would be of no use
}

// PreloadOptions say which tables PreloadWith fetches.
type PreloadOptions struct {
	// Only names tables. Without names it is all of Tables, but "storage" only if
	// ReplicaConfig.Storage is set.
	Only []string
	// PKey is the partition of IPoIB's and rdma_cm's tables. Zero means the port's first.
	PKey mad.PKey
	// IfNeeded skips a table that is held, and good for another minute or half its life.
	IfNeeded bool
	// Admit, which may be nil, is asked before a table other than "storage" is fetched. It may
	// wait. It returns why to skip the table, or "".
	Admit func(TableCost) (skipped string)
}

// TableCost is an estimate of what a table costs the SA. It is zero for one that the master shares.
type TableCost struct {
	Time    time.Duration
	Lookups int // the misses after which an engine fetches it unasked
}

// Preload is PreloadWith for the tables with the given names.
func (e *Engine) Preload(ctx context.Context, only []string, progress func(Preloaded)) error {
	return e.PreloadWith(ctx, PreloadOptions{Only: only}, progress)
}

// PreloadWith fetches tables, one at a time, and tells progress, which may be nil, of each.
// A table that fails does not stop the others.
func (e *Engine) PreloadWith(ctx context.Context, opts PreloadOptions, progress func(Preloaded)) error {
	if e.cfg.Replica.Mode == ReplicaOff {
		return errors.New(`the replica is off: set mode = "auto" under [replica]`)
	}
	for _, name := range opts.Only {
		if !slices.Contains(Tables(), name) {
			return fmt.Errorf("unknown table %q: use one of %s", name, strings.Join(Tables(), ", "))
		}
	}
	if err := e.checkMember(ctx, opts.PKey); err != nil {
		return err
	}
	p := &preloading{PreloadOptions: opts, e: e}
	var errs []error
	for _, t := range standardTables {
		byDefault := t.name != storageTable || e.cfg.Replica.Storage
		if !slices.Contains(opts.Only, t.name) && (len(opts.Only) > 0 || !byDefault) {
			continue
		}
		step, err := p.table(ctx, t)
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

// checkMember takes the lock itself.
func (e *Engine) checkMember(ctx context.Context, pkey mad.PKey) error {
	if pkey == 0 {
		return nil
	}
	info, err := e.awaitPort(ctx)
	if err == nil && !slices.ContainsFunc(info.PKeys, func(own mad.PKey) bool { return own != 0 && own.Partition() == pkey.Partition() }) {
		err = fmt.Errorf("partition %v on %s: %w", pkey, e.name, ErrNotMember)
	}
	return err
}

// preloading is one call of PreloadWith. Its methods take the lock themselves.
type preloading struct {
	PreloadOptions
	e           *Engine
	classesWait time.Duration // spent so far
}

func (p *preloading) table(ctx context.Context, t standardTable) (step Preloaded, err error) {
	if p.Admit != nil && t.name != storageTable {
		if step, err = p.admit(ctx, t); err != nil || step.Skipped != "" {
			return step, err
		}
	}
	start := time.Now()
	step, err = p.fetch(ctx, t)
	for try := 1; try < preloadTries && errors.Is(err, fetch.ErrDropped); try++ {
		step, err = p.fetch(ctx, t)
	}
	step.Seconds = time.Since(start).Seconds()
	return step, err
}

// admit asks Admit about a table that would be fetched.
func (p *preloading) admit(ctx context.Context, t standardTable) (Preloaded, error) {
	e := p.e
	var cost TableCost
	step, err := p.ifWanted(ctx, t, func(spec fetch.Spec, done func(int, error)) {
		if e.tables.Shares(spec.ID) {
			done(0, nil)
			return
		}
		e.fabric.Size.Measure(math.MaxUint16, func() {
			cost = TableCost{Time: e.fabric.Budget.TableCost(), Lookups: e.tables.Price()}
			done(0, nil)
		})
	})
	if err == nil && step.Skipped == "" {
		step.Skipped = p.Admit(cost)
	}
	return step, err
}

func (p *preloading) fetch(ctx context.Context, t standardTable) (Preloaded, error) {
	if t.name == storageTable {
		return p.e.preloadStorage(ctx, p.IfNeeded)
	}
	return p.ifWanted(ctx, t, p.e.tables.Fetch)
}

// ifWanted starts an action under the lock and waits for its end, unless the table is to be skipped.
func (p *preloading) ifWanted(ctx context.Context, t standardTable, action func(fetch.Spec, func(records int, err error))) (Preloaded, error) {
	e := p.e
	sample, err := p.sample(ctx, t)
	if err != nil {
		return Preloaded{}, err
	}
	step := Preloaded{Table: t.name}
	err = e.await(ctx, func(done func(error)) {
		e.fabric.Wake(t.attr == mad.AttrNodeRecord)
		e.fabric.WhenAwake(func() {
			spec, useless := sample.spec(e.store, e.fabric.View())
			switch held := e.store.Table(spec.ID); {
			case useless == needsClasses:
				step.Skipped = useless + ": " + e.whyNoClasses()
			case useless != "":
				step.Skipped = useless
			case p.IfNeeded && held != nil && e.outlastsJobStart(held, sample.decision.TTL):
				step.Records, step.Skipped = held.Len(), "it is held, and still good"
			default:
				action(spec, func(records int, err error) {
					step.Records = records
					done(err)
				})
				return
			}
			done(nil)
		})
	})
	if err != nil {
		return Preloaded{}, err
	}
	return step, nil
}

// sample returns the table's query once the fabric is known. If that is of no use without a
// master's classes, it waits for them: on a loaded host, a voucher or a document comes late.
func (p *preloading) sample(ctx context.Context, t standardTable) (sampleQuery, error) {
	e := p.e
	for ; ; p.classesWait += classesPoll {
		if err := e.awaitFabric(ctx, t.attr == mad.AttrNodeRecord); err != nil {
			return sampleQuery{}, err
		}
		var view store.View
		e.loop.Do(func() { view = *e.fabric.View() })
		if view.Port.State != port.Active {
			return sampleQuery{}, sa.ErrNoSA
		}
		sample, wait := e.sampleOf(t, &view, p.PKey), false
		e.loop.Do(func() {
			_, useless := sample.spec(e.store, &view)
			wait = useless == needsClasses && e.classesMayCome()
		})
		if !wait || p.classesWait >= classesPatience {
			return sample, nil
		}
		select {
		case <-ctx.Done():
			return sample, context.Cause(ctx)
		case <-time.After(classesPoll):
		}
	}
}

// outlastsJobStart needs the lock.
func (e *Engine) outlastsJobStart(t *store.Table, rule time.Duration) bool {
	ttl := e.store.TableTTL(t, rule)
	return t.Stamp.At+ttl-e.loop.Now() > min(jobStart, ttl/2)
}

// classesMayCome reports whether there is a master that has not said that it has no classes.
func (e *Engine) classesMayCome() bool {
	client := e.master.client.Load()
	if client == nil {
		return false
	}
	s := client.Status()
	return s.HasClasses || !s.Vouched && !s.WrongKey
}

func (e *Engine) whyNoClasses() string {
	switch m := e.master.status(); {
	case m == nil:
		return "run a master, or add a rule with equivalent"
	case !m.Vouched:
		return "the master gives no voucher: " + m.Problem
	}
	return "the master has given no classes, and 'saproxy fleet status' says why"
}
