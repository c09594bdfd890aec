package fabric

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Load is work for the SA.
type Load struct {
	Queries int64
	Records int64 // in the responses
}

// Add adds more to l.
func (l *Load) Add(more Load) {
	l.Queries += more.Queries
	l.Records += more.Records
}

// Time returns how long the work takes OpenSM, whose records cost more with QoS on.
func (l Load) Time(qos bool) time.Duration {
	b := NewBudget(qos)
	return time.Duration(l.Queries)*getCost + time.Duration(l.Records)*getCost/time.Duration(b.recordsPerGet())
}

// NewBudget returns a budget that knows of no port, for an SA with QoS on or off.
func NewBudget(qos bool) Budget { return Budget{dearRecords: qos} }

// Heartbeats returns the work that a port without a master causes while it holds something
// for so long: at each beat an audit of its subscriptions, and the rechecks.
func (b *Budget) Heartbeats(period, held time.Duration) Load {
	n := int64(held/b.stretch(period)) * (1 + beatPaths)
	return Load{Queries: n, Records: n}
}

// LoadOf returns the work of one query with the given response, which may be nil.
func LoadOf(resp mad.Message) Load {
	load := Load{Queries: 1}
	if resp != nil {
		for range resp.Records() {
			load.Records++
		}
	}
	return load
}
