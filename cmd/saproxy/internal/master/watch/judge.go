package watch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/mad"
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

// finding is what the witnesses call for.
type finding struct {
	verdict
	demand   demand
	suspects []mad.LID // whose routes the next reading is to include
}

// judge questions the witnesses, and decides what their changes and the edits of the SM's files mean.
type judge struct {
	parts
	witnesses witnesses
	budget    budget
	redraw    bool // the ports have changed
	told      bool // the witnesses can tell whether the pending policy is loaded
	doubt     *doubt

	contrary      string // the last evidence
	distrustUntil time.Time
}

// forget is for a new SM.
func (j *judge) forget() { j.witnesses, j.redraw, j.doubt = witnesses{}, true, nil }

// question asks the witnesses, if the budget allows. The Reading is the last.
func (j *judge) question(ctx context.Context, sm smview.State, r *Reading) (finding, error) {
	now := time.Now()
	if now.Before(j.budget.urgent()) {
		j.told = j.told && sm.Policy.Equal(j.witnesses.drawnFor)
		return finding{}, nil
	}
	s := &session{source: j.sa}
	defer j.budget.spend(s)
	if j.redraw || !sm.Policy.Equal(j.witnesses.drawnFor) {
		j.witnesses.enlist(r.hosts(), j.sa.info.Load().GID.GUID(), sm.Policy)
		j.redraw = false
	}
	asked, err := j.witnesses.ask(ctx, s, now)
	if j.told = err == nil && j.witnesses.tell(); err != nil {
		return finding{}, err
	}
	found := j.weigh(asked, sm, r, now)
	j.witnesses.dismiss()
	for _, earlier := range sm.Policy.Earlier {
		if j.witnesses.refute(earlier) {
			j.view.Retire(earlier, sm.Policy.Current, time.Now())
			found.verdict = verdict{history.Edit, "the SM loaded " + sm.PolicyPath}
		}
	}
	return found, nil
}

// weigh compares the witnesses' answers with their last. In a sweep, paths vanish and change for
// a moment, and a port's own change shows in the tables. So any change but that of an SL or a
// lifetime counts only if it outlasts the sweep and a fresh reading.
func (j *judge) weigh(asked []*witness, sm smview.State, r *Reading, now time.Time) (found finding) {
	const cause = "a sampled path changed"
	var guilty *witness
	recheck := false
	for _, w := range asked {
		switch {
		case w.latest == w.path, w.path.DLID == 0, j.directory.invalidatedSince(w.confirmed, w.path.SLID, w.path.DLID):
			w.accept(now)
		case w.flipped():
			guilty = w
		case !r.whole():
			recheck, found.demand = true, atLeisure
			w.accept(now)
		case w.isSuspect() && r.began.Sub(w.suspected) >= hearing && !r.Overlapped && r.Sweeps == sm.Sweeps && !sm.Sweeping:
			guilty = cmp.Or(guilty, w)
		default:
			w.suspected = cmp.Or(w.suspected, now)
			found.demand, found.suspects = urgently, append(found.suspects, w.path.SLID, w.path.DLID)
		}
	}
	if guilty == nil {
		if recheck {
			j.ledger.Record(history.Changed, cause, ledger.Change{Recheck: true})
		}
		return found
	}
	if r.whole() && !sm.Policy.Pending() && len(r.Renamed) == 0 && j.doubt == nil {
		j.doubt = &doubt{guilty.String(), guilty.confirmed, now}
	}
	for _, w := range asked {
		w.accept(now)
	}
	return finding{verdict: verdict{history.Changed, cause}}
}

// loaded returns what the edits call for that sweeps may have loaded.
func (j *judge) loaded(loads []smview.Load, sm smview.State, r *Reading) verdict {
	i := slices.IndexFunc(loads, func(l smview.Load) bool {
		switch l.Role {
		case smview.Partitions:
			return !r.noPKeys.None() // or the tables show each port that it moved
		case smview.QoSPolicy:
			return sm.QoS && (l.Likely || !j.told)
		}
		return true
	})
	if i < 0 {
		return verdict{}
	}
	return verdict{history.Edit, "the SM swept after an edit of " + loads[i].Path}
}

// weighDoubt makes contrary evidence of a change that no sweep, table or edit explains. It reports
// whether that is still open.
func (j *judge) weighDoubt(sm smview.State, now time.Time) (open bool) {
	switch d := j.doubt; {
	case d == nil:
	case !sm.SweptUntil.Before(d.since) || sm.Policy.Pending():
		j.doubt = nil
	case sm.Polled.Sub(d.found) >= hearing:
		j.ledger.Note(history.Difference, d.what)
		j.ledger.Update(func(s *ledger.State) { s.Contrary++ })
		j.doubt, j.contrary, j.distrustUntil = nil, d.what, now.Add(distrust)
	}
	j.ledger.SetLimit(topicWitnesses, limitIf(now.Before(j.distrustUntil), ledger.Limit{
		Why: "a path changed with no sweep, table or edit to explain it: " + j.contrary,
		Fix: "check that the files which the master names are those that the SM reads; this ends an hour after the last such change",
	}))
	return j.doubt != nil
}
