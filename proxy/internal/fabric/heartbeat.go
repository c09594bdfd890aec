package fabric

import (
	"time"

	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	beatPaths    = 2           // rechecked by a heartbeat
	recheckPaths = 3           // rechecked after a link change
	recheckDelay = time.Second // at least: trap 128 comes before the SM reroutes
)

// heartbeat finds what no notice tells: an SM that restarted, or changed the fabric.
// Under a master it sends nothing, unless clients have subscribed.
type heartbeat struct {
	m        *Monitor
	timer    loop.Timer // pending while the engine is awake or anyone is subscribed
	auditing bool       // at the next beat; else it will only tidy
}

func (h *heartbeat) period() time.Duration {
	return Between(0.75, 1.25, h.m.Budget.stretch(h.m.cfg.Heartbeat))
}

func (h *heartbeat) start() {
	if h.timer.Pending() {
		return
	}
	period := h.period()
	h.auditing = !h.m.master.guards() || h.m.hasSubscribers()
	if !h.auditing {
		period = max(period, h.m.engine.TTL()/8)
	}
	h.m.loop.After(&h.timer, period, func() {
		if h.m.Silent() || h.m.view.Port.State != port.Active { // the SM may be elsewhere by now
			h.m.Port.WhenRead(h.beat)
		} else {
			h.beat()
		}
	})
}

// restart follows a change of the period.
func (h *heartbeat) restart() {
	if h.timer.Pending() {
		h.timer.Stop()
		h.start()
	}
}

func (h *heartbeat) beat() {
	m := h.m
	holding, busy := m.engine.Tidy()
	// In an outage it stays awake, so that it learns when the SA is back.
	if m.awake && !holding && !busy && !m.Waking() && !m.Silent() && m.loop.Now()-m.lastMiss > m.cfg.Heartbeat/2 {
		m.Sleep()
	}
	alone := holding && !m.master.guards()
	if alone || m.hasSubscribers() {
		m.audit.beat()
	}
	if alone {
		m.recheck(beatPaths) // an SM may restore subscriptions from a file
		m.Size.measureIfInDoubt()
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

// recheckOnce rechecks a few paths after a change that the SM has finished with.
func (w *linkWatch) recheckOnce() {
	if !w.timer.Pending() {
		w.lastChange = w.m.loop.Now() - cache.Settle
		w.recheckAfter(0)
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
