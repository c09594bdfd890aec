package fabric

import (
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/subs"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	maxSkippedAudits = 64 // heartbeats between audits that keep failing
	maxPutOffAudits  = 2  // in a row, which the SA may be too busy for
)

// auditor looks for the engine's subscriptions at the SA, since they die with the SM. Where
// the SA will not show them, the auditor is blind: it renews them at each heartbeat instead,
// and the short TTL applies, as a restart would go unnoticed.
type auditor struct {
	sa     loop.SA
	subs   *subs.Manager
	key    uint64 // the SA_Key
	local  *port.Info
	health *health // only to read
	// heard is told of each answer, lost that a subscription is gone, and judged of each
	// finding on whether the SA hides them.
	heard  func(sent loop.Time, err error)
	lost   func()
	judged func(wasBlind bool)

	query loop.Call
	blind string // why the auditor is blind, or empty

	justMade      bool // the subscriptions were missing and have been made again, so they must be listed
	putOff        int  // audits in a row
	skip, skipped int  // heartbeats to leave out between audits, and left out so far
}

// beat audits or renews the subscriptions.
func (a *auditor) beat() {
	if a.isBlind() && a.skipped < a.skip {
		a.skipped++
		a.renew(a.blind)
		return
	}
	a.audit()
}

func (a *auditor) audit() {
	sent := a.sa.Loop.Now()
	req, judge := a.subs.Audit(a.local.GID)
	if req == nil || a.query.Pending() {
		return
	}
	req.SetSMKey(a.key) // the only query that ever bears it
	justMade := a.justMade
	a.justMade, a.skipped = false, 0
	a.sa.Ask(&a.query, req, sa.Options{Lane: loop.LaneControl}, func(r sa.Reply, err error) {
		if err != nil { // no sign of an outage: an SA ignores what it dislikes
			a.failed("does not answer queries for them", sent)
			return
		}
		a.heard(sent, nil)
		status := r.Message.Status()
		switch finding := judge(r); {
		case finding == subs.Intact:
			a.putOff, a.skip = 0, 0
			a.setBlind("")
		case finding == subs.Missing && (justMade || a.isBlind()):
			a.failed("accepts them but lists none", sent)
		case finding == subs.Missing:
			a.lost()
			a.justMade = true
		case TooBusy(status) && a.putOff < maxPutOffAudits:
			a.putOff++
		default:
			a.failed("refuses queries for them with status "+status.String(), sent)
		}
	})
}

// reset has the next heartbeat audit, however many audits have failed.
func (a *auditor) reset() { a.skip = 0 }

// resubscribed audits at once if that can tell a restart from an SA that lists nothing.
func (a *auditor) resubscribed() {
	if a.justMade {
		a.audit()
	}
}

// failed handles an audit, sent at the given time, that showed nothing.
func (a *auditor) failed(why string, sent loop.Time) {
	if a.health.silent {
		return
	}
	a.skip = min(2*a.skip+1, maxSkippedAudits)
	if a.health.pathGiven >= sent {
		a.setBlind(why)
	}
	a.renew(why)
}

// renew makes the subscriptions again. The auditor goes blind only if the SA is at work:
// one that is down or too busy for anything has not changed what is held.
func (a *auditor) renew(why string) {
	sent := a.sa.Loop.Now()
	for _, req := range a.subs.Renewals() {
		a.sa.Ask(new(loop.Call), req, sa.Options{Lane: loop.LaneControl, Retries: -1}, func(r sa.Reply, err error) {
			if err != nil {
				return
			}
			a.heard(sent, nil)
			if !TooBusy(r.Message.Status()) {
				a.setBlind(why)
			}
		})
	}
}

func (a *auditor) isBlind() bool { return a.blind != "" }

func (a *auditor) setBlind(why string) {
	was := a.isBlind()
	a.blind = why
	a.judged(was)
}

func (a *auditor) degraded() string {
	fix := "set key under [sa] to the SA_Key"
	if a.key != 0 {
		fix = "check key under [sa]"
	}
	return "the subscriptions cannot be confirmed, as the SA " + a.blind + ", so they are renewed at each heartbeat and the short TTL applies: " + fix
}
