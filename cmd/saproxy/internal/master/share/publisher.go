package share

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/watch"
	"github.com/saproxy/saproxy/mad"
)

const (
	lookPeriod = 250 * time.Millisecond
	// renewalAge is when the SA is asked for all answers again, though nothing has changed.
	renewalAge = mad.SharedAge * 5 / 6
	// preparedSources is for how many of the largest sources an edition has rdma_cm's table, audited,
	// before it is published.
	preparedSources = 8

	// After an edition, the next waits for so many times what that cost the SA.
	editionRest = 50
	urgentRest  = 4 // if nothing is shared meanwhile
)

// publisher replaces the edition when the fabric has changed.
type publisher struct {
	*Sharer
	ports portList

	// Of the last attempt at an edition:
	tried    *watch.Reading
	ended    time.Time
	cost     time.Duration
	failures int // in a row
}

func (s *Sharer) publishEditions(ctx context.Context) {
	for p := (publisher{Sharer: s}); sleep(ctx, lookPeriod) && !s.hasEnded(); {
		if r := p.due(); r != nil {
			p.publish(ctx, r)
		}
	}
}

// due withdraws an edition that may not be shared, and returns the reading for a new one, or nil.
func (p *publisher) due() *watch.Reading {
	r, e := p.watcher.Reading(), p.current.Load()
	if why := obstacle(p.ledger, r); why != "" {
		p.withdraw(why)
		return nil
	}
	if e == nil && p.failures == 0 || e != nil && (!p.ledger.Reaches(e.reading.Position) || time.Since(e.made) >= mad.SharedAge) {
		p.withdraw(unread)
		e = nil
	}
	sweeps, sweeping := p.watcher.Sweeping()
	rest := urgentRest * p.cost
	if e != nil && !e.moved.Load() {
		untouched := p.ledger.Position() == e.reading.Position && sweeps == e.reading.Sweeps
		if untouched && time.Since(e.made) < renewalAge {
			return nil
		}
		rest = editionRest * p.cost
	}
	switch {
	case time.Since(p.ended) < max(rest, lookPeriod<<min(p.failures, 8)) || sweeping:
		return nil
	case r == p.tried || r.Overlapped || r.Sweeps != sweeps || !p.ledger.Reaches(r.Position):
		p.watcher.Reread()
		return nil
	}
	return r
}

func (p *publisher) publish(ctx context.Context, r *watch.Reading) {
	p.tried = r
	e := newEdition(newFabric(r), p.ports)
	cost, err := p.inquire(e, func(q *inquiry) error { return q.prepare(ctx) })
	p.ended, p.cost = time.Now(), cost

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.status.Ended:
	case err != nil:
		if p.failures++; p.current.Load() == nil {
			p.status.Off = "the SA's answers could not be had: " + err.Error()
		}
	default:
		p.ports, p.failures, p.status.Off = e.ports, 0, ""
		p.status.Editions++
		if former := p.current.Swap(e); former != nil {
			p.former.Store(former.shelf)
		}
	}
}

// prepare makes and audits the tables that most lookups need: those of rdma_cm in the default
// partition, for the class that has most port numbers.
func (q *inquiry) prepare(ctx context.Context) error {
	// These are the values that nodes ask for while QoS is off.
	shape := mad.TableShape{Attr: mad.AttrPathRecord, Mask: mad.MaskRDMACM, ServiceID: 1, QoSClass: 1, PKey: mad.DefaultPKey, NumbPath: 1, Reversible: true}
	if classes, err := mad.ParseClasses(q.ledger.State().Classes.Body); err == nil && q.edition.reading.QoS {
		shape.ServiceID, shape.QoSClass = classes.Commonest(), classes.QoSClass(0)
	}
	hosts := q.edition.layoutsOf(defaultPartition).sources
	sources := slices.SortedFunc(maps.Keys(hosts), func(a, b end) int { return cmp.Compare(len(hosts[b]), len(hosts[a])) })
	for _, source := range sources[:min(len(sources), preparedSources)] {
		t, err := q.makePaths(ctx, question{shape, source})
		if err != nil {
			return err
		}
		q.edition.add(t)
	}
	for _, t := range q.edition.pathTables() {
		if err := q.audit(ctx, t); err != nil {
			return err
		}
	}
	return nil
}
