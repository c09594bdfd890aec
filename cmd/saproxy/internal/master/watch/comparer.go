package watch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/mad"
)

// demand is how soon the tables are to be read, besides every surveyPeriod.
type demand int

const (
	witnessesOnly demand = iota
	atLeisure            // once the budget is repaid
	urgently             // on its credit
)

// renameSweeps bounds the sweeps after which a renamed port is invalidated, if none is seen to end.
const renameSweeps = 3

// comparer reads the SA's tables, and invalidates the ports that differ from its last reading.
type comparer struct {
	parts
	notices *notices

	demand  demand
	budget  budget
	tables  tableReader
	routes  routes
	engine  engineCheck
	renamed map[mad.LID]rename
	applied time.Time // when it last invalidated the ports that differed
	newSM   bool      // whose tables have not been read yet

	last *Reading // empty until the first
	err  error    // of the last try
}

// rename is a new description that the QoS policy's groups take in at the SM's next sweep.
type rename struct {
	seen   time.Time
	sweeps int // that had ended by then
}

func newComparer(p parts, n *notices) comparer {
	return comparer{parts: p, notices: n, tables: tableReader{}, last: new(Reading), renamed: map[mad.LID]rename{}}
}

// forget is for a new SM.
func (c *comparer) forget() {
	c.engine, c.newSM = engineCheck{}, true
	clear(c.tables)
	clear(c.renamed)
}

// want asks for a reading, which is to include the routes to these LIDs.
func (c *comparer) want(d demand, lids ...mad.LID) {
	c.demand = max(c.demand, d)
	c.routes.prefer(lids...)
}

func (c *comparer) due() time.Time {
	switch c.demand {
	case urgently:
		return c.budget.urgent()
	case atLeisure:
		return c.budget.rested
	}
	return later(c.budget.rested, c.last.began.Add(surveyPeriod))
}

// compare makes a reading, and reports whether it differs from the last.
func (c *comparer) compare(ctx context.Context) (differs bool) {
	old, position := c.last, c.ledger.Position()
	if c.demand, c.err = witnessesOnly, c.read(ctx); c.err != nil {
		c.demand = urgently
	} else if c.newSM { // it may have been in a sweep that had too few SMPs left to show
		c.demand, c.newSM = atLeisure, false
	}
	return c.ledger.Position() != position || len(old.Ports) == 0 || old.whole() != c.last.whole()
}

func (c *comparer) read(ctx context.Context) error {
	s := &session{source: c.sa}
	defer c.budget.spend(s)
	before := c.view.State()
	old, r := c.last, &Reading{began: time.Now(), Position: c.ledger.Position(), Sweeps: before.Sweeps, SM: before.SM, QoS: before.QoS}
	if err := c.tables.read(ctx, s, r, old.Ports); err != nil {
		return err
	}
	var d difference
	if !old.began.IsZero() {
		d = r.compare(old)
	}
	c.apply(d, r)
	r.Renamed, r.Engine = slices.Sorted(maps.Keys(c.renamed)), string(before.Engine)
	r.Overlapped, c.last = true, r // until it is complete

	var err error
	if r.noRoutes = r.noLinks; r.noLinks.None() {
		r.noRoutes, err = c.tables.try(ctx, s, mad.AttrLFTRecord, func() error { return c.compareRoutes(ctx, s, old, r) })
	}
	if err != nil {
		return err
	}
	// An SA that gives no tables of paths leaves the engine to the witnesses.
	if _, err := c.tables.try(ctx, s, mad.AttrPathRecord, func() error { return c.engine.check(ctx, s, r, c.view.State()) }); err != nil {
		return err
	}
	c.noteRole(ctx, s)

	sm := c.view.State()
	r.Overlapped = before.Sweeping || sm.Sweeping || sm.Sweeps != r.Sweeps || sm.Restarts != before.Restarts || c.routes.behind()
	r.Policy, r.Pending = sm.Policy.Current, sm.Policy.Pending() || sm.Edited[smview.Configuration]
	r.UpstreamEngine = sm.NoEngine.None() && sm.Engine.Upstream() && c.engine.mixed == 0
	r.sum = append(r.digest(), c.routes.digest()...)
	return nil
}

func (c *comparer) compareRoutes(ctx context.Context, s *session, old, r *Reading) error {
	if c.routes.compareTrunks(r) {
		c.directory.invalidateAll(history.Changed, "a link between switches changed its rate, its MTU or its other end")
	}
	moved, err := c.routes.read(ctx, s, r)
	// A port that came, left or got another LID was invalidated for that.
	if moved = slices.DeleteFunc(moved, func(lid mad.LID) bool { return !old.owns(lid) || !r.owns(lid) }); len(moved) > 0 {
		c.directory.invalidateAside("its routes changed", old.began, moved...)
		c.routes.outdated = r.began
	}
	return err
}

// apply invalidates the ports that differ.
func (c *comparer) apply(d difference, r *Reading) {
	// Nodes are told LIDs, and may hold one that a port had only between two readings.
	// After a reboot, a notice has named each of those. Nothing has for a port that stayed up.
	if slices.ContainsFunc(d.renumbered, func(guid mad.GUID) bool { return !c.directory.movedSince(c.last.began, guid) }) {
		c.directory.invalidateAll(history.Changed, "the SM renumbered ports that stayed up")
	}
	for kind, nodes := range map[history.Kind][]mad.NodeRecord{history.Left: d.left, history.Came: d.came} {
		var ports []history.Port
		for _, n := range nodes {
			ports = append(ports, c.directory.describe(n))
			c.routes.prefer(n.LID)
		}
		c.directory.moved(kind, "the table of ports showed it", r.began, ports...)
		if len(ports) > 0 && r.noLinks.None() && c.last.noLinks.None() {
			c.notices.expectReport(c.last.began)
		}
	}
	c.directory.learn(r.Ports)
	for cause, lids := range d.changed {
		c.directory.invalidate(cause, lids...)
		c.routes.prefer(lids...)
	}
	c.directory.invalidateAside("some tables lacked it", c.last.began, d.torn...)
	c.routes.prefer(d.torn...)
	// A host that came may have had another description, such as its adapter's, when the SM read the policy.
	for _, p := range r.Ports {
		if c.directory.movedSince(c.applied, p.PortGUID) && !c.applied.IsZero() {
			d.renamed = append(d.renamed, [2]Port{p, p})
		}
	}
	c.applied = time.Now()
	sm := c.view.State()
	for _, ports := range d.renamed {
		if slices.ContainsFunc(sm.Policy.All(), func(p *qospolicy.Policy) bool { return p.Names(r.QoSPort(ports[0])) || p.Names(r.QoSPort(ports[1])) }) {
			c.renamed[ports[1].LID] = rename{time.Now(), sm.Sweeps}
		}
	}
}

// repeatRenamed is for whenever the SM may have read the policy again.
func (c *comparer) repeatRenamed(sm smview.State) {
	c.directory.repeat("the SM may have moved renamed ports into other groups", slices.Collect(maps.Keys(c.renamed)))
	maps.DeleteFunc(c.renamed, func(_ mad.LID, r rename) bool { return !sm.Read.Before(r.seen) || sm.Sweeps-r.sweeps >= renameSweeps })
}

// noteRole finds out whether this host has a standby SM of the fabric, so that nodes ask another master.
func (c *comparer) noteRole(ctx context.Context, s *session) {
	var all []mad.SMInfoRecord
	view := c.view.State()
	if !s.guarded.Load() && !view.NoFiles.None() {
		all, _ = parsed(ctx, s, wholeTable(mad.AttrSMInfoRecord), mad.ParseSMInfoRecord)
	}
	standby := slices.ContainsFunc(all, func(sm mad.SMInfoRecord) bool {
		here := sm.GUID == s.info.Load().GID.GUID() || slices.Contains(view.Others, sm.GUID) || slices.Contains(view.Others, 0)
		// OpenSM lists another SM in the state in which its last sweep found it, which may be that of its start.
		return here && (sm.State == mad.SMStandby || sm.State == mad.SMDiscovering)
	})
	if standby != c.ledger.State().Standby {
		c.ledger.Update(func(s *ledger.State) { s.Standby = standby })
		c.ledger.Note(history.Master, map[bool]string{true: "its SM is a standby", false: "its SM is no longer a standby"}[standby])
	}
}
