package inspect

import (
	"fmt"
	"math"
	"math/bits"
	"time"
)

// Each power of two is cut into 2^subBits buckets, so a percentile is within 1.6%.
const (
	subBits    = 5
	maxLatency = 1<<40 - 1 // nanoseconds: 18 minutes
	buckets    = (40 - subBits + 1) << subBits
)

// Histogram holds any number of latencies in a fixed space. Its zero value is empty.
type Histogram struct {
	counts   [buckets]uint64
	count    uint64
	min, max time.Duration
}

// Add counts a latency.
func (h *Histogram) Add(d time.Duration) {
	d = max(d, 0)
	if h.count++; h.count == 1 {
		h.min = d
	}
	h.min, h.max = min(h.min, d), max(h.max, d)
	v := uint64(min(d, maxLatency))
	shift := max(0, bits.Len64(v)-subBits-1)
	h.counts[shift<<subBits+int(v>>shift)]++
}

func (h *Histogram) merge(other *Histogram) {
	if other.count == 0 {
		return
	}
	if h.count == 0 {
		h.min = other.min
	}
	h.count, h.min, h.max = h.count+other.count, min(h.min, other.min), max(h.max, other.max)
	for i, n := range &other.counts {
		h.counts[i] += n
	}
}

func (h *Histogram) quantile(q float64) time.Duration {
	rank, seen := uint64(math.Ceil(q*float64(h.count))), uint64(0)
	for i, n := range &h.counts {
		if seen += n; seen >= rank {
			shift := max(0, i>>subBits-1)
			middle := time.Duration((i-shift<<subBits)<<shift + 1<<shift/2)
			return min(max(middle, h.min), h.max)
		}
	}
	return h.max
}

// Percentiles describes a distribution of latencies.
type Percentiles struct {
	Count uint64        `json:"count"`
	P50   time.Duration `json:"p50_ns"`
	P90   time.Duration `json:"p90_ns"`
	P99   time.Duration `json:"p99_ns"`
	P999  time.Duration `json:"p999_ns"`
	Max   time.Duration `json:"max_ns"`
}

// Percentiles returns the distribution so far.
func (h *Histogram) Percentiles() Percentiles {
	return Percentiles{h.count, h.quantile(.5), h.quantile(.9), h.quantile(.99), h.quantile(.999), h.max}
}

func (p Percentiles) String() string {
	if p.Count == 0 {
		return "none"
	}
	return fmt.Sprintf("p50 %s  p90 %s  p99 %s  p99.9 %s  max %s", short(p.P50), short(p.P90), short(p.P99), short(p.P999), short(p.Max))
}

// short writes a duration with three digits.
func short(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}
