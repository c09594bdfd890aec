package fabric

import (
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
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
// the same, only a client's next query fetches the port again.
func (m *Monitor) Notice(n mad.Notice) {
	if !m.awake {
		return
	}
	if change, ok := ChangeOf(n); ok && (change.Kind != store.PortDescribed || m.subs.Wants(mad.TrapPortChanged)) {
		m.engine.Invalidate(change)
	} else if n.Generic && n.Trap == mad.TrapLinkChanged && m.cfg.LinkChanges {
		m.links.changed()
	}
}

// Mismatch handles an answer that differs from the one held, with no notice to explain it.
func (m *Monitor) Mismatch() {
	m.log.Info("a path changed without a notice, so all will be fetched again")
	m.engine.Invalidate(store.Change{Cause: store.CauseDifference})
	m.qos.readIn(0)
}

// Heard notes how a query sent at the given time ended, one that a healthy SA always answers.
func (m *Monitor) Heard(sent loop.Time, err error) {
	if err != nil {
		began := m.health.failed(sent, err)
		if began {
			m.log.Warn(degradedSilent, "sm_lid", m.view.Port.SMLID, "error", err)
		}
		return
	}
	now := m.loop.Now()
	recovered := m.health.answered(now)
	if !recovered {
		return
	}
	m.log.Info("the SA answers again")
	if m.view.QoS == store.QoSOff && now-m.qos.lastOK >= m.engine.TTL() {
		m.learnSA() // it may be back with QoS on
	}
	m.beat.hurry()
}

// Silent reports whether the SA is in an outage.
func (m *Monitor) Silent() bool { return m.health.silent }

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
	if m.awake && !m.Waking() && !m.Silent() {
		add(hasReports && !m.view.Subscribed, "the SA has not accepted the subscription, so the short TTL applies")
		add(m.view.QoS == store.QoSUnknown, "the SA has not said whether QoS is on, so each ServiceID has entries of its own")
	}
	return lines
}
