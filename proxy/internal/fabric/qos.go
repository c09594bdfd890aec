package fabric

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

// qosReader asks for the SA's capabilities: an SM can switch QoS on while it runs, and no
// notice tells of it.
type qosReader struct {
	sa loop.SA
	// replied is told how each query ended, and expired that the mode is too old to go by.
	replied func(sent loop.Time, mode store.QoSMode, err error)
	expired func()

	confirmed loop.Time // when the mode was last known to be as the view has it
	pinged    loop.Time
	query     loop.Call
	next      loop.Timer
	expiry    loop.Timer
}

func (r *qosReader) stop() {
	r.query.Cancel()
	r.next.Stop()
	r.expiry.Stop()
}

func (r *qosReader) asking() bool { return r.query.Pending() }

func (r *qosReader) idle() bool { return !r.asking() && !r.next.Pending() }

func (r *qosReader) readIn(d time.Duration) { r.sa.Loop.After(&r.next, d, r.read) }

// confirm notes that the mode was as the view has it at the given time, and may be gone by for life.
func (r *qosReader) confirm(at loop.Time, life time.Duration) {
	r.confirmed = at
	r.sa.Loop.After(&r.expiry, at+life-r.sa.Loop.Now(), r.expired)
}

// ping reads the mode only to see whether the SA answers, at most once in a period.
func (r *qosReader) ping(period time.Duration) {
	if now := r.sa.Loop.Now(); !r.asking() && (r.pinged == 0 || now-r.pinged >= period) {
		r.pinged = now
		r.read()
	}
}

func (r *qosReader) read() {
	r.next.Stop()
	sent, req := r.sa.Loop.Now(), mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	r.sa.Ask(&r.query, req, sa.Options{Lane: loop.LaneControl}, func(reply sa.Reply, err error) {
		mode := store.QoSUnknown
		if err == nil {
			mode = QoSModeOf(reply.Message)
		}
		r.replied(sent, mode, err)
	})
}

// readQoSIn has the mode read after d, if the engine is awake and must find it out itself.
// In an outage the query also shows when the SA is back.
func (m *Monitor) readQoSIn(d time.Duration) {
	if m.Awake() && (!m.trust.ToldQoS() || m.Silent()) {
		m.qos.readIn(d)
	}
}

func (m *Monitor) confirmQoS(at loop.Time) {
	m.qos.confirm(at, m.engine.TTL()+m.engine.TTLs().ServeStale)
}

// takeQoS takes the end of a query for the mode, and has the next one made within the TTL.
func (m *Monitor) takeQoS(sent loop.Time, mode store.QoSMode, err error) {
	// An SA that is silent or gives an error has changed nothing, and what is held must go on serving.
	if mode != store.QoSUnknown && !m.trust.ToldQoS() {
		m.confirmQoS(sent)
		m.follow(m.trust.SetQoS(mode))
	}
	m.Heard(sent, err)
	// An SA that answers other queries but not this one may have switched QoS on unseen, once the TTL is over.
	atWork := err != nil && !m.Silent() || m.health.pathGiven > m.qos.confirmed+m.engine.TTL()
	if mode == store.QoSUnknown && atWork && m.qosOffIsOld() {
		m.expireQoS()
	}
	m.FollowSubscriptions()
	next := Between(0.6, 0.8, m.engine.TTL())
	if mode == store.QoSUnknown {
		next = min(next, m.heartbeatPeriod())
	}
	m.readQoSIn(next)
}

// qosOffIsOld reports whether the view has QoS off, by an answer that is a TTL old or more.
func (m *Monitor) qosOffIsOld() bool {
	return m.view.QoS == store.QoSOff && m.loop.Now()-m.qos.confirmed >= m.engine.TTL()
}

func (m *Monitor) expireQoS() {
	if m.view.QoS == store.QoSOff && !m.trust.ToldQoS() {
		m.follow(m.trust.SetQoS(store.QoSUnknown))
	}
}

// DoubtsQoS reports whether the SA is being asked if QoS is still off, over a TTL after it last
// said so. An answer that was kept meanwhile could serve other ServiceIDs with the wrong SL.
func (m *Monitor) DoubtsQoS() bool { return m.qos.asking() && !m.trust.ToldQoS() && m.qosOffIsOld() }

// QoSModeOf returns what a response with the SA's ClassPortInfo says.
func QoSModeOf(resp mad.Message) store.QoSMode {
	info, err := mad.ParseClassPortInfo(resp.Data())
	if err != nil || resp.Status() != mad.StatusOK {
		return store.QoSUnknown
	}
	return store.QoSModeFor(info.QoS())
}
