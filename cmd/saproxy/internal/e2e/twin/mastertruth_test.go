package twin

import (
	"slices"
	"time"

	"github.com/saproxy/saproxy/proxy/port/sim"
)

// What docs/coherence.md promises under a master.
const (
	noticeBound = 1500 * time.Millisecond
	sweepBound  = 5 * time.Second
	surveyBound = 55 * time.Second
	// briefGap is the longest that a busy node takes to subscribe once its master has gone.
	briefGap = 2 * time.Second
	// recovery is how long a master may take to see all again, and its node to hear of that.
	recovery = 90 * time.Second
)

// boundUnderMaster returns for how long after its end an answer may be served, by the third twin's own bounds.
func (t *truth) boundUnderMaster(q query, a answer) (bound time.Duration, why string) {
	causes := t.changesAt(a.until)
	for _, e := range causes {
		bound = max(bound, e.bound)
	}
	switch sa := t.world.history.sa; {
	case len(causes) == 0, sa.Redirect, !t.undisturbed(a.until-recovery, q.at):
	case sa == (sim.Faults{}) && t.mastersCalm(a.until-recovery, a.until+bound) && t.sawBegin(a):
		return bound, "the master's bound"
	case bound > noticeBound || !t.sawBegin(a):
	// A node alone hears at once of a port that comes or goes. So does this one, unless that
	// falls between its last voucher and its subscription, or the master has yet to catch up.
	case t.near(mastersUpset, a.until, briefGap):
		return settings.Notices.Heartbeat + noticeBound, "a port's change just as the master went"
	default:
		return sweepBound, "a port's change while the master was upset"
	}
	return forever, ""
}

// changesAt returns the changes that may have taken effect at a time.
func (t *truth) changesAt(at time.Duration) (changes []event) {
	for _, e := range t.events {
		if e.kind == changed && e.at <= at && at <= e.at+t.world.history.fabric.Sweep+time.Nanosecond {
			changes = append(changes, e)
		}
	}
	return changes
}

// sawBegin reports whether an answer lasted long enough for a master to see it. It cannot see
// a change that is undone before it has looked.
func (t *truth) sawBegin(a answer) bool {
	return !slices.ContainsFunc(t.changesAt(a.from), func(e event) bool { return e.bound > noticeBound && a.until-a.from < e.bound })
}

// undisturbed reports whether the SA had no trouble of any kind throughout.
func (t *truth) undisturbed(from, to time.Duration) bool {
	return !t.during(from, to, func(e event) bool { return e.any })
}

func (t *truth) mastersCalm(from, to time.Duration) bool {
	calm := from >= 0
	for _, e := range t.events {
		switch {
		case e.kind == mastersUpset && e.at <= to:
			calm = false
		case e.kind == mastersRecovered && e.at <= from:
			calm = true
		}
	}
	return calm
}

func (t *truth) near(kind eventKind, at, within time.Duration) bool {
	return slices.ContainsFunc(t.events, func(e event) bool { return e.kind == kind && (e.at-at).Abs() <= within })
}
