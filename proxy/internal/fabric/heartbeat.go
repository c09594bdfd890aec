package fabric

import (
	"time"

	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	beatPaths    = 2           // rechecked by a heartbeat
	recheckPaths = 3           // rechecked after a link change
	recheckDelay = time.Second // at least: trap 128 comes before the SM reroutes
)

// heartbeat finds what no notice tells: an SM that restarted, or changed the fabric.
type heartbeat struct {
	m     *Monitor
	timer loop.Timer // pending while the engine is awake or anyone is subscribed
	audit loop.Call
}

func (h *heartbeat) period() time.Duration {
	return Between(0.75, 1.25, h.m.Budget.stretch(h.m.cfg.Heartbeat))
}

func (h *heartbeat) start() {
	if h.timer.Pending() {
		return
	}
	h.m.loop.After(&h.timer, h.period(), func() {
		if h.m.Silent() || h.m.view.Port.State != port.Active { // the SM may be elsewhere by now
			h.m.Port.WhenRead(h.beat)
		} else {
			h.beat()
		}
	})
}

func (h *heartbeat) beat() {
	m := h.m
	holding, busy := m.engine.Tidy()
	if m.awake && !holding && !busy && !m.Waking() && m.loop.Now()-m.lastMiss > m.cfg.Heartbeat/2 {
		m.Sleep()
	}
	if holding || m.hasSubscribers() {
		h.auditSubscriptions()
		m.recheck(beatPaths) // an SM may restore subscriptions from a file
	}
	if m.awake || m.hasSubscribers() {
		h.start()
	}
}

// hurry looks soon for what changed during an outage.
func (h *heartbeat) hurry() {
	if !h.timer.Pending() {
		return
	}
	soon := Between(0, 1, min(h.m.Budget.Spread((beatPaths+2)*getCost), h.period()))
	h.m.loop.After(&h.timer, soon, func() {
		h.m.subs.Retry()
		h.m.qos.readIn(0)
		h.beat()
	})
}

// auditSubscriptions looks for our own subscriptions at the SA. They die with the SM.
func (h *heartbeat) auditSubscriptions() {
	m := h.m
	req, lost := m.subs.Audit(m.view.Port.GID)
	if req == nil || h.audit.Pending() {
		return
	}
	m.sa.Ask(&h.audit, req, sa.Options{Lane: loop.LaneControl}, func(r sa.Reply, err error) {
		if err != nil {
			return // some SAs do not know this attribute, so it is no sign of an outage
		}
		m.Heard(0, nil)
		if lost(r) {
			m.log.Info("the SM restarted or changed, and has lost the subscriptions")
			m.startOver(store.CauseSMRestart)
		}
	})
}

// linkWatch rechecks a few paths soon after a link has changed, and once more when the SM
// must have rerouted. However many notices come, only one recheck is pending.
type linkWatch struct {
	m          *Monitor
	timer      loop.Timer
	lastChange loop.Time
	lastLook   bool // the pending recheck is the one after the fabric has settled
}

func (w *linkWatch) changed() {
	w.lastChange = w.m.loop.Now()
	if !w.timer.Pending() || w.lastLook {
		w.lastLook = false
		w.recheckAfter(recheckDelay)
	}
}

func (w *linkWatch) recheckAfter(least time.Duration) {
	m := w.m
	m.loop.After(&w.timer, least+Between(0, 2, m.Budget.Spread(recheckPaths*getCost)), func() {
		m.recheck(recheckPaths)
		if left := w.lastChange + cache.Settle - m.loop.Now(); left > 0 {
			w.lastLook = true
			w.recheckAfter(left)
		}
	})
}
