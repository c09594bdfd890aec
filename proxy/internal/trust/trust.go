// Package trust decides how far an engine may trust what it holds. It is told what happens to
// the engine's subscription, its master and the SM, and answers with the changes that the store
// must apply and the traps to subscribe to. It has no timers, I/O or callbacks: the time is an
// argument, and whatever should happen next is a result. It is not safe for concurrent use.
package trust

import (
	"time"

	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
)

// Time is a reading of a monotonic clock.
type Time = store.Time

// Moment is when an event happens, and the periods that are in force then.
type Moment struct {
	Now Time
	// TTL and ShortTTL are how long a node alone keeps a path, with a subscription and without.
	TTL, ShortTTL time.Duration
	// Heartbeat is how long a node alone may take to notice that the SM has restarted.
	Heartbeat time.Duration
}

// Outcome is what the caller must do about an event, in the order of the fields.
type Outcome struct {
	// Leases are for the store while it has the view from before the event, Drops once it has the new one.
	Leases, Drops []store.Change
	// Handover means that a master has taken the watch over or given it back, or tells more or less.
	Handover bool
	Recheck  bool // ask the SA again for a few held paths
	Renew    bool // ask for a voucher
	// Unannounced are the differences that no change has explained, and that Drops is for.
	Unannounced []*store.Mismatch
}

func (o *Outcome) drop(kind store.Kind, why store.Cause) {
	o.Drops = append(o.Drops, store.Change{Kind: kind, Cause: why})
}

// Trust is the state of one engine.
type Trust struct {
	turn float64

	awake             bool // the engine holds something, or is about to
	wantsDescriptions bool
	subscription      Subscription
	blind             bool // the SA does not show the subscription, so its loss would go unnoticed
	master            master
	qos               store.QoSMode
	randomSL          bool
}

// New returns the state of an engine that sleeps and has no master. Turn, from 0 to 1, is the
// engine's place among all those that hear the same news at once.
func New(turn float64) *Trust {
	return &Trust{turn: turn, master: master{renewAt: never, servesUntil: never}}
}

// View returns what the store must go by.
func (t *Trust) View(local port.Info) store.View {
	m := &t.master
	v := store.View{Port: local, QoS: t.qos, RandomSL: t.randomSL}
	switch {
	case m.state == vouching && m.last.FullCoverage:
		v.Cover, v.Descriptions = store.FullCover, true
	case m.state == vouching:
		v.Cover, v.Descriptions = store.Notices, true
	case t.Subscribed():
		v.Cover, v.Descriptions = store.Notices, t.subscription.Descriptions
	default:
		v.Cover, v.Descriptions = store.NoCover, m.lapsed
	}
	if m.state == vouching {
		v.Classes = m.last.Classes
	} else if m.lapsed {
		v.LapsedClasses = m.last.Classes
	}
	return v
}

// Subscription is the notices that an engine wants, or that the SA has confirmed.
type Subscription struct {
	Ports        bool // that come and go
	Descriptions bool
}

// Wanted returns what the engine should subscribe to.
func (t *Trust) Wanted() Subscription {
	alone := t.awake && !t.ReliesOnMaster()
	return Subscription{Ports: alone, Descriptions: alone && t.wantsDescriptions}
}

// Confirmed returns what the SA has accepted.
func (t *Trust) Confirmed() Subscription { return t.subscription }

// Subscribed reports whether the engine's own subscription is known to stand.
func (t *Trust) Subscribed() bool { return t.subscription.Ports && !t.blind }

// Awake reports whether the engine follows the fabric, and so may keep answers.
func (t *Trust) Awake() bool { return t.awake }

// Ready reports whether Wake would change nothing.
func (t *Trust) Ready(descriptions bool) bool {
	return t.awake && (t.wantsDescriptions || !descriptions)
}

// Wake tells that the engine is about to hold paths, and with descriptions, NodeRecords too.
func (t *Trust) Wake(descriptions bool) {
	t.awake, t.wantsDescriptions = true, t.wantsDescriptions || descriptions
}

// Sleep tells that the engine needs nothing any longer.
func (t *Trust) Sleep() (o Outcome) {
	t.awake, t.wantsDescriptions, t.subscription = false, false, Subscription{}
	if !t.ToldQoS() {
		t.qos = store.QoSUnknown
	}
	t.dropAll(&o, store.CauseIdle)
	return o
}

// Subscribe tells what the SA has confirmed by now. Whatever was fetched before may have missed a notice.
func (t *Trust) Subscribe(confirmed Subscription, at Moment) (o Outcome) {
	before := t.subscription
	t.subscription = confirmed
	switch began := confirmed.Ports && !before.Ports; {
	case began && t.master.lapsed:
		o.Leases = append(o.Leases, store.Change{Kind: store.Subscribed, Cause: store.CauseSubscribed, Until: t.master.graceEnd(at)})
	case began:
		o.drop(store.Everything, store.CauseSubscribed)
	}
	if confirmed.Descriptions && !before.Descriptions && !t.master.lapsed {
		o.drop(store.Descriptions, store.CauseSubscribed)
	}
	return o
}

// Audit tells whether the SA hides the subscription.
func (t *Trust) Audit(hidden bool, at Moment) (o Outcome) {
	if t.blind && !hidden && !t.ReliesOnMaster() {
		// What was fetched meanwhile may have missed a notice, and keeps the short TTL.
		o.Leases = append(o.Leases, store.Change{Kind: store.Doubted, Cause: store.CauseSubscribed, Until: at.Now + at.ShortTTL})
	}
	t.blind = hidden
	return o
}

// StartOver tells that the SM or the local port has changed. Nothing that was learnt from the SA
// holds any longer, nor does the SA remember the subscription.
func (t *Trust) StartOver(why store.Cause) (o Outcome) {
	t.subscription, t.qos, t.randomSL = Subscription{}, store.QoSUnknown, false
	t.master.void()
	t.dropAll(&o, why)
	return o
}

// SetQoS tells the SA's QoS mode. A change drops everything, since the keys change their meaning.
func (t *Trust) SetQoS(mode store.QoSMode) (o Outcome) {
	t.setQoS(&o, mode)
	return o
}

func (t *Trust) setQoS(o *Outcome, mode store.QoSMode) {
	if mode != t.qos {
		t.qos = mode
		o.drop(store.Everything, store.CauseQoS)
	}
}

// SetRandomSL tells whether the SA gives equal queries different SLs. Those that were held
// meanwhile were never compared.
func (t *Trust) SetRandomSL(random bool) (o Outcome) {
	if t.randomSL && !random {
		o.drop(store.Everything, store.CauseDifference)
	}
	t.randomSL = random
	return o
}

// dropAll drops everything for a cause that also settles what was open under the master.
func (t *Trust) dropAll(o *Outcome, why store.Cause) {
	t.master.lapsed, t.master.suspects = false, nil
	o.drop(store.Everything, why)
}
