package fabric

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

// qosReader asks for the SA's capabilities within every TTL: an SM can switch QoS on while
// it runs, and no notice tells of it.
type qosReader struct {
	m      *Monitor
	lastOK loop.Time // when the query was sent that last got the mode
	pinged loop.Time
	query  loop.Call
	next   loop.Timer
	expiry loop.Timer // until "off" is too old to go by, even in an outage
}

func (r *qosReader) stop() {
	r.query.Cancel()
	r.next.Stop()
	r.expiry.Stop()
}

// readIn has the mode read after d, if the engine is awake and must find it out itself.
// In an outage the query also shows when the SA is back.
func (r *qosReader) readIn(d time.Duration) {
	if r.m.awake && (!r.m.qosIsTold() || r.m.Silent()) {
		r.m.loop.After(&r.next, d, r.read)
	}
}

// takeOver goes on from a master that no longer tells the mode.
func (r *qosReader) takeOver() {
	if r.query.Pending() || r.next.Pending() {
		return
	}
	r.confirm(r.m.master.asked)
	r.read()
}

// confirm notes that the mode was as the view has it at the given time.
func (r *qosReader) confirm(at loop.Time) {
	m := r.m
	r.lastOK = at
	m.loop.After(&r.expiry, at+m.engine.TTL()+m.engine.TTLs().ServeStale-m.loop.Now(), r.expire)
}

// offIsOld reports whether the view has QoS off, by an answer that is a TTL old or more.
func (r *qosReader) offIsOld() bool {
	return r.m.view.QoS == store.QoSOff && r.m.loop.Now()-r.lastOK >= r.m.engine.TTL()
}

// ping reads the mode only to see whether the SA answers, at most once a heartbeat.
func (r *qosReader) ping() {
	if now := r.m.loop.Now(); !r.query.Pending() && (r.pinged == 0 || now-r.pinged >= r.m.cfg.Heartbeat) {
		r.pinged = now
		r.read()
	}
}

func (r *qosReader) read() {
	r.next.Stop()
	sent, req := r.m.loop.Now(), mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	r.m.sa.Ask(&r.query, req, sa.Options{Lane: loop.LaneControl}, func(reply sa.Reply, err error) {
		r.handleReply(sent, reply, err)
	})
}

func (r *qosReader) handleReply(sent loop.Time, reply sa.Reply, err error) {
	m, mode := r.m, store.QoSUnknown
	if err == nil {
		mode = QoSModeOf(reply.Message)
	}
	// An SA that is silent or gives an error has changed nothing, and what is held must go on serving.
	if mode != store.QoSUnknown && !m.qosIsTold() {
		r.confirm(sent)
		m.setQoS(mode)
	}
	m.Heard(sent, err)
	// One that answers others but not this may have switched QoS on unseen, once the TTL is over.
	atWork := err != nil && !m.Silent() || m.audit.pathGiven > r.lastOK+m.engine.TTL()
	if mode == store.QoSUnknown && atWork && m.loop.Now()-r.lastOK >= m.engine.TTL() {
		r.expire()
	}
	m.FollowSubscriptions()
	next := Between(0.6, 0.8, m.engine.TTL())
	if mode == store.QoSUnknown {
		next = min(next, m.beat.period())
	}
	r.readIn(next)
}

func (r *qosReader) expire() {
	if r.m.view.QoS == store.QoSOff && !r.m.qosIsTold() {
		r.m.setQoS(store.QoSUnknown)
	}
}

// QoSModeOf returns what a response with the SA's ClassPortInfo says.
func QoSModeOf(resp mad.Message) store.QoSMode {
	info, err := mad.ParseClassPortInfo(resp.Data())
	switch {
	case err != nil || resp.Status() != mad.StatusOK:
		return store.QoSUnknown
	case info.QoS():
		return store.QoSOn
	}
	return store.QoSOff
}
