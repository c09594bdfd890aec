package proxy

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/sa"
)

// qosMode is what the SA's ClassPortInfo says about QoS.
type qosMode uint8

const (
	qosUnknown qosMode = iota
	qosOff
	qosOn
)

func (m qosMode) String() string { return [...]string{"unknown", "off", "on"}[m] }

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
				e.noteQoS(sent, r, err)
			}
		})
	})
	if f.qosQuery = this; err != nil {
		e.scheduleQoS(e.beatPeriod())
	}
}

func (e *Engine) noteQoS(sent cache.Time, r sa.Reply, err error) {
	f := &e.fabric
	mode := qosUnknown
	if err == nil && r.Message.Status() == mad.StatusOK {
		if info, err := mad.ParseClassPortInfo(r.Message.Data()); err == nil && info.QoS() {
			mode = qosOn
		} else if err == nil {
			mode = qosOff
		}
	}
	if mode != qosUnknown {
		f.qosRead = sent
		e.after(&f.qosExpiry, sent+e.ttl(0)+e.cfg.Cache.ServeStale-e.now(), func() {
			if f.qos == qosOff {
				e.setQoS(qosUnknown)
			}
		})
		e.setQoS(mode)
	}
	e.heard(sent, err)
	// An SA that is silent or busy has changed nothing, and what is held must go on serving.
	outage := f.silent || err == nil && r.Message.Status()&mad.StatusBusy != 0
	if !outage {
		e.setQoS(mode)
	}
	e.noteSubscriptions()
	next := between(0.6, 0.8, e.ttl(0))
	if err != nil || outage {
		next = min(next, e.beatPeriod())
	}
	e.scheduleQoS(next)
}

// setQoS flushes on a change, since the keys change their meaning.
func (e *Engine) setQoS(mode qosMode) {
	if mode == e.fabric.qos {
		return
	}
	if e.fabric.qos != qosUnknown {
		e.log.Info("the SA's QoS capability changed", "qos", mode.String())
	}
	e.fabric.qos = mode
	e.flush(causeQoS)
}
