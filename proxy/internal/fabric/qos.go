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
	query  loop.Call
	next   loop.Timer
	expiry loop.Timer // until "off" is too old to go by, even in an outage
}

func (r *qosReader) stop() {
	r.query.Cancel()
	r.next.Stop()
	r.expiry.Stop()
}

// readIn has the mode read after d, if the engine is awake.
func (r *qosReader) readIn(d time.Duration) {
	if r.m.awake {
		r.m.loop.After(&r.next, d, r.read)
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
	if mode != store.QoSUnknown {
		r.lastOK = sent
		m.loop.After(&r.expiry, sent+m.engine.TTL()+m.cfg.ServeStale-m.loop.Now(), r.expire)
		m.setQoS(mode)
	}
	m.Heard(sent, err)
	// An SA that is silent or busy has changed nothing, and what is held must go on serving.
	outage := m.Silent() || err == nil && reply.Message.Status()&mad.StatusBusy != 0
	if !outage {
		m.setQoS(mode)
	}
	m.FollowSubscriptions()
	next := Between(0.6, 0.8, m.engine.TTL())
	if err != nil || outage {
		next = min(next, m.beat.period())
	}
	r.readIn(next)
}

func (r *qosReader) expire() {
	if r.m.view.QoS == store.QoSOff {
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
