package watch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/mad"
)

const (
	plainWitnesses = 32
	maxWitnesses   = 4096 // for rules and partitions
	// roundPeriod is how often each port's turn comes. With a surveyPeriod, it is under the default cache.ttl.
	roundPeriod = 8 * time.Minute
	leastTurns  = 32 // in a survey
	// repeats is how often a query is asked again to see if its SL is drawn at random, as under DFSSSP.
	repeats = 12
)

// witness is a query that is asked again, and what the SA has answered.
type witness struct {
	qospolicy.Query
	tells *qospolicy.Policy // the earlier policy that gives it another SL than the current, if any

	path      mad.PathRecord // zero if there was none
	confirmed time.Time      // when the SA was last asked and gave that
	latest    mad.PathRecord
	suspected time.Time // since when it gives another
}

func (w *witness) accept(now time.Time) {
	w.path, w.confirmed, w.suspected = w.latest, now, time.Time{}
}

// flipped reports a change that only the SM's files or its routing engine bring about.
func (w *witness) flipped() bool {
	a, b := w.path, w.latest
	return a.DLID == b.DLID && a.SLID == b.SLID && a.PKey == b.PKey && (a.SL != b.SL || a.Life != b.Life)
}

func (w *witness) String() string {
	show := func(p mad.PathRecord) string {
		if p.DLID == 0 {
			return "no path"
		}
		return fmt.Sprintf("SL %d, %v, MTU %v, lifetime %d", p.SL, p.Rate, p.MTU, p.Life)
	}
	return fmt.Sprintf("from %v to %v the SA gave %s, and then %s", w.From.GUID, w.To.GUID, show(w.path), show(w.latest))
}

func (s *session) answer(ctx context.Context, q qospolicy.Query) (mad.PathRecord, error) {
	prefix := s.info.Load().GID.Prefix()
	return s.path(ctx, q.Mask|mad.PathSGID|mad.PathDGID, mad.PathRecord{
		SGID: mad.NewGID(prefix, q.From.GUID), DGID: mad.NewGID(prefix, q.To.GUID), ServiceID: q.ServiceID, QoSClass: q.QoSClass, PKey: q.PKey,
	})
}

// witnesses show what no table does: the SLs and limits that the SM's files or its engine give.
type witnesses struct {
	// The panel is asked in every survey. It has witnesses for each partition and each rule.
	panel []*witness
	// In the round, each port is the source of one witness and the destination of another. They take turns.
	round  []*witness
	turned time.Time
	// departing are those of a former panel, or of the round, that are still to be asked.
	departing []*witness

	drawnFor smview.Versions
	drawsSLs bool // the SA gave one query different SLs, when an SL last changed
}

// enlist draws a new panel, and fills the gaps in the round. The old panel is asked once more,
// after the new one, so that no change falls between the two.
func (v *witnesses) enlist(hosts []qospolicy.Port, own mad.GUID, versions smview.Versions) {
	sampler := qospolicy.NewSampler(hosts, versions.All())
	v.departing = append(v.departing, slices.DeleteFunc(v.panel, func(w *witness) bool { return w.path.DLID == 0 })...)
	v.panel, v.drawnFor = nil, versions
	add := func(queries []qospolicy.Query, tells *qospolicy.Policy) {
		for _, q := range sample(queries, maxWitnesses) {
			v.panel = append(v.panel, &witness{Query: q, tells: tells})
		}
	}
	add(sampler.Any(plainWitnesses), nil)
	add(append(sampler.ForPartitions(), sampler.ForRules()...), nil)
	for _, earlier := range versions.Earlier {
		add(sampler.Telling(earlier, versions.Current), earlier)
	}

	present, isSource, isDestination := map[mad.GUID]qospolicy.Port{}, map[mad.GUID]bool{}, map[mad.GUID]bool{}
	for _, p := range hosts {
		present[p.GUID] = p
	}
	v.round = slices.DeleteFunc(v.round, func(w *witness) bool {
		w.From, w.To = present[w.From.GUID], present[w.To.GUID]
		if w.From.GUID == 0 || w.To.GUID == 0 || !sampler.HasPath(w.Query) {
			return true
		}
		isSource[w.From.GUID], isDestination[w.To.GUID] = true, true
		return false
	})
	destinations := sample(slices.DeleteFunc(slices.Clone(hosts), func(p qospolicy.Port) bool { return isDestination[p.GUID] }), len(hosts))
	pair := func(from, to qospolicy.Port) bool {
		q := qospolicy.Query{From: from, To: to}
		if from.GUID == 0 || to.GUID == 0 || from.GUID == to.GUID || !sampler.HasPath(q) {
			return false
		}
		v.round, isDestination[to.GUID] = append(v.round, &witness{Query: q}), true
		return true
	}
	// The master's own port stands in for a partner, as it is a full member of the default partition.
	for i, from := range slices.DeleteFunc(slices.Clone(hosts), func(p qospolicy.Port) bool { return isSource[p.GUID] }) {
		if i >= len(destinations) || !pair(from, destinations[i]) {
			pair(from, present[own])
		}
	}
	for _, to := range destinations {
		if !isDestination[to.GUID] {
			pair(present[own], to)
		}
	}
}

// ask asks the panel, the departing, and those of the round whose turn it is, and returns them all.
func (v *witnesses) ask(ctx context.Context, s *session, now time.Time) ([]*witness, error) {
	turns := min(len(v.round), leastTurns+int(float64(len(v.round))*min(now.Sub(v.turned), surveyPeriod).Seconds()/roundPeriod.Seconds()))
	others := slices.Concat(v.departing, slices.DeleteFunc(slices.Clone(v.round[:turns]), (*witness).isSuspect))
	for _, group := range [][]*witness{v.panel, others} {
		if _, err := askEach(ctx, group, func(ctx context.Context, w *witness) (_ struct{}, err error) {
			w.latest, err = s.answer(ctx, w.Query)
			return
		}); err != nil {
			return nil, err
		}
	}
	asked := slices.Concat(v.panel, others)
	if err := v.discountDrawnSLs(ctx, s, asked); err != nil {
		return nil, err
	}
	v.round, v.turned, v.departing = slices.Concat(v.round[turns:], v.round[:turns]), now, others
	return asked, nil
}

func (w *witness) isSuspect() bool { return !w.suspected.IsZero() }

// dismiss ends a survey. A suspect is asked until it is judged.
func (v *witnesses) dismiss() {
	v.departing = slices.DeleteFunc(v.departing, func(w *witness) bool { return !w.isSuspect() })
}

// forgetRound is for when nodes have dropped everything, which makes the round's old answers moot.
func (v *witnesses) forgetRound() {
	for _, w := range v.round {
		w.path = mad.PathRecord{}
	}
}

// discountDrawnSLs takes back the changes of SLs if the SA draws one for each query. A real change
// may fall into one batch of repeats, but not into two.
func (v *witnesses) discountDrawnSLs(ctx context.Context, s *session, asked []*witness) error {
	i := slices.IndexFunc(asked, func(w *witness) bool { return w.flipped() && w.path.SL != w.latest.SL })
	if v.drawsSLs = i >= 0; i < 0 {
		return nil
	}
	for range 2 {
		paths, err := askEach(ctx, slices.Repeat([]qospolicy.Query{asked[i].Query}, repeats), s.answer)
		if v.drawsSLs = slices.ContainsFunc(paths, func(p mad.PathRecord) bool { return p.SL != paths[0].SL }); err != nil || !v.drawsSLs {
			return err
		}
	}
	for _, w := range asked {
		w.path.SL = w.latest.SL
	}
	return nil
}

// tell reports whether the panel would show a load of the current policy, whatever the SM has now.
func (v *witnesses) tell() bool {
	return !slices.Contains(v.drawnFor.Leaving, qospolicy.Unseen) && !slices.ContainsFunc(v.drawnFor.Earlier, func(p *qospolicy.Policy) bool {
		return !slices.ContainsFunc(v.panel, func(w *witness) bool { return w.tells == p && w.latest.DLID != 0 })
	})
}

// refute reports whether the SA answers as the current policy says, where an earlier one says otherwise.
func (v *witnesses) refute(earlier *qospolicy.Policy) (refuted bool) {
	for _, w := range v.panel {
		if w.tells == earlier && w.latest.DLID != 0 {
			if sl, _ := v.drawnFor.Current.SL(w.Query); sl != w.latest.SL {
				return false
			}
			refuted = true
		}
	}
	return refuted
}

// sample returns at most n of the values, which it shuffles.
func sample[T any](values []T, n int) []T {
	rand.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	return values[:min(n, len(values))]
}
