package inspect

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// Live adds up a running capture for top. It is safe for concurrent use.
type Live struct {
	names Names
	side  int // the one that is ranked

	mu                    sync.Mutex
	start, last           time.Time
	total, recent         sideCounts
	upstream, upstreamNow uint64 // queries of the side that is not ranked
	notices, lost         uint64
}

// NewLive returns a Live that ranks the clients' queries, or else the proxy's own.
func NewLive(now time.Time, names Names, upstream bool) *Live {
	l := &Live{names: names, start: now, last: now}
	if upstream {
		l.side = saSide
	}
	return l
}

// Add counts a message.
func (l *Live) Add(r *pcap.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.names.Learn(r)
	l.lost += r.Lost
	switch method := r.Message.Method(); {
	case isNews(r):
		l.notices++
	case method.Response() == mad.ReportResp:
	case sideOf(r) == l.side:
		l.total.add(r)
		l.recent.add(r)
	case !method.IsResponse() && !r.Repeat:
		l.upstream++
		l.upstreamNow++
	}
}

// Figure is a count since the start, and its rate since the last Frame.
type Figure struct {
	Name  string  `json:"name,omitempty"`
	Rate  float64 `json:"rate"`
	Total uint64  `json:"total"`
}

// Frame is what top shows at one moment. Its lists go by rate, and then by total.
type Frame struct {
	Time     time.Time `json:"time"`
	Seconds  float64   `json:"seconds"` // since the start
	Queries  Figure    `json:"queries"`
	Records  Figure    `json:"records"`
	Upstream Figure    `json:"upstream"` // the proxy's own queries, beside its clients'

	Unanswered uint64 `json:"unanswered"` // so far
	Repeats    uint64 `json:"repeats"`
	Notices    uint64 `json:"notices"`
	Dropped    uint64 `json:"dropped"`

	Latency      Percentiles `json:"latency"` // since the last Frame
	TotalLatency Percentiles `json:"total_latency"`

	ByQueries []Figure `json:"by_queries"`
	ByRecords []Figure `json:"by_records"`
	Kinds     []Figure `json:"kinds"`
	Statuses  []Figure `json:"statuses"`
	Outcomes  []Figure `json:"outcomes"`

	Hint string `json:"-"` // lines that Text shows in place of the lists
}

// Frame returns the figures, with lists of top lines at most, and starts the next interval.
func (l *Live) Frame(now time.Time, top int) *Frame {
	l.mu.Lock()
	defer l.mu.Unlock()
	seconds := max(now.Sub(l.last), time.Millisecond).Seconds()
	total, recent := &l.total, &l.recent
	f := &Frame{
		Time: now, Seconds: now.Sub(l.start).Seconds(),
		Queries:    Figure{Rate: float64(recent.Queries) / seconds, Total: total.Queries},
		Records:    Figure{Rate: float64(recent.records.total) / seconds, Total: total.records.total},
		Upstream:   Figure{Rate: float64(l.upstreamNow) / seconds, Total: l.upstream},
		Unanswered: total.Queries - total.Answered, Repeats: total.Repeats, Notices: l.notices, Dropped: l.lost,
		Latency: recent.latency.Percentiles(), TotalLatency: total.latency.Percentiles(),

		ByQueries: rates(&total.requesters, &recent.requesters, seconds, top, l.names.requester),
		ByRecords: rates(&total.records, &recent.records, seconds, top, l.names.requester),
		Kinds:     rates(&total.kinds, &recent.kinds, seconds, top, kind.String),
		Statuses:  rates(&total.statuses, &recent.statuses, seconds, top, mad.Status.String),
		Outcomes:  rates(&total.outcomes, &recent.outcomes, seconds, top, strings.TrimSpace),
	}
	l.recent, l.upstreamNow, l.last = sideCounts{}, 0, now
	return f
}

func rates[K comparable](total, recent *tally[K], seconds float64, top int, name func(K) string) []Figure {
	list := make([]Figure, 0, len(total.counts))
	for key, n := range total.counts {
		list = append(list, Figure{name(key), float64(recent.counts[key]) / seconds, n})
	}
	slices.SortFunc(list, func(a, b Figure) int {
		return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(b.Total, a.Total), strings.Compare(a.Name, b.Name))
	})
	return list[:min(top, len(list))]
}
