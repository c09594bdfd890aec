package inspect

import "time"

// maxIntervals bounds a series. Its intervals widen as the capture goes on.
const maxIntervals = 200

// interval is what happened in one stretch of time, by side.
type interval struct {
	queries    [2]uint64
	unanswered uint64
	latency    [2]Histogram
}

// series spreads a capture over time. It takes times in any order, as merged files have them.
type series struct {
	origin      time.Time
	width       time.Duration
	first, last int64 // the numbers of the intervals at its ends
	intervals   map[int64]*interval
}

// at returns the interval that holds t.
func (s *series) at(t time.Time) *interval {
	if s.intervals == nil {
		s.origin, s.width, s.intervals = t, 100*time.Microsecond, map[int64]*interval{}
	}
	since := t.Sub(s.origin)
	n := int64(since / s.width)
	if since%s.width < 0 {
		n--
	}
	for max(s.last, n)-min(s.first, n) >= maxIntervals {
		s.widen()
		n >>= 1
	}
	in := s.intervals[n]
	if in == nil {
		in = new(interval)
		s.intervals[n], s.first, s.last = in, min(s.first, n), max(s.last, n)
	}
	return in
}

func (s *series) widen() {
	wider := make(map[int64]*interval, len(s.intervals))
	for n, in := range s.intervals {
		twin := wider[n>>1]
		if twin == nil {
			wider[n>>1] = in
			continue
		}
		twin.unanswered += in.unanswered
		for side := range in.queries {
			twin.queries[side] += in.queries[side]
			twin.latency[side].merge(&in.latency[side])
		}
	}
	s.intervals, s.width, s.first, s.last = wider, 2*s.width, s.first>>1, s.last>>1
}
