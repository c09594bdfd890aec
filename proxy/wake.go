package proxy

import (
	"errors"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/sa"
)

// wakePatience is how long the first misses wait for the subscription, so that they miss
// no notice, and for the QoS capability, so that they can share a key.
const wakePatience = 500 * time.Millisecond

// fabricState is what the engine knows of the SA. It sleeps, unsubscribed and silent,
// until its first miss, and again once it holds nothing.
type fabricState struct {
	awake    bool
	lastMiss cache.Time
	waking   timer // pending while misses wait at the gate
	gate     gate

	subscribed bool // to the traps that invalidate

	qos       qosMode
	qosRead   cache.Time
	qosQuery  *sa.Query
	qosTimer  timer // until the next reading
	qosExpiry timer // until "off" is too old to go by, even in an outage

	silent    bool // the SA is
	lastHeard cache.Time
}

func (e *Engine) wake() {
	f := &e.fabric
	if f.lastMiss = e.now(); f.awake {
		return
	}
	f.awake = true
	e.wantTraps()
	e.learnSA()
	e.startHeartbeat()
	e.schedulePinned()
}

func (e *Engine) sleep() {
	f := &e.fabric
	f.awake, f.subscribed, f.qos = false, false, qosUnknown
	e.dropAll()
	e.journal.Reset()
	e.wantTraps()
	e.stopReadingQoS()
	f.qosExpiry.stop()
	e.beat.recheck.stop()
	e.finishWaking()
}

func (e *Engine) wantTraps() {
	awake := e.fabric.awake
	e.subs.Want(mad.TrapPortUp, awake)
	e.subs.Want(mad.TrapPortDown, awake)
	e.subs.Want(mad.TrapLinkChanged, awake && e.cfg.Notices.LinkChanges)
	e.subs.Want(mad.TrapPortChanged, e.replica.tables[tableID{attr: mad.AttrNodeRecord}] != nil)
}

// startOver trusts nothing that was learnt from the SA, nor that it remembers us.
func (e *Engine) startOver(why cause) {
	e.fabric.subscribed, e.fabric.qos = false, qosUnknown
	e.subs.Lost()
	if e.fabric.awake {
		e.learnSA()
	}
	e.flush(why)
}

func (e *Engine) learnSA() {
	e.after(&e.fabric.waking, wakePatience, e.finishWaking)
	e.readQoS()
}

func (e *Engine) finishWaking() {
	e.fabric.waking.stop()
	e.fabric.gate.open()
}

// noteSubscriptions follows the subscription manager, and ends the waking once there is
// nothing left to wait for.
func (e *Engine) noteSubscriptions() {
	f := &e.fabric
	up, upPending := e.subs.Holds(mad.TrapPortUp)
	down, downPending := e.subs.Holds(mad.TrapPortDown)
	if subscribed := up && down; subscribed != f.subscribed {
		if f.subscribed = subscribed; subscribed {
			e.flush(causeSubscribed) // what came before may have missed a notice
		} else {
			e.rescheduleSweeps()
			e.scheduleQoS(0)
		}
	}
	if !upPending && !downPending && f.qosQuery == nil {
		e.finishWaking()
	}
}

// heard notes how a query sent at the given time ended, one that a healthy SA always answers.
func (e *Engine) heard(sent cache.Time, err error) {
	f := &e.fabric
	switch {
	case err == nil:
		f.lastHeard = e.now()
		if f.silent {
			f.silent = false
			e.log.Info("the SA answers again")
			if f.qos == qosOff && e.now()-f.qosRead >= e.ttl(0) {
				e.learnSA() // it may be back with QoS on
			}
			e.recovered()
		}
	case errors.Is(err, sa.ErrTimeout) && f.lastHeard <= sent && !f.silent:
		f.silent = true
		e.log.Warn(degradedSilent, "sm_lid", e.info.SMLID, "error", err)
	}
}
