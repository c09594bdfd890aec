// Package fabric is what an engine knows of its port and the SA: the port's state, the QoS
// mode, whether notices come, whether the SA answers, and how large the fabric is. It keeps
// that up to date with readings, subscriptions and a heartbeat, and turns what it finds into
// changes for the store. All of it runs under the lock of a loop.Loop.
package fabric

import (
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/subs"
	"github.com/saproxy/saproxy/proxy/port"
)

// wakePatience is how long the first misses wait for the subscription, so that they miss
// no notice, and for the QoS capability, so that they can share a key.
const wakePatience = 500 * time.Millisecond

// Engine is what a Monitor needs of the engine that it serves.
type Engine interface {
	// SetView tells of a new view, before any change that comes with it.
	SetView(store.View)
	// Invalidate drops what a change bears on.
	Invalidate(store.Change)
	// Recheck asks the SA again for up to n held paths.
	Recheck(n int)
	// Tidy drops what has expired. It reports whether anything is held, and whether there
	// is another reason to stay awake.
	Tidy() (holding, busy bool)
	// TTL returns how long a path is fresh.
	TTL() time.Duration
	// Woke tells that the monitor has woken.
	Woke()
	// IsAgent reports whether the engine holds the SA's methods on the port.
	IsAgent() bool
}

// Config configures a Monitor.
type Config struct {
	Heartbeat   time.Duration
	ServeStale  time.Duration
	LinkChanges bool // subscribe to trap 128
}

// Monitor follows the port and the SA. It sleeps, unsubscribed and silent, until the
// engine's first miss, and again once the engine holds nothing.
type Monitor struct {
	Port   PortWatch
	Budget Budget

	cfg    Config
	engine Engine
	loop   *loop.Loop
	sa     loop.SA
	subs   *subs.Manager
	log    *loop.Log

	view     store.View
	awake    bool
	lastMiss loop.Time
	waking   loop.Timer // pending while misses wait at the gate
	gate     loop.Gate

	health health
	qos    qosReader
	beat   heartbeat
	links  linkWatch
}

// New returns a sleeping monitor. Give it the port's state with SetPort, and run its Port.
func New(cfg Config, engine Engine, p port.Port, sa loop.SA, subs *subs.Manager, log *loop.Log) *Monitor {
	m := &Monitor{cfg: cfg, engine: engine, loop: sa.Loop, sa: sa, subs: subs, log: log}
	m.qos.m, m.beat.m, m.links.m = m, m, m
	// Subscribers must hear from a new SM soon.
	m.Port = PortWatch{loop: m.loop, port: p, changed: m.SetPort, needed: m.hasSubscribers, kick: make(chan struct{}, 1)}
	return m
}

// View returns what is known. The caller must not change it.
func (m *Monitor) View() *store.View { return &m.view }

// SetPort takes a reading of the port.
func (m *Monitor) SetPort(info port.Info) {
	old := m.view.Port
	m.view.Port = info
	m.engine.SetView(m.view)
	addr := info.SA()
	if info.State != port.Active || m.pointsAtItself() {
		addr.LID = 0
	}
	m.sa.Client.SetSA(addr)
	if info.State == old.State && info.LID == old.LID && info.LMC == old.LMC && info.GID == old.GID &&
		info.SMLID == old.SMLID && slices.Equal(info.PKeys, old.PKeys) {
		return
	}
	m.subs.Relocate(info.LID)
	m.Budget = Budget{}
	m.Budget.Saw(max(info.LID, info.SMLID), info.LMC)
	if old.State != 0 {
		m.log.Info("the port changed", "state", info.State.String(), "lid", info.LID, "sm_lid", info.SMLID)
		m.startOver(store.CausePortState)
	}
}

// pointsAtItself reports whether a query for the SA would come back to the proxy, or
// to nobody, as when a port was left steered.
func (m *Monitor) pointsAtItself() bool {
	info := &m.view.Port
	return info.Owns(info.SMLID) && (m.engine.IsAgent() || !info.IsSM)
}

// Wake is called at each miss. A sleeping monitor subscribes, and reads the QoS mode.
func (m *Monitor) Wake() {
	m.lastMiss = m.loop.Now()
	if m.awake {
		return
	}
	m.setAwake(true)
	m.learnSA()
	m.beat.start()
	m.engine.Woke()
}

// Sleep drops everything, and withdraws the engine's own subscriptions.
func (m *Monitor) Sleep() {
	m.setAwake(false)
	m.view.Subscribed, m.view.QoS = false, store.QoSUnknown
	m.engine.SetView(m.view)
	m.engine.Invalidate(store.Change{Cause: store.CauseIdle})
	m.qos.stop()
	m.links.timer.Stop()
	m.finishWaking()
}

// Stop is Sleep for good.
func (m *Monitor) Stop() {
	m.Sleep()
	m.beat.timer.Stop()
}

func (m *Monitor) setAwake(awake bool) {
	m.awake = awake
	m.subs.Want(mad.TrapPortUp, awake)
	m.subs.Want(mad.TrapPortDown, awake)
	m.subs.Want(mad.TrapLinkChanged, awake && m.cfg.LinkChanges)
}

// Awake reports whether the monitor follows the SA.
func (m *Monitor) Awake() bool { return m.awake }

// WantDescriptions says whether the engine must hear of changed NodeRecords.
func (m *Monitor) WantDescriptions(want bool) { m.subs.Want(mad.TrapPortChanged, want) }

// Subscribed tells that a client has subscribed, so that the heartbeat must guard that.
func (m *Monitor) Subscribed() { m.beat.start() }

func (m *Monitor) hasSubscribers() bool {
	_, subscribers, _ := m.subs.Counts()
	return subscribers > 0
}

// startOver trusts nothing that was learnt from the SA, nor that the SA remembers us.
func (m *Monitor) startOver(why store.Cause) {
	m.view.Subscribed, m.view.QoS = false, store.QoSUnknown
	m.engine.SetView(m.view)
	m.subs.Lost()
	if m.awake {
		m.learnSA()
	}
	m.engine.Invalidate(store.Change{Cause: why})
}

func (m *Monitor) learnSA() {
	m.loop.After(&m.waking, wakePatience, m.finishWaking)
	m.qos.read()
}

// Waking reports whether the subscription or the QoS mode is worth waiting for.
func (m *Monitor) Waking() bool { return m.waking.Pending() }

// WhenAwake has f run once the subscription and the QoS mode have had their chance.
func (m *Monitor) WhenAwake(f func()) {
	if m.Waking() {
		m.gate.Wait(f)
	} else {
		m.loop.Soon(f)
	}
}

func (m *Monitor) finishWaking() {
	m.waking.Stop()
	m.loop.Open(&m.gate)
}

// FollowSubscriptions takes the subscription manager's state over, and ends the waking
// once there is nothing left to wait for.
func (m *Monitor) FollowSubscriptions() {
	up, upPending := m.subs.Holds(mad.TrapPortUp)
	down, downPending := m.subs.Holds(mad.TrapPortDown)
	if subscribed := up && down; subscribed != m.view.Subscribed {
		m.view.Subscribed = subscribed
		m.engine.SetView(m.view)
		if subscribed {
			m.engine.Invalidate(store.Change{Cause: store.CauseSubscribed}) // what came before may have missed a notice
		} else {
			m.qos.readIn(0)
		}
	}
	if !upPending && !downPending && !m.qos.query.Pending() {
		m.finishWaking()
	}
}

// setQoS drops everything on a change, since the keys change their meaning.
func (m *Monitor) setQoS(mode store.QoSMode) {
	if mode == m.view.QoS {
		return
	}
	if m.view.QoS != store.QoSUnknown {
		m.log.Info("the SA's QoS capability changed", "qos", mode.String())
	}
	m.view.QoS = mode
	m.engine.SetView(m.view)
	m.engine.Invalidate(store.Change{Cause: store.CauseQoS})
}
