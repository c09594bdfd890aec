package sa

import (
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Stats counts a Client's work since New.
type Stats struct {
	Queries   uint64    `json:"queries"`   // transactions begun
	Sent      uint64    `json:"sent"`      // requests on the wire, retries included
	Retries   uint64    `json:"retries"`   // after silence or BUSY, or because a client asked again
	Timeouts  uint64    `json:"timeouts"`  // transactions that the SA never answered
	Busy      uint64    `json:"busy"`      // responses that said BUSY
	Coalesced uint64    `json:"coalesced"` // queries that shared another's transaction
	Shed      uint64    `json:"shed"`      // queries that found the queue full, or waited in it too long
	Rejected  uint64    `json:"rejected"`  // responses not from the SA, or not to the question asked
	Records   uint64    `json:"records"`   // received
	InFlight  int       `json:"in_flight"`
	Queued    int       `json:"queued"`
	Latency   Histogram `json:"-"`
}

// Histogram is a distribution of durations.
type Histogram struct {
	Count   uint64
	Sum     time.Duration
	Buckets map[time.Duration]uint64 // how many took at most this long
}

var latencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
}

type counters struct {
	Stats
	buckets [len(latencyBounds) + 1]uint64
}

func (c *counters) observe(response mad.Message, took time.Duration) {
	i, _ := slices.BinarySearch(latencyBounds[:], took)
	c.buckets[i]++
	c.Latency.Count++
	c.Latency.Sum += took
	for range response.Records() {
		c.Records++
	}
}

// Stats returns the counters as they stand.
func (c *Client) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.stats.Stats
	s.InFlight = c.inFlight
	for i := range c.lanes {
		s.Queued += c.lanes[i].queue.Len()
	}
	s.Latency.Buckets = make(map[time.Duration]uint64, len(latencyBounds))
	var total uint64
	for i, bound := range latencyBounds {
		total += c.stats.buckets[i]
		s.Latency.Buckets[bound] = total
	}
	return s
}
