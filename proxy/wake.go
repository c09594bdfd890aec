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

	qos      qosMode
	qosQuery *sa.Query
	qosTimer timer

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

func (e *Engine) stopReadingQoS() {
	f := &e.fabric
	f.qosTimer.stop()
	if f.qosQuery != nil {
		f.qosQuery.Cancel()
		f.qosQuery = nil
	}
}

func (e *Engine) scheduleQoS(d time.Duration) {
	if e.fabric.awake {
		e.after(&e.fabric.qosTimer, d, e.readQoS)
	}
}

// readQoS asks for the SA's capabilities, now and within every TTL: an SM can switch QoS
// on while it runs, and no notice tells of it.
func (e *Engine) readQoS() {
	f := &e.fabric
	e.stopReadingQoS()
	sent, req := e.now(), mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	var this *sa.Query
	this, err := e.sa.Start(req, sa.Options{Alone: true, Lane: laneControl}, func(r sa.Reply, err error) {
		e.locked(func() {
			if f.qosQuery == this {
				f.qosQuery = nil
				e.heard(sent, err)
				e.noteQoS(r, err)
			}
		})
	})
	if f.qosQuery = this; err != nil {
		e.scheduleQoS(e.beatPeriod())
	}
}

func (e *Engine) noteQoS(r sa.Reply, err error) {
	f := &e.fabric
	mode := qosUnknown
	if err == nil && r.Message.Status() == mad.StatusOK {
		if info, err := mad.ParseClassPortInfo(r.Message.Data()); err == nil && info.QoS() {
			mode = qosOn
		} else if err == nil {
			mode = qosOff
		}
	}
	// An SA that is silent or busy has changed nothing, and what is held must go on serving.
	outage := f.silent || err == nil && r.Message.Status()&mad.StatusBusy != 0
	if mode != f.qos && !outage {
		if f.qos != qosUnknown {
			e.log.Info("the SA's QoS capability changed", "qos", mode.String())
		}
		f.qos = mode
		e.flush(causeQoS)
	}
	e.noteSubscriptions()
	next := between(0.6, 0.8, e.ttl(0))
	if err != nil || outage {
		next = min(next, e.beatPeriod())
	}
	e.scheduleQoS(next)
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
			e.recovered()
		}
	case errors.Is(err, sa.ErrTimeout) && f.lastHeard <= sent && !f.silent:
		f.silent = true
		e.log.Warn(degradedSilent, "sm_lid", e.info.SMLID, "error", err)
	}
}
