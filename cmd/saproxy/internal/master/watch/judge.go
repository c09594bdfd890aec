package watch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
)

const (
	// hearing is how long the poller gets to find the sweep behind a difference.
	hearing = time.Second
	// distrust is how long contrary evidence ends full coverage.
	distrust = time.Hour
)

// verdict is why nodes must drop everything. The zero value means that they need not.
type verdict struct {
	kind  history.Kind
	cause string
}

// doubt is a witness's change that only a sweep can still explain.
type doubt struct {
	what         string
	since, found time.Time // between which it happened
}

// question asks the witnesses, if the budget allows, and returns what they call for.
func (v *surveyor) question(ctx context.Context, sm smview.State) (verdict, error) {
	now := time.Now()
	if now.Before(v.askBudget.urgent()) {
		v.told = v.told && sm.Policy.Equal(v.witnesses.drawnFor)
		return verdict{}, nil
	}
	s := &session{source: v.sa}
	defer v.askBudget.spend(s)
	if v.redraw || !sm.Policy.Equal(v.witnesses.drawnFor) {
		v.witnesses.enlist(v.last.hosts(), v.sa.info.Load().GID.GUID(), sm.Policy)
		v.redraw = false
	}
	asked, err := v.witnesses.ask(ctx, s, now)
	if v.told = err == nil && v.witnesses.tell(); err != nil {
		return verdict{}, err
	}
	var loaded verdict
	for _, earlier := range sm.Policy.Earlier {
		if v.witnesses.refute(earlier) {
			v.view.Retire(earlier, sm.Policy.Current, time.Now())
			loaded = verdict{history.Edit, "the SM loaded " + sm.PolicyPath}
		}
	}
	changed := v.judge(asked, sm, now)
	v.witnesses.dismiss()
	return cmp.Or(loaded, changed), nil
}

// judge compares the witnesses' answers with their last. In a sweep, paths vanish and change for
// a moment, and a port's own change shows in the tables. So any change but that of an SL or a
// lifetime counts only if it outlasts the sweep and a fresh reading.
func (v *surveyor) judge(asked []*witness, sm smview.State, now time.Time) verdict {
	var guilty *witness
	recheck := false
	for _, w := range asked {
		switch {
		case w.latest == w.path, w.path.DLID == 0, v.directory.invalidatedSince(w.confirmed, w.path.SLID, w.path.DLID):
			w.accept(now)
		case w.flipped():
			guilty = w
		case !v.last.whole():
			recheck = true
			v.demand = max(v.demand, atLeisure)
			w.accept(now)
		case w.isSuspect() && v.last.began.Sub(w.suspected) >= hearing && !v.last.Overlapped && v.last.Sweeps == sm.Sweeps && !sm.Sweeping:
			guilty = cmp.Or(guilty, w)
		default:
			w.suspected = cmp.Or(w.suspected, now)
			v.routes.prefer(w.path.SLID, w.path.DLID)
			v.demand, v.pause = urgently, firstPause
		}
	}
	if guilty == nil {
		if recheck {
			v.ledger.Record(history.Changed, "a sampled path changed", ledger.Change{Recheck: true})
		}
		return verdict{}
	}
	if v.last.whole() && !sm.Policy.Pending() && len(v.renamed) == 0 && v.doubt == nil {
		v.doubt = &doubt{guilty.String(), guilty.confirmed, now}
	}
	for _, w := range asked {
		w.accept(now)
	}
	return verdict{history.Changed, "a sampled path changed"}
}

// loaded returns what the edits call for that sweeps may have loaded.
func (v *surveyor) loaded(loads []smview.Load) verdict {
	i := slices.IndexFunc(loads, func(l smview.Load) bool {
		switch l.Role {
		case smview.Partitions:
			return !v.last.noPKeys.None() // or the tables show each port that it moved
		case smview.QoSPolicy:
			return v.qos && (l.Likely || !v.told)
		}
		return true
	})
	if i < 0 {
		return verdict{}
	}
	return verdict{history.Edit, "the SM swept after an edit of " + loads[i].Path}
}

// weighDoubt makes contrary evidence of a change that no sweep, table or edit explains.
func (v *surveyor) weighDoubt(sm smview.State, now time.Time) {
	switch d := v.doubt; {
	case d == nil:
	case !sm.SweptUntil.Before(d.since) || sm.Policy.Pending():
		v.doubt = nil
	case sm.Polled.Sub(d.found) >= hearing:
		v.ledger.Note(history.Difference, d.what)
		v.ledger.Update(func(s *ledger.State) { s.Contrary, s.ContraryUntil = s.Contrary+1, now.Add(distrust) })
		v.doubt, v.contrary = nil, d.what
	default:
		v.pause = firstPause
	}
	v.ledger.SetLimit(topicWitnesses, limitIf(now.Before(v.ledger.State().ContraryUntil), ledger.Limit{
		Why: "a path changed with no sweep, table or edit to explain it: " + v.contrary,
		Fix: "check that the files which the master names are those that the SM reads; this ends an hour after the last such change",
	}))
}
