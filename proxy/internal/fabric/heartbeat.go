package fabric

import (
	"time"

	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/port"
)

// beatPaths is how many paths a heartbeat rechecks.
const beatPaths = 2

// heartbeat finds what no notice tells: an SM that restarted, or changed the fabric.
// Under a master it sends nothing, unless clients have subscribed.
type heartbeat struct {
	timer      loop.Timer // pending while the engine is awake or anyone is subscribed
	onlyTidies bool       // the pending beat has no subscription to audit, and so may come late
}

func (m *Monitor) heartbeatPeriod() time.Duration {
	return Between(0.75, 1.25, m.Budget.stretch(m.cfg.Heartbeat))
}

func (m *Monitor) startHeartbeat() {
	h := &m.heartbeat
	if h.timer.Pending() {
		return
	}
	period := m.heartbeatPeriod()
	h.onlyTidies = m.trust.ReliesOnMaster() && !m.hasSubscribers()
	if h.onlyTidies {
		period = max(period, m.engine.TTL()/8)
	}
	m.loop.After(&h.timer, period, func() {
		if m.Silent() || m.view.Port.State != port.Active { // the SM may be elsewhere by now
			m.Port.WhenRead(m.beat)
		} else {
			m.beat()
		}
	})
}

// restartHeartbeat follows a change of the period.
func (m *Monitor) restartHeartbeat() {
	if m.heartbeat.timer.Pending() {
		m.heartbeat.timer.Stop()
		m.startHeartbeat()
	}
}

// ClientSubscribed tells that a client has subscribed, so that the heartbeat must audit that.
func (m *Monitor) ClientSubscribed() {
	if m.heartbeat.onlyTidies {
		m.heartbeat.timer.Stop()
	}
	m.startHeartbeat()
}

func (m *Monitor) beat() {
	holding, busy := m.engine.Tidy()
	// In an outage the monitor stays awake, so that it learns when the SA is back.
	if m.Awake() && !holding && !busy && !m.Waking() && !m.Silent() && m.loop.Now()-m.lastMiss > m.cfg.Heartbeat/2 {
		m.Sleep()
	}
	alone := holding && !m.trust.ReliesOnMaster()
	if alone || m.hasSubscribers() {
		m.audit.beat()
	}
	if alone {
		m.recheck(beatPaths) // an SM may restore subscriptions from a file
		m.Size.measureIfInDoubt()
	}
	if m.Awake() || m.hasSubscribers() {
		m.startHeartbeat()
	}
}

// hurryHeartbeat looks soon for what changed during an outage.
func (m *Monitor) hurryHeartbeat() {
	if !m.heartbeat.timer.Pending() {
		return
	}
	soon := Between(0, 1, min(m.Budget.Spread((beatPaths+2)*getCost), m.heartbeatPeriod()))
	m.loop.After(&m.heartbeat.timer, soon, func() {
		m.subs.Retry()
		m.readQoSIn(0)
		m.beat()
	})
}
