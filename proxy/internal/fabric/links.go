package fabric

import (
	"time"

	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/loop"
)

const (
	recheckPaths = 3           // rechecked after a link change
	recheckDelay = time.Second // at least: trap 128 comes before the SM reroutes
)

// linkWatch rechecks a few paths soon after a link has changed, and once more when the SM
// must have rerouted. However many notices come, only one recheck is pending.
type linkWatch struct {
	loop    *loop.Loop
	budget  *Budget
	recheck func(paths int)

	timer      loop.Timer
	lastChange loop.Time
	lastLook   bool // the pending recheck is the one after the fabric has settled
}

func (w *linkWatch) changed() {
	w.lastChange = w.loop.Now()
	if !w.timer.Pending() || w.lastLook {
		w.lastLook = false
		w.recheckAfter(recheckDelay)
	}
}

// recheckOnce rechecks a few paths after a change that the SM has finished with.
func (w *linkWatch) recheckOnce() {
	if !w.timer.Pending() {
		w.lastChange = w.loop.Now() - cache.Settle
		w.recheckAfter(0)
	}
}

func (w *linkWatch) stop() { w.timer.Stop() }

func (w *linkWatch) recheckAfter(least time.Duration) {
	w.loop.After(&w.timer, least+Between(0, 2, w.budget.Spread(recheckPaths*getCost)), func() {
		w.recheck(recheckPaths)
		if left := w.lastChange + cache.Settle - w.loop.Now(); left > 0 {
			w.lastLook = true
			w.recheckAfter(left)
		}
	})
}
