package fabric

import (
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/trust"
	"github.com/saproxy/saproxy/proxy/port"
)

const degradedSilent = "the SA does not answer, so held paths are served past their TTL and misses fail"

// ChangeOf returns the change that a notice tells of, if any.
func ChangeOf(n mad.Notice) (store.Change, bool) {
	subject, _ := n.Subject()
	switch {
	case !n.Generic:
	case n.Trap == mad.TrapPortUp:
		return store.Change{Kind: store.PortArrived, Cause: store.CausePortUp, GUID: subject.GUID()}, true
	case n.Trap == mad.TrapPortDown:
		return store.Change{Kind: store.PortLeft, Cause: store.CausePortDown, GUID: subject.GUID()}, true
	case n.Trap == mad.TrapPortChanged:
		return store.Change{Kind: store.PortDescribed, Cause: store.CausePortChanged, GUID: n.IssuerGID.GUID()}, true
	}
	return store.Change{}, false
}

// Notice drops what a notice bears on. It sends nothing: with thousands of proxies hearing
// the same, only a client's next query fetches the port again. A sleeping engine holds
// nothing, but may wake before the SM has finished with the port.
func (m *Monitor) Notice(n mad.Notice) {
	if change, ok := ChangeOf(n); ok {
		m.engine.Invalidate(change)
	} else if n.Generic && n.Trap == mad.TrapLinkChanged && m.cfg.LinkChanges && m.Awake() {
		m.links.changed()
	}
}

// FollowSubscriptions takes the subscription manager's state over, and ends the waking
// once there is nothing left to wait for.
func (m *Monitor) FollowSubscriptions() {
	up, upPending := m.subs.Holds(mad.TrapPortUp)
	down, downPending := m.subs.Holds(mad.TrapPortDown)
	described, describedPending := m.subs.Holds(mad.TrapPortChanged)
	if m.trust.Confirmed().Ports && !(up && down) {
		m.readQoSIn(0)
	}
	m.follow(m.trust.Subscribe(trust.Subscription{Ports: up && down, Descriptions: described}, m.moment()))
	if upPending || downPending || describedPending {
		return
	}
	m.audit.resubscribed()
	if !m.qos.asking() {
		m.finishWaking()
	}
}

func (m *Monitor) subscriptionsLost() {
	m.log.Info("the SM restarted or changed, and has lost the subscriptions")
	m.startOver(store.CauseSMRestart)
}

func (m *Monitor) audited(wasBlind bool) {
	if m.audit.isBlind() && !wasBlind {
		m.log.Warn(m.audit.degraded())
	}
	m.follow(m.trust.Audit(m.audit.isBlind(), m.moment()))
}

// Mismatch tells of an answer that differs from the one held.
func (m *Monitor) Mismatch(mismatch *store.Mismatch) {
	m.follow(m.trust.Differ(mismatch, m.loop.Now()))
}

// investigate looks for the cause of a difference that nothing has announced.
func (m *Monitor) investigate(mismatch *store.Mismatch) {
	path := mismatch.Held.Path(0)
	m.log.Info("a path changed without a notice, so all will be fetched again",
		"dgid", path.DGID.String(), "dlid", path.DLID, "pkey", path.PKey.String(), "change", mismatch.String())
	m.Suspect(mismatch)
	m.readQoSIn(0)
	m.hurryHeartbeat() // a new SM would have lost the subscriptions too
}

// Suspect finds out whether a mismatch is only an SA that draws its SLs at random.
func (m *Monitor) Suspect(mismatch *store.Mismatch) {
	if mismatch.OnlySL() {
		m.sls.probe(mismatch)
	}
}

// Confirmed tells that the SA gave a held path again, and whether with the same SL.
func (m *Monitor) Confirmed(sameSL bool) {
	m.health.gavePath(m.loop.Now())
	if m.sls.compared(sameSL) && m.view.RandomSL {
		m.follow(m.trust.SetRandomSL(false))
	}
}

func (m *Monitor) foundRandomSL() {
	m.log.Warn(degradedRandomSL)
	m.follow(m.trust.SetRandomSL(true))
}

// Heard notes how a query sent at the given time ended. One that failed must be of a kind
// that a healthy SA always answers, and must have been retried.
func (m *Monitor) Heard(sent loop.Time, err error) {
	now := m.loop.Now()
	if err != nil {
		began := m.health.failed(sent, now, err)
		if began {
			m.log.Warn(degradedSilent, "sm_lid", m.view.Port.SMLID, "error", err)
		}
		return
	}
	recovered := m.health.answered(sent, now)
	if !recovered {
		return
	}
	m.log.Info("the SA answers again")
	if m.Awake() && m.qosOffIsOld() {
		m.learnSA() // it may be back with QoS on
	}
	m.hurryHeartbeat()
}

// Overdue tells that a path query sent at the given time is still unanswered. It may be
// lost, so if nothing else has been heard either, the SA is asked whether it is there.
func (m *Monitor) Overdue(sent loop.Time) {
	now := m.loop.Now()
	alone := m.health.missed(sent, now)
	if alone && now-sent >= SlowAnswer && m.Awake() && !m.Silent() {
		m.qos.ping(m.cfg.Heartbeat)
	}
}

// Silent reports whether the SA is in an outage.
func (m *Monitor) Silent() bool { return m.health.silent }

// StillSilent reports whether a query has just shown that the outage goes on.
func (m *Monitor) StillSilent() bool {
	return m.Silent() && m.loop.Now()-m.health.lastMissed < silenceLife
}

// Stalling reports whether the SA is silent, or takes longer than SlowAnswer.
func (m *Monitor) Stalling() bool { return m.health.stalling(m.loop.Now()) }

// recheck asks for fewer paths in an outage, when one is enough to find its end.
func (m *Monitor) recheck(n int) {
	if m.Silent() {
		n = 1
	}
	m.engine.Recheck(n)
}

// Degraded returns what does not work, and why. hasReports says whether Reports can
// reach the engine at all.
func (m *Monitor) Degraded(hasReports bool) (lines []string) {
	add := func(when bool, line string) {
		if when {
			lines = append(lines, line)
		}
	}
	switch state := m.view.Port.State; {
	case m.Port.Err() != nil:
		return []string{fmt.Sprintf("cannot read the port's state: %v", m.Port.Err())}
	case state != port.Active:
		return []string{fmt.Sprintf("the port is %v, so it reaches no SA", state)}
	}
	add(m.pointsAtItself(), "the port's SM LID is its own, so the SA is unknown: run saproxy unsteer")
	add(m.Silent(), degradedSilent)
	if m.Awake() && !m.Waking() && !m.Silent() {
		add(m.trust.Confirmed().Ports && m.audit.isBlind(), m.audit.degraded())
		add(m.view.RandomSL, degradedRandomSL)
		add(hasReports && !m.trust.Confirmed().Ports && !m.trust.ReliesOnMaster(), "the SA has not accepted the subscription, so the short TTL applies")
		add(m.view.QoS == store.QoSUnknown, "the SA has not said whether QoS is on, so each ServiceID has entries of its own")
	}
	return lines
}
