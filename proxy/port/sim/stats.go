package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Request is a kind of request.
type Request struct {
	Attr   mad.Attr
	Method mad.Method
}

// Stats counts what happened since the fabric started, or since ResetStats.
type Stats struct {
	Requests map[Request]uint64 // that reached an SM's port, retries and dropped ones included
	Dropped  uint64             // requests that the SA left unanswered
	Records  uint64             // in the SA's responses
	Busy     time.Duration      // the SA's time, at the configured costs
	// PartitionErrors counts OpenSM's log lines "ERR 1F1A": one for each pair of ports that
	// a path query covers, and that shares a partition but not the one asked for.
	PartitionErrors uint64

	Reports       uint64 // first tries
	ReportRetries uint64

	Packets uint64 // that left a port, so not those that it looped back
	Lost    uint64 // to Faults.Loss, the filter, or a port that was not there

	Queued        int // requests that wait for the SA now
	Subscriptions int // that the SA holds now
}

// Transactions returns the number of requests for the given attributes, or for all.
func (s Stats) Transactions(attrs ...mad.Attr) (n uint64) {
	for r, count := range s.Requests {
		if len(attrs) == 0 || slices.Contains(attrs, r.Attr) {
			n += count
		}
	}
	return n
}

// Stats returns the counters.
func (f *Fabric) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.snapshot()
}

// ResetStats returns the counters, and starts them again from zero.
func (f *Fabric) ResetStats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.snapshot()
	f.stats = Stats{Requests: map[Request]uint64{}}
	return s
}

func (f *Fabric) snapshot() Stats {
	s := f.stats
	s.Requests, s.Queued = maps.Clone(s.Requests), f.server.queue.len()
	for i := range f.subnet.nodes {
		s.Subscriptions += len(f.subnet.nodes[i].subscriptions)
	}
	return s
}
