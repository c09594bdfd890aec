package watch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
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

// surveyor compares the SA's answers with its last: the witnesses in each survey, and the tables
// when they are due. All but the first group of its fields belong to its goroutine.
type surveyor struct {
	wake, news trigger
	published  atomic.Pointer[Reading]
	mu         sync.Mutex
	requested  demand
	stirred    bool // something has happened, which more may follow

	sa        *source
	view      *smview.View
	directory *directory
	notices   *notices
	ledger    *ledger.Ledger
	log       *slog.Logger

	demand                demand
	pause                 time.Duration // until the next survey
	askBudget, readBudget budget
	sm                    smview.State // at the last survey
	qos                   bool

	tables  tableReader
	routes  routes
	last    *Reading // empty until the first
	sum     []byte   // its digest, with that of the routes
	readErr error    // of the last try
	renamed map[mad.LID]rename

	witnesses witnesses
	redraw    bool // the ports have changed
	told      bool // they can tell whether the pending policy is loaded
	doubt     *doubt
	contrary  string // the last evidence
	engine    engineCheck
	classes   classes
}

// rename is a new description that the QoS policy's groups take in at the SM's next sweep.
type rename struct {
	seen   time.Time
	sweeps int // that had ended by then
}

func newSurveyor(cfg Config, sa *source, view *smview.View, d *directory, n *notices) *surveyor {
	return &surveyor{
		wake: newTrigger(), news: newTrigger(), sa: sa, view: view, directory: d, notices: n, ledger: cfg.Ledger, log: cfg.Log,
		tables: tableReader{}, last: new(Reading), renamed: map[mad.LID]rename{}, classes: classes{ledger: cfg.Ledger},
	}
}

// request asks for a survey. It is safe for concurrent use.
func (v *surveyor) request(d demand) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.requested, v.stirred = max(v.requested, d), true
	v.wake.pull()
}

// run surveys on request, and then at growing pauses, as a sweep may go on after it seemed to end.
func (v *surveyor) run(ctx context.Context) {
	var due <-chan time.Time
	for failures := 0; v.wake.await(ctx, due); {
		v.mu.Lock()
		if v.pause = min(2*v.pause, surveyPeriod); v.stirred {
			v.pause = firstPause
		}
		v.demand, v.requested, v.stirred = max(v.demand, v.requested), witnessesOnly, false
		v.mu.Unlock()

		began := time.Now()
		if err := v.survey(ctx); err == nil {
			failures = 0
			next := later(v.tablesDue(), time.Now().Add(firstPause/2))
			due = time.After(min(time.Until(next), max(v.pause-time.Since(began), firstPause/2)))
		} else if ctx.Err() == nil {
			v.log.Debug("a survey of the fabric failed", "error", err)
			due = time.After(min(firstPause<<min(failures, 6), surveyPeriod))
			if failures++; failures >= maxFailures {
				v.ledger.SetLimit(topicPorts, ledger.Limit{Why: err.Error(), Fix: "look in the SM's log for why it does not answer that"})
			}
		}
	}
}

func (v *surveyor) tablesDue() time.Time {
	switch v.demand {
	case urgently:
		return v.readBudget.urgent()
	case atLeisure:
		return v.readBudget.rested
	}
	return later(v.readBudget.rested, v.last.began.Add(surveyPeriod))
}

func (v *surveyor) survey(ctx context.Context) error {
	drop, qosErr := v.readQoS(ctx)
	loads := v.view.Loads() // before the state, which must know the edits behind them
	sm := v.state()
	if sm.Restarts != v.sm.Restarts { // the poller has had nodes drop everything
		v.witnesses, v.redraw, v.engine, v.doubt = witnesses{}, true, engineCheck{}, nil
		v.classes.forget()
		clear(v.tables)
		clear(v.renamed)
	} else if sm.Sweeps != v.sm.Sweeps && (sm.Engine.SLPerPair() || v.engine.mixed != 0) {
		drop = cmp.Or(drop, verdict{history.Sweep, "the SM swept under a routing engine that gives each pair an SL"})
	}
	v.repeatRenamed(sm)
	v.sm = sm
	v.classes.offer(sm, v.qos, v.witnesses.drawsSLs)

	// One flush serves all causes. It follows the witnesses' answers, so that no change falls in between.
	var changed verdict
	err := qosErr
	if err == nil {
		changed, err = v.question(ctx, sm)
	}
	if drop = cmp.Or(drop, v.loaded(loads), changed); drop.cause != "" {
		v.ledger.Record(drop.kind, drop.cause, ledger.Change{Everything: true})
		v.witnesses.forgetRound()
		v.demand, v.pause = urgently, firstPause
	}
	if err != nil {
		return err
	}
	if time.Now().Before(sm.SweptUntil.Add(-firstPause)) { // the sweep may still be under way
		v.demand = max(v.demand, atLeisure)
	}
	routine := !time.Now().Before(v.tablesDue())
	if routine {
		v.readErr = v.compare(ctx)
	}
	if v.readErr != nil {
		v.demand = urgently
		return v.readErr
	}
	if v.redraw && len(v.witnesses.panel) == 0 { // there were no ports to draw from
		if _, err := v.question(ctx, v.state()); err != nil {
			return err
		}
	}
	sm = v.state()
	v.classes.offer(sm, v.qos, v.witnesses.drawsSLs)
	s := &session{source: v.sa}
	defer v.askBudget.spend(s)
	if err := v.classes.check(ctx, s, v.witnesses.panel, routine); err != nil {
		return err
	}
	v.weighDoubt(sm, time.Now())
	v.publish(sm)
	return nil
}

// state returns the view of the SM, without a policy that it does not use.
func (v *surveyor) state() smview.State {
	sm := v.view.State()
	if !v.qos {
		sm.Policy = smview.Versions{}
	}
	return sm
}

func (v *surveyor) readQoS(ctx context.Context) (drop verdict, err error) {
	infos, err := parsed(ctx, &session{source: v.sa}, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil), mad.ParseClassPortInfo)
	if len(infos) == 0 {
		return drop, cmp.Or(err, fmt.Errorf("the SA has no %v", mad.AttrClassPortInfo))
	}
	if v.ledger.State().QoSKnown && infos[0].QoS() != v.qos {
		drop = verdict{history.Edit, "QoS was switched on or off"}
	}
	v.qos = infos[0].QoS()
	v.ledger.Update(func(s *ledger.State) { s.QoSKnown, s.QoS = true, v.qos })
	return drop, nil
}

// repeatRenamed invalidates the renamed ports whenever the SM may have read the policy again.
func (v *surveyor) repeatRenamed(sm smview.State) {
	if sm.Sweeps == v.sm.Sweeps && !sm.Console {
		return
	}
	v.directory.repeat("the SM may have moved renamed ports into other groups", slices.Collect(maps.Keys(v.renamed)))
	maps.DeleteFunc(v.renamed, func(_ mad.LID, r rename) bool { return !sm.Read.Before(r.seen) || sm.Sweeps-r.sweeps >= renameSweeps })
}

// compare reads the tables, and invalidates the ports that differ.
func (v *surveyor) compare(ctx context.Context) error {
	s := &session{source: v.sa}
	defer v.readBudget.spend(s)
	before := v.view.State()
	old, r := v.last, &Reading{began: time.Now(), Position: v.ledger.Position(), Sweeps: before.Sweeps, SM: before.SM, QoS: v.qos}
	if err := v.tables.read(ctx, s, r, old.Ports); err != nil {
		return err
	}
	var d difference
	if !old.began.IsZero() {
		d = r.compare(old)
	}
	v.apply(d, r)
	r.Overlapped, v.last, v.redraw = true, r, v.redraw || !d.none() || len(old.Ports) == 0 || old.whole() != r.whole()

	var err error
	if r.noRoutes = r.noLinks; r.noLinks.None() {
		r.noRoutes, err = v.tables.try(ctx, s, mad.AttrLFTRecord, func() error { return v.compareRoutes(ctx, s, old, r) })
	}
	if err != nil {
		return err
	}
	// An SA that gives no tables of paths leaves the engine to the witnesses.
	if _, err := v.tables.try(ctx, s, mad.AttrPathRecord, func() error { return v.engine.check(ctx, s, r, v.view.State()) }); err != nil {
		return err
	}
	v.noteRole(ctx, s)

	sm := v.state()
	r.Overlapped = before.Sweeping || sm.Sweeping || sm.Sweeps != r.Sweeps || sm.Restarts != before.Restarts || v.routes.behind()
	r.Policy, r.Pending = sm.Policy.Current, sm.Policy.Pending() || sm.Edited[smview.Configuration]
	r.Renamed, r.Engine = slices.Sorted(maps.Keys(v.renamed)), string(sm.Engine)
	r.UpstreamEngine = sm.NoEngine.None() && sm.Engine.Upstream() && v.engine.mixed == 0
	v.sum, v.demand = append(r.digest(), v.routes.digest()...), witnessesOnly
	if !d.none() {
		v.pause = firstPause // for the new witnesses
	}
	return nil
}

func (v *surveyor) compareRoutes(ctx context.Context, s *session, old, r *Reading) error {
	if v.routes.compareTrunks(r) {
		v.directory.invalidateAll(history.Changed, "a link between switches changed its rate, its MTU or its other end")
	}
	moved, err := v.routes.read(ctx, s, r)
	// A port that came or got another LID was invalidated for that.
	if moved = slices.DeleteFunc(moved, func(lid mad.LID) bool { return !old.owns(lid) }); len(moved) > 0 {
		v.directory.invalidate("its routes changed", moved...)
		v.routes.outdated = r.began
	}
	return err
}

// apply invalidates the ports that differ.
func (v *surveyor) apply(d difference, r *Reading) {
	for kind, nodes := range map[history.Kind][]mad.NodeRecord{history.Left: d.left, history.Came: d.came} {
		var ports []history.Port
		for _, n := range nodes {
			ports = append(ports, v.directory.describe(n))
			v.routes.prefer(n.LID)
		}
		if v.directory.moved(kind, "the table of ports showed it", r.began, ports...); len(ports) > 0 && r.noLinks.None() && v.last.noLinks.None() {
			v.notices.expectReport(v.last.began)
		}
	}
	v.directory.learn(r.Ports)
	for cause, lids := range d.changed {
		v.directory.invalidate(cause, lids...)
		v.routes.prefer(lids...)
	}
	sm := v.state()
	for _, ports := range d.renamed {
		if slices.ContainsFunc(sm.Policy.All(), func(p *qospolicy.Policy) bool { return p.Names(r.QoSPort(ports[0])) || p.Names(r.QoSPort(ports[1])) }) {
			v.renamed[ports[1].LID] = rename{time.Now(), sm.Sweeps}
		}
	}
}

// noteRole finds out whether this host has a standby SM of the fabric, so that nodes ask another master.
func (v *surveyor) noteRole(ctx context.Context, s *session) {
	var all []mad.SMInfoRecord
	if !s.guarded.Load() {
		all, _ = parsed(ctx, s, wholeTable(mad.AttrSMInfoRecord), mad.ParseSMInfoRecord)
	}
	view := v.view.State()
	standby := view.Engine == "" && slices.ContainsFunc(all, func(sm mad.SMInfoRecord) bool {
		here := sm.GUID == s.info.Load().GID.GUID() || slices.Contains(view.Others, sm.GUID) || slices.Contains(view.Others, 0)
		return here && sm.State == mad.SMStandby && !view.NoFiles.None()
	})
	if standby != v.ledger.State().Standby {
		v.ledger.Update(func(s *ledger.State) { s.Standby = standby })
		v.ledger.Note(history.Master, map[bool]string{true: "its SM is a standby", false: "its SM is no longer a standby"}[standby])
	}
}

// publish brings the coverage and the digest up to date, after the changes that lead to them.
func (v *surveyor) publish(sm smview.State) {
	r := v.last
	blind := sm.Policy.Pending() && !v.told && sm.Unfollowed
	// With QoS off, the tables and the witnesses show all that the files decide.
	files := cmp.Or(limitIf(v.qos || !sm.NoEngine.None(), sm.NoFiles), limitIf(blind, ledger.Limit{
		Why: "no query shows whether the SM has loaded " + sm.PolicyPath + " as it is now", Fix: sighupFix,
	}))
	for topic, limit := range map[string]ledger.Limit{
		topicFiles: files, topicEngine: v.engine.limit(sm, v.witnesses.drawsSLs), topicPorts: {},
		topicPartitions: r.noPKeys, topicRoutes: r.noRoutes, topicAliases: r.noAliases,
	} {
		v.ledger.SetLimit(topic, limit)
	}

	texts, pending := []mad.Digest{sm.Texts[smview.Configuration]}, ""
	if v.qos || !r.noPKeys.None() {
		texts = sm.Texts[:]
	}
	digest := mad.DigestOf(fmt.Append(nil, v.sum, v.qos, texts))
	if sm.Policy.Pending() {
		pending = sm.PolicyPath
	}
	if v.ledger.State().Reading == (mad.Digest{}) {
		v.ledger.Update(func(s *ledger.State) { s.Reading = digest }) // by which nodes of a former master go on
	}
	// The SM may load a pending edit while no master runs, and the next would see the same files.
	if pending != "" || sm.Edited[smview.Configuration] || sm.Edited[smview.Partitions] && len(texts) > 1 || len(v.renamed) > 0 {
		digest = mad.DigestOf([]byte(rand.Text()))
	}
	v.ledger.Update(func(s *ledger.State) { s.Ports, s.Reading, s.EditPending = len(r.Ports), digest, pending })

	if !r.whole() {
		r = nil
	}
	if v.published.Swap(r) != r {
		v.news.pull()
	}
}
