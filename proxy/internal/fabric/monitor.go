// Package fabric does an engine's I/O about its port and the SA: it reads the port and the QoS
// mode, subscribes, runs the heartbeat, and finds out whether the SA answers and how large the
// fabric is. It reports what it finds to a trust.Trust, and carries out what that decides. All
// of it runs under the lock of a loop.Loop.
package fabric

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/subs"
	"github.com/saproxy/saproxy/proxy/internal/trust"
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
	// TTL returns how long a path is fresh now, and TTLs how long it would be under each cover.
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

	trust *trust.Trust
	view  store.View // the trust's, as the engine was last told it

	lastMiss loop.Time
	waking   loop.Timer // pending while misses wait at the gate
	gate     loop.Gate
	renew    func()    // asks the master for a voucher
	vouchers loop.Gate // until the master's next word, or its absence

	health    health
	heartbeat heartbeat
	qos       qosReader
	audit     auditor
	links     linkWatch
	sls       slWatch

	differences uint64
}

// New returns a sleeping monitor. Give it the port's state with SetPort, and run its Port.
func New(cfg Config, engine Engine, p port.Port, sa loop.SA, subs *subs.Manager, log *loop.Log) *Monitor {
	m := &Monitor{cfg: cfg, engine: engine, loop: sa.Loop, sa: sa, subs: subs, log: log, trust: trust.New(rand.Float64())}
	// Subscribers must hear from a new SM soon.
	m.Port = PortWatch{loop: m.loop, port: p, changed: m.SetPort, needed: m.hasSubscribers, kick: make(chan struct{}, 1)}
	m.Size = Sizer{sa: sa, budget: &m.Budget, local: &m.view.Port}
	m.qos = qosReader{sa: sa, replied: m.takeQoS, expired: m.expireQoS}
	m.audit = auditor{
		sa: sa, subs: subs, key: cfg.Key, local: &m.view.Port, health: &m.health,
		heard: m.Heard, lost: m.subscriptionsLost, judged: m.audited,
	}
	m.links = linkWatch{loop: m.loop, budget: &m.Budget, recheck: m.recheck}
	m.sls = slWatch{sa: sa, found: m.foundRandomSL}
	return m
}

// View returns what is known. The caller must not change it.
func (m *Monitor) View() *store.View { return &m.view }

func (m *Monitor) moment() trust.Moment {
	ttls := m.engine.TTLs()
	return trust.Moment{Now: m.loop.Now(), TTL: ttls.Long, ShortTTL: ttls.Short, Heartbeat: m.Budget.stretch(m.cfg.Heartbeat)}
}

// follow does what the trust has made of an event.
func (m *Monitor) follow(o trust.Outcome) {
	for _, change := range o.Leases {
		m.engine.Invalidate(change)
	}
	qos := m.view.QoS
	m.setView(m.trust.View(m.view.Port))
	m.wantTraps()
	for _, change := range o.Drops {
		if change.Cause == store.CauseQoS && qos != store.QoSUnknown && m.Awake() {
			m.log.Info("the SA's QoS capability changed", "qos", m.view.QoS.String())
		}
		m.engine.Invalidate(change)
	}
	if o.Handover {
		m.handOver()
	}
	if o.Recheck {
		m.links.recheckOnce()
	}
	if o.Renew {
		m.renew()
	}
	if len(o.Unannounced) > 0 {
		m.differences += uint64(len(o.Unannounced))
		m.investigate(o.Unannounced[0])
	}
}

// Differences returns how many held answers have differed from the SA's unannounced.
func (m *Monitor) Differences() uint64 { return m.differences }

// CountDifference counts one that is not passed to Mismatch.
func (m *Monitor) CountDifference() { m.differences++ }

func (m *Monitor) setView(v store.View) {
	m.view = v
	m.Budget.dearRecords = v.QoS == store.QoSOn
	m.engine.SetView(v)
}

// SetPort takes a reading of the port.
func (m *Monitor) SetPort(info port.Info) {
	old := m.view.Port
	m.setView(m.trust.View(info))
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
func (m *Monitor) Ready(descriptions bool) bool { return m.trust.Ready(descriptions) }

// Wake is called at each miss. A sleeping monitor subscribes, and reads the QoS mode. With
// descriptions, it also follows the changes of NodeRecords until it next sleeps.
func (m *Monitor) Wake(descriptions bool) {
	m.lastMiss = m.loop.Now()
	if m.Ready(descriptions) {
		return
	}
	asleep := !m.Awake()
	m.trust.Wake(descriptions)
	m.wantTraps()
	if asleep {
		m.learnSA()
		m.startHeartbeat()
		m.engine.Woke()
	} else if !m.Waking() {
		m.loop.After(&m.waking, wakePatience, m.finishWaking)
	}
	m.FollowSubscriptions()
}

// Sleep drops everything, and withdraws the engine's own subscriptions.
func (m *Monitor) Sleep() {
	m.follow(m.trust.Sleep())
	m.qos.stop()
	m.links.stop()
	m.finishWaking()
}

// Stop is Sleep for good.
func (m *Monitor) Stop() {
	m.Sleep()
	m.heartbeat.timer.Stop()
}

func (m *Monitor) wantTraps() {
	wanted := m.trust.Wanted()
	m.subs.Want(mad.TrapPortUp, wanted.Ports)
	m.subs.Want(mad.TrapPortDown, wanted.Ports)
	m.subs.Want(mad.TrapLinkChanged, wanted.Ports && m.cfg.LinkChanges)
	m.subs.Want(mad.TrapPortChanged, wanted.Descriptions)
	m.engine.NeedReports(wanted.Ports || !m.trust.HasMaster())
}

// FollowTTLs brings what is timed by the TTL forward, after that has been changed.
func (m *Monitor) FollowTTLs() {
	m.readQoSIn(Between(0, 1, min(m.heartbeatPeriod(), m.engine.TTL()/2)))
	m.restartHeartbeat()
}

// Awake reports whether the monitor follows the SA.
func (m *Monitor) Awake() bool { return m.trust.Awake() }

// Subscribed reports whether the engine's own subscriptions are known to stand.
func (m *Monitor) Subscribed() bool { return m.trust.Subscribed() }

func (m *Monitor) hasSubscribers() bool {
	_, subscribers, _ := m.subs.Counts()
	return subscribers > 0
}

// startOver subscribes and reads the QoS mode anew, as the SM or the local port has changed.
func (m *Monitor) startOver(why store.Cause) {
	m.audit.reset()
	m.subs.Lost()
	m.follow(m.trust.StartOver(why))
	if m.Awake() {
		m.learnSA()
	}
}

func (m *Monitor) learnSA() {
	if !m.trust.ToldQoS() {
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
