package fabric

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/subs"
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
	m     *Monitor
	query loop.Call
	blind string // why, or empty

	justMade      bool // the subscriptions were missing and have been made again, so they must be listed
	putOff        int
	pathGiven     loop.Time // when the SA last gave a held path again
	skip, skipped int       // heartbeats
}

// beat audits or renews the subscriptions.
func (a *auditor) beat() {
	if a.blind != "" && a.skipped < a.skip {
		a.skipped++
		a.renew(a.blind)
		return
	}
	a.audit()
}

func (a *auditor) audit() {
	m, sent := a.m, a.m.loop.Now()
	req, judge := m.subs.Audit(m.view.Port.GID)
	if req == nil || a.query.Pending() {
		return
	}
	req.SetSMKey(m.cfg.Key) // the only query that ever bears it
	justMade := a.justMade
	a.justMade, a.skipped = false, 0
	m.sa.Ask(&a.query, req, sa.Options{Lane: loop.LaneControl}, func(r sa.Reply, err error) {
		if err != nil { // no sign of an outage: an SA ignores what it dislikes
			a.failed("does not answer queries for them", sent)
			return
		}
		m.Heard(sent, nil)
		status := r.Message.Status()
		switch finding := judge(r); {
		case finding == subs.Intact:
			a.putOff, a.skip = 0, 0
			a.setBlind("")
		case finding == subs.Missing && (justMade || a.blind != ""):
			a.failed("accepts them but lists none", sent)
		case finding == subs.Missing:
			m.log.Info("the SM restarted or changed, and has lost the subscriptions")
			m.startOver(store.CauseSMRestart)
			a.justMade = true
		case isPassing(status) && a.putOff < maxPutOffAudits:
			a.putOff++
		default:
			a.failed("refuses queries for them with status "+status.String(), sent)
		}
	})
}

// resubscribed audits at once if that can tell a restart from an SA that lists nothing.
func (a *auditor) resubscribed() {
	if a.justMade {
		a.audit()
	}
}

// isPassing reports whether a status only says that the SA is too busy.
func isPassing(status mad.Status) bool {
	return status&mad.StatusBusy != 0 || status == mad.StatusNoResources
}

// failed handles an audit, sent at the given time, that showed nothing.
func (a *auditor) failed(why string, sent loop.Time) {
	if a.m.Silent() {
		return
	}
	a.skip = min(2*a.skip+1, maxSkippedAudits)
	if a.pathGiven >= sent {
		a.setBlind(why)
	}
	a.renew(why)
}

// renew makes the subscriptions again. The auditor goes blind only if the SA is at work:
// one that is down or too busy for anything has not changed what is held.
func (a *auditor) renew(why string) {
	m, sent := a.m, a.m.loop.Now()
	for _, req := range m.subs.Renewals() {
		m.sa.Ask(new(loop.Call), req, sa.Options{Lane: loop.LaneControl, Retries: -1}, func(r sa.Reply, err error) {
			if err != nil {
				return
			}
			m.Heard(sent, nil)
			if !isPassing(r.Message.Status()) {
				a.setBlind(why)
			}
		})
	}
}

func (a *auditor) setBlind(why string) {
	m, was := a.m, a.blind
	a.blind = why
	switch {
	case was == "" && why != "":
		m.log.Warn(a.degraded())
	case was != "" && why == "" && !m.master.guards():
		// What was fetched meanwhile may have missed a notice, and keeps the short TTL.
		m.engine.Invalidate(store.Change{Kind: store.Doubted, Cause: store.CauseSubscribed, At: m.loop.Now() + m.engine.TTLs().Short})
	}
	m.updateView()
}

func (a *auditor) degraded() string {
	fix := "set key under [sa] to the SA_Key"
	if a.m.cfg.Key != 0 {
		fix = "check key under [sa]"
	}
	return "the subscriptions cannot be confirmed, as the SA " + a.blind + ", so they are renewed at each heartbeat and the short TTL applies: " + fix
}
