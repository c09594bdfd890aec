package fabric

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
)

// Whatever one proxy does, those of all ports do after the same notice. So each kind of
// background work is spread until, at OpenSM's costs, it takes a fiftieth of the SA's time.
const (
	getCost              = 20 * time.Microsecond
	recordsPerGet        = 32 // of a table
	recordsPerGetWithQoS = 7
	saShare              = 50

	// LonePace is the time between the Gets of work that only one proxy does.
	LonePace = getCost * saShare

	minTablePrice = 8    // Gets, however small the fabric
	smallFabric   = 1000 // ports, up to which the heartbeat is as configured
	refreshBurst  = 32

	// firstRung is the LID from which on one that is seen says nothing about the fabric's size
	// by itself. Below it, a wrong guess does no harm.
	firstRung = 512
)

// Budget sizes background work to the fabric. The zero value knows of no port.
type Budget struct {
	told   int    // the number of ports, by a master
	listed int    // the most ports in one table
	seen   [8]int // the highest LID seen below firstRung, and in each doubling above; without its LMC bits
	dense  int    // the last of seen that is known to be in use from the bottom up

	dearRecords bool // QoS is on
	refreshDebt loop.Time
}

func doubling(index int) int { return bits.Len(uint(index / firstRung)) }

// Saw notes that a LID is in use.
func (b *Budget) Saw(lid mad.LID, lmc uint8) {
	if index := int(lid >> lmc); lid.IsUnicast() {
		b.seen[doubling(index)] = max(b.seen[doubling(index)], index)
	}
}

// reached notes that the LIDs are in use up to the given one, which is without its LMC bits.
func (b *Budget) reached(index int) {
	b.Saw(mad.LID(index), 0)
	b.dense = max(b.dense, doubling(index))
}

// Listed notes the number of ports in a table.
func (b *Budget) Listed(ports int) { b.listed = max(b.listed, ports) }

// highest returns the highest LID seen in the first n of seen.
func (b *Budget) highest(n int) int { return slices.Max(b.seen[:n]) }

// Ports returns the estimated size of the fabric.
func (b *Budget) Ports() int {
	if b.told > 0 {
		return b.told
	}
	return max(b.listed, b.highest(b.dense+1))
}

// Spread returns the time over which all proxies should spread work of the given cost each.
func (b *Budget) Spread(cost time.Duration) time.Duration {
	return time.Duration(b.Ports()) * cost * saShare
}

// stretch lengthens a period of work that every proxy does.
func (b *Budget) stretch(period time.Duration) time.Duration {
	return time.Duration(float64(period) * max(1, float64(b.Ports())/smallFabric))
}

// TableCost returns the SA's time for a table with a record for each port.
func (b *Budget) TableCost() time.Duration {
	return time.Duration(b.Ports()) * getCost / time.Duration(b.recordsPerGet())
}

func (b *Budget) recordsPerGet() int {
	if b.dearRecords {
		return recordsPerGetWithQoS
	}
	return recordsPerGet
}

// TablesPeriod returns the time over which all proxies can fetch the usual tables anew, and
// leave the SA three quarters of its time.
func (b *Budget) TablesPeriod() time.Duration {
	const usualTables = 6
	return 4 * usualTables * time.Duration(b.Ports()) * b.TableCost()
}

// TablePrice returns how many Gets cost the SA about what a table would.
func (b *Budget) TablePrice() int { return max(minTablePrice, b.Ports()/b.recordsPerGet()) }

// TableTimeout is how long to wait before asking for a table again, which costs the SA
// all of it again. Every port may have asked for one just before, and OpenSM works on a
// request for as long as 10 s after it came.
func (b *Budget) TableTimeout() time.Duration {
	return min(max(12*time.Second, 2*time.Duration(b.Ports())*b.TableCost()), time.Minute)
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
