package fabric

import (
	"math/rand/v2"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
)

// Whatever one proxy does, those of all ports do after the same notice. So each kind of
// background work is spread until, at OpenSM's costs, it takes a fiftieth of the SA's time.
const (
	getCost       = 20 * time.Microsecond
	recordsPerGet = 32 // of a table
	saShare       = 50

	minTablePrice = 8    // Gets, however small the fabric
	smallFabric   = 1000 // ports, up to which the heartbeat is as configured
	refreshBurst  = 32
)

// Budget sizes background work to the fabric. The zero value knows of no port.
type Budget struct {
	ports       int // an estimate: SMs hand LIDs out from the bottom
	refreshDebt loop.Time
}

// Saw notes that a LID is in use.
func (b *Budget) Saw(lid mad.LID, lmc uint8) {
	if lid.IsUnicast() {
		b.ports = max(b.ports, int(lid>>lmc))
	}
}

// Ports returns the estimated size of the fabric.
func (b *Budget) Ports() int { return b.ports }

// Spread returns the time over which all proxies should spread work of the given cost each.
func (b *Budget) Spread(cost time.Duration) time.Duration {
	return time.Duration(b.ports) * cost * saShare
}

// stretch lengthens a period of work that every proxy does.
func (b *Budget) stretch(period time.Duration) time.Duration {
	return time.Duration(float64(period) * max(1, float64(b.ports)/smallFabric))
}

// TableCost returns the SA's time for a table with a record for each port.
func (b *Budget) TableCost() time.Duration { return time.Duration(b.ports) * getCost / recordsPerGet }

// TablePrice returns how many Gets cost the SA about what a table would.
func (b *Budget) TablePrice() int { return max(minTablePrice, b.ports/recordsPerGet) }

// TableTimeout is how long to wait before asking for a table again, which costs the SA
// all of it again. Every port may have asked for one just before, and OpenSM works on a
// request for as long as 10 s after it came.
func (b *Budget) TableTimeout() time.Duration {
	return min(max(12*time.Second, 2*time.Duration(b.ports)*b.TableCost()), time.Minute)
}

// TakeRefresh reports whether one more entry may be refreshed now.
func (b *Budget) TakeRefresh(now loop.Time) bool {
	interval := b.Spread(getCost)
	if b.refreshDebt > now+refreshBurst*interval {
		return false
	}
	b.refreshDebt = max(b.refreshDebt, now) + interval
	return true
}

// Between returns a random time from the fraction lo to the fraction hi of d.
func Between(lo, hi float64, d time.Duration) time.Duration {
	return time.Duration((lo + (hi-lo)*rand.Float64()) * float64(d))
}
