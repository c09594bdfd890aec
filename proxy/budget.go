package proxy

import (
	"math/rand/v2"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// Whatever one proxy does, those of all ports do after the same notice. So each kind of
// background work is spread until, at OpenSM's costs, it takes a fiftieth of the SA's time.
const (
	getCost    = 20 * time.Microsecond
	recordCost = getCost / replica.GetsPerTable
	saShare    = 50

	smallFabric  = 1000 // ports, up to which the heartbeat is as configured
	refreshBurst = 32
)

// budget sizes background work to the fabric.
type budget struct {
	ports       int // an estimate: SMs hand LIDs out from the bottom
	refreshDebt cache.Time
}

func (b *budget) saw(lid mad.LID, lmc uint8) {
	if lid.IsUnicast() {
		b.ports = max(b.ports, int(lid>>lmc))
	}
}

// spread returns the time over which all proxies should spread work of the given cost each.
func (b *budget) spread(cost time.Duration) time.Duration {
	return time.Duration(b.ports) * cost * saShare
}

func (b *budget) stretch(period time.Duration) time.Duration {
	return time.Duration(float64(period) * max(1, float64(b.ports)/smallFabric))
}

// tableTimeout is how long to wait before asking for a table again, which costs the SA
// all of it again. Every port may have asked for one just before, and OpenSM works on a
// request for as long as 10 s after it came.
func (b *budget) tableTimeout() time.Duration {
	return min(max(12*time.Second, 2*time.Duration(b.ports*b.ports)*recordCost), time.Minute)
}

// takeRefresh reports whether one more entry may be refreshed now.
func (b *budget) takeRefresh(now cache.Time) bool {
	interval := b.spread(getCost)
	if b.refreshDebt > now+refreshBurst*interval {
		return false
	}
	b.refreshDebt = max(b.refreshDebt, now) + interval
	return true
}

// between returns a random time from the fraction lo to the fraction hi of d.
func between(lo, hi float64, d time.Duration) time.Duration {
	return time.Duration((lo + (hi-lo)*rand.Float64()) * float64(d))
}
