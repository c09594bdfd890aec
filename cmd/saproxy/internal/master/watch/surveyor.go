package watch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/mad"
)

// surveyor compares the SA's answers with its last. In each survey the judge questions the
// witnesses, the comparer reads the tables if they are due, and the coverage is published.
type surveyor struct {
	parts
	wake      trigger
	published atomic.Pointer[Reading]

	mu        sync.Mutex
	requested demand
	stirred   bool // something has happened, which more may follow

	// The rest belongs to its goroutine.
	pause    time.Duration // until the next survey
	sm       smview.State  // when the witnesses were last questioned
	judge    judge
	comparer comparer
	classes  classes
}

func newSurveyor(p parts, n *notices) *surveyor {
	return &surveyor{parts: p, wake: newTrigger(), judge: judge{parts: p}, comparer: newComparer(p, n), classes: classes{ledger: p.ledger}}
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
		v.comparer.want(v.requested)
		v.requested, v.stirred = witnessesOnly, false
		v.mu.Unlock()

		began := time.Now()
		if err := v.survey(ctx); err == nil {
			failures = 0
			due = time.After(max(firstPause/2, min(time.Until(v.comparer.due()), v.pause-time.Since(began))))
		} else if ctx.Err() == nil {
			v.log.Debug("a survey of the fabric failed", "error", err)
			due = time.After(retryPause(failures))
			if failures = v.countFailure(failures); failures >= maxFailures {
				v.ledger.SetLimit(topicPorts, ledger.Limit{Why: err.Error(), Fix: "look in the SM's log for why it does not answer that"})
			}
		}
	}
}

func (v *surveyor) survey(ctx context.Context) error {
	if err := v.question(ctx); err != nil {
		return err
	}
	if time.Until(v.sm.SweptUntil) > firstPause { // the sweep may still be under way
		v.comparer.want(atLeisure)
	}
	routine := !time.Now().Before(v.comparer.due())
	if routine && v.comparer.compare(ctx) {
		// A witness is forgiven one change after its port was invalidated. Asking it now uses that up.
		v.judge.redraw = true
		if err := v.question(ctx); err != nil {
			return err
		}
	}
	if v.comparer.err != nil {
		return v.comparer.err
	}

	sm := v.view.State()
	v.classes.offer(sm, v.judge.witnesses.drawsSLs)
	s := &session{source: v.sa}
	defer v.judge.budget.spend(s)
	if err := v.classes.check(ctx, s, v.judge.witnesses.panel, routine); err != nil {
		return err
	}
	if open := v.judge.weighDoubt(sm, time.Now()); open {
		v.pause = firstPause
	}
	v.publishCoverage(sm)
	v.publishReading(sm)
	return nil
}

// question has nodes drop everything if the SM, its files or the witnesses call for that.
func (v *surveyor) question(ctx context.Context) error {
	drop, err := v.readQoS(ctx)
	loads := v.view.Loads() // before the state, which must know the edits behind them
	sm := v.view.State()
	swept := sm.Sweeps != v.sm.Sweeps
	if sm.Restarts != v.sm.Restarts { // the poller has had nodes drop everything
		v.judge.forget()
		v.comparer.forget()
		v.classes.forget()
	} else if swept && (sm.Engine.SLPerPair() || v.comparer.engine.mixed != 0) {
		drop = cmp.Or(drop, verdict{history.Sweep, "the SM swept under a routing engine that gives each pair an SL"})
	}
	if swept || sm.Console {
		v.comparer.repeatRenamed(sm)
	}
	v.sm = sm
	v.classes.offer(sm, v.judge.witnesses.drawsSLs)

	// One flush serves all causes. It follows the witnesses' answers, so that no change falls in between.
	var found finding
	if err == nil {
		found, err = v.judge.question(ctx, sm, v.comparer.last)
	}
	if drop = cmp.Or(drop, v.judge.loaded(loads, sm, v.comparer.last), found.verdict); drop.cause != "" {
		v.ledger.Record(drop.kind, drop.cause, ledger.Change{Everything: true})
		v.judge.witnesses.forgetRound()
		found.demand = urgently
	}
	if v.comparer.want(found.demand, found.suspects...); found.demand == urgently {
		v.pause = firstPause
	}
	return err
}

func (v *surveyor) readQoS(ctx context.Context) (drop verdict, err error) {
	infos, err := parsed(ctx, &session{source: v.sa}, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil), mad.ParseClassPortInfo)
	if len(infos) == 0 {
		return drop, cmp.Or(err, fmt.Errorf("the SA has no %v", mad.AttrClassPortInfo))
	}
	on := infos[0].QoS()
	v.view.SetQoS(on)
	v.ledger.Update(func(s *ledger.State) {
		if s.QoSKnown && s.QoS != on {
			drop = verdict{history.Edit, "QoS was switched on or off"}
		}
		s.QoSKnown, s.QoS = true, on
	})
	return drop, nil
}

func (v *surveyor) publishCoverage(sm smview.State) {
	r := v.comparer.last
	// With QoS off, the tables and the witnesses show all that the files decide.
	files := cmp.Or(limitIf(sm.QoS || !sm.NoEngine.None(), sm.NoFiles), limitIf(sm.Policy.Pending() && !v.judge.told && sm.Unfollowed, ledger.Limit{
		Why: "no query shows whether the SM has loaded " + sm.PolicyPath + " as it is now", Fix: sighupFix,
	}))
	for topic, limit := range map[string]ledger.Limit{
		topicFiles: files, topicEngine: v.comparer.engine.limit(sm, v.judge.witnesses.drawsSLs), topicPorts: {},
		topicPartitions: r.noPKeys, topicRoutes: r.noRoutes, topicAliases: r.noAliases,
	} {
		v.ledger.SetLimit(topic, limit)
	}
}

// publishReading comes after the changes that lead to the reading are in the journal.
func (v *surveyor) publishReading(sm smview.State) {
	r := v.comparer.last
	texts, pending := []mad.Digest{sm.Texts[smview.Configuration]}, ""
	if sm.QoS || !r.noPKeys.None() {
		texts = sm.Texts[:]
	}
	digest := mad.DigestOf(fmt.Append(nil, r.sum, sm.QoS, texts))
	if sm.Policy.Pending() {
		pending = sm.PolicyPath
	}
	if v.ledger.State().Reading == (mad.Digest{}) {
		v.ledger.Update(func(s *ledger.State) { s.Reading = digest }) // by which nodes of a former master go on
	}
	// The SM may load a pending edit while no master runs, and the next would see the same files.
	if pending != "" || sm.Edited[smview.Configuration] || sm.Edited[smview.Partitions] && len(texts) > 1 || len(r.Renamed) > 0 {
		digest = mad.DigestOf([]byte(rand.Text()))
	}
	v.ledger.Update(func(s *ledger.State) { s.Ports, s.Reading, s.EditPending = len(r.Ports), digest, pending })
	if !r.whole() {
		r = nil
	}
	v.published.Store(r)
}
