// Package fabric is what an engine knows of its port and the SA: the port's state, the QoS
// mode, which changes it hears of, whether the SA answers, and how large the fabric is. It
// keeps that up to date with readings, subscriptions and a heartbeat, or with a master's
// vouchers, and turns what it finds into changes for the store. All of it runs under the
// lock of a loop.Loop.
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

// wakePatience is how long the subscription and the QoS mode are worth waiting for: the one
// so that an answer can be kept, the other so that queries can share a key.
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
	// TTL returns how long a path is fresh now, and TTLs how long it would be under each guard.
	TTL() time.Duration
	TTLs() store.TTLs
	// Woke tells that the monitor has woken.
	Woke()
	// NeedReports tells whether the monitor wants to subscribe.
	NeedReports(bool)
	// IsAgent reports whether the engine holds the SA's methods on the port.
	IsAgent() bool
}

// Config configures a Monitor.
type Config struct {
	Heartbeat   time.Duration
	LinkChanges bool   // subscribe to trap 128
	Key         uint64 // the SA_Key, for audits of the subscriptions
}

// Monitor follows the port and the SA. It sleeps, unsubscribed and silent, until the
// engine's first miss, and again once the engine holds nothing.
type Monitor struct {
	Port   PortWatch
	Budget Budget
	Size   Sizer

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

	// The SA has confirmed the subscriptions to ports that come and go, and to changed descriptions.
	subscribed, hearsDescriptions bool
	wantsDescriptions             bool

	master Vouchers
	health health
	qos    qosReader
	beat   heartbeat
	audit  auditor
	links  linkWatch
	sls    slWatch
}

// New returns a sleeping monitor. Give it the port's state with SetPort, and run its Port.
func New(cfg Config, engine Engine, p port.Port, sa loop.SA, subs *subs.Manager, log *loop.Log) *Monitor {
	m := &Monitor{cfg: cfg, engine: engine, loop: sa.Loop, sa: sa, subs: subs, log: log}
	m.Size.m, m.master.m, m.qos.m, m.beat.m, m.audit.m, m.links.m, m.sls.m = m, m, m, m, m, m, m
	// Subscribers must hear from a new SM soon.
	m.Port = PortWatch{loop: m.loop, port: p, changed: m.SetPort, needed: m.hasSubscribers, kick: make(chan struct{}, 1)}
	return m
}

// View returns what is known. The caller must not change it.
func (m *Monitor) View() *store.View { return &m.view }

// Master returns the part that follows a master.
func (m *Monitor) Master() *Vouchers { return &m.master }

// updateView works the guard out, and tells the engine of the view.
func (m *Monitor) updateView() {
	v := &m.view
	switch {
	case m.master.state == vouching && m.master.full:
		v.Guard, v.Descriptions = store.FullCover, true
	case m.master.state == vouching:
		v.Guard, v.Descriptions = store.Notices, true
	case m.subscribed && m.audit.blind == "":
		v.Guard, v.Descriptions = store.Notices, m.hearsDescriptions
	default:
		v.Guard, v.Descriptions = store.NoGuard, m.master.lapsed
	}
	m.Budget.dearRecords = v.QoS == store.QoSOn
	m.engine.SetView(*v)
}

// SetPort takes a reading of the port.
func (m *Monitor) SetPort(info port.Info) {
	old := m.view.Port
	m.view.Port = info
	m.updateView()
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
	m.Budget.Saw(info.LID, info.LMC)
	m.Budget.Saw(info.SMLID, info.LMC)
	if old.State != 0 {
		m.log.Info("the port changed", "state", info.State.String(), "lid", info.LID, "sm_lid", info.SMLID)
		m.startOver(store.CausePortState)
	}
}

// pointsAtItself reports whether a query for the SA would come back to the proxy, or
// to nobody, as when a port was left steered. A virtual function may share the SM's LID.
func (m *Monitor) pointsAtItself() bool {
	info := &m.view.Port
	return info.Owns(info.SMLID) && !info.NeedsGRH && (m.engine.IsAgent() || !info.IsSM)
}

// Ready reports whether Wake would find nothing to do.
func (m *Monitor) Ready(descriptions bool) bool {
	return m.awake && (m.wantsDescriptions || !descriptions)
}

// Wake is called at each miss. A sleeping monitor subscribes, and reads the QoS mode. With
// descriptions, it also follows the changes of NodeRecords until it next sleeps.
func (m *Monitor) Wake(descriptions bool) {
	m.lastMiss = m.loop.Now()
	if m.Ready(descriptions) {
		return
	}
	asleep := !m.awake
	m.awake, m.wantsDescriptions = true, descriptions
	m.wantTraps()
	if asleep {
		m.learnSA()
		m.beat.start()
		m.engine.Woke()
	} else if !m.Waking() {
		m.loop.After(&m.waking, wakePatience, m.finishWaking)
	}
	m.FollowSubscriptions()
}

// Sleep drops everything, and withdraws the engine's own subscriptions.
func (m *Monitor) Sleep() {
	m.awake, m.wantsDescriptions, m.subscribed, m.hearsDescriptions, m.master.lapsed = false, false, false, false, false
	m.wantTraps()
	if !m.qosIsTold() {
		m.view.QoS = store.QoSUnknown
	}
	m.updateView()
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

func (m *Monitor) wantTraps() {
	alone := m.awake && !m.master.guards()
	m.subs.Want(mad.TrapPortUp, alone)
	m.subs.Want(mad.TrapPortDown, alone)
	m.subs.Want(mad.TrapLinkChanged, alone && m.cfg.LinkChanges)
	m.subs.Want(mad.TrapPortChanged, alone && m.wantsDescriptions)
	m.engine.NeedReports(alone || !m.master.Configured())
}

// followMaster hands the watch over to the master, or takes it back.
func (m *Monitor) followMaster() {
	m.wantTraps()
	m.updateView()
	switch {
	case m.qosIsTold():
		m.qos.stop()
	case m.awake:
		m.qos.takeOver()
	case m.view.QoS != store.QoSUnknown:
		m.setQoS(store.QoSUnknown)
	}
	m.beat.restart()
	m.FollowSubscriptions()
}

// FollowTTLs brings what is timed by the TTL forward, after that has been changed.
func (m *Monitor) FollowTTLs() {
	m.qos.readIn(Between(0, 1, min(m.beat.period(), m.engine.TTL()/2)))
	m.beat.restart()
}

// qosIsTold reports whether the master says what the QoS mode is.
func (m *Monitor) qosIsTold() bool { return m.master.state == vouching && m.master.knowsQoS }

// Awake reports whether the monitor follows the SA.
func (m *Monitor) Awake() bool { return m.awake }

// Subscribed reports whether the engine's own subscriptions are known to stand.
func (m *Monitor) Subscribed() bool { return m.subscribed && m.audit.blind == "" }

// ClientSubscribed tells that a client has subscribed, so that the heartbeat must guard that.
func (m *Monitor) ClientSubscribed() {
	if m.master.guards() && !m.beat.auditing {
		m.beat.timer.Stop() // it was only going to tidy, much later
	}
	m.beat.start()
}

func (m *Monitor) hasSubscribers() bool {
	_, subscribers, _ := m.subs.Counts()
	return subscribers > 0
}

// startOver trusts nothing that was learnt from the SA, nor that the SA remembers us.
func (m *Monitor) startOver(why store.Cause) {
	m.subscribed, m.hearsDescriptions, m.view.QoS, m.view.RandomSL = false, false, store.QoSUnknown, false
	m.master.validUntil, m.master.lapsed = 0, false
	m.audit.skip = 0
	m.updateView()
	m.subs.Lost()
	if m.awake {
		m.learnSA()
	}
	m.engine.Invalidate(store.Change{Cause: why})
}

func (m *Monitor) learnSA() {
	if !m.qosIsTold() {
		m.loop.After(&m.waking, wakePatience, m.finishWaking)
		m.qos.read()
	}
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
