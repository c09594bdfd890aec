package inspect

import (
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy"
)

// Summary is what a capture adds up to.
type Summary struct {
	File  pcap.Stats `json:"file"`
	Start time.Time  `json:"start,omitzero"`
	End   time.Time  `json:"end,omitzero"`
	// Clients is all that was asked, and Upstream what a proxy asked the SA in turn.
	Clients  Traffic `json:"clients"`
	Upstream Traffic `json:"upstream"`
	Notices  uint64  `json:"notices"`
	// Predicted is what a proxy with the given configuration would have answered by itself,
	// in one case of Forecast: without a master, and with QoS off unless the capture shows it on.
	Predicted Prediction     `json:"predicted"`
	Forecast  proxy.Forecast `json:"forecast"`
	Verdict   string         `json:"verdict"` // for people; its wording may change

	series *series
}

// Traffic is one side of a capture.
type Traffic struct {
	Queries    uint64      `json:"queries"`
	Repeats    uint64      `json:"repeats"` // retransmissions, which are not in Queries
	Answered   uint64      `json:"answered"`
	Unanswered uint64      `json:"unanswered"`
	Stray      uint64      `json:"stray"` // responses without a request
	Latency    Percentiles `json:"latency"`

	Requesters      Ranking  `json:"requesters"`
	Records         Ranking  `json:"records"` // the requesters again, by the records that they were sent
	Destinations    Ranking  `json:"destinations"`
	Kinds           Ranking  `json:"kinds"`
	Statuses        Ranking  `json:"statuses"`
	Outcomes        Ranking  `json:"outcomes"`
	FirstUnanswered []string `json:"first_unanswered"` // as dump prints them
}

// Summarizer adds up messages in bounded memory.
type Summarizer struct {
	top       int
	names     Names
	summary   Summary
	sides     [2]sideCounts
	series    series
	predictor predictor
	printer   Printer
}

// NewSummarizer returns a Summarizer whose rankings have top lines, and which predicts
// the hit rate of a proxy with cfg.
func NewSummarizer(cfg proxy.Config, top int, names Names) *Summarizer {
	return &Summarizer{top: top, names: names, printer: Printer{Names: names}, predictor: predictor{Predictor: proxy.NewPredictor(cfg), names: map[requester]string{}}}
}

// Add counts a message.
func (s *Summarizer) Add(r *pcap.Record) {
	if s.summary.Start.IsZero() || r.Time.Before(s.summary.Start) {
		s.summary.Start = r.Time
	}
	if r.Time.After(s.summary.End) {
		s.summary.End = r.Time
	}
	s.predictor.add(r)
	s.names.Learn(r)
	if isNews(r) {
		s.summary.Notices++
	}
	method := r.Message.Method()
	if method.Response() == mad.ReportResp {
		return
	}
	s.sides[sideOf(r)].add(r)
	if latency, ok := latencyOf(r); ok {
		s.series.at(r.Request.Time).latency[sideOf(r)].Add(latency)
	} else if !method.IsResponse() && !r.Repeat {
		s.series.at(r.Time).queries[sideOf(r)]++
	}
}

// Unanswered counts a request that got no response.
func (s *Summarizer) Unanswered(r *pcap.Record) {
	if r.Message.Method() == mad.Report {
		return
	}
	side := &s.sides[sideOf(r)]
	if side.Unanswered++; !r.Upstream {
		s.series.at(r.Time).unanswered++
	}
	if len(side.FirstUnanswered) < s.top {
		side.FirstUnanswered = append(side.FirstUnanswered, strings.TrimSpace(string(s.printer.AppendLine(nil, r))))
	}
}

// Flush implements Sink.
func (*Summarizer) Flush() error { return nil }

// Summary returns the result, for a file with these counts.
func (s *Summarizer) Summary(file pcap.Stats) *Summary {
	sum := s.summary
	sum.File, sum.series = file, &s.series
	sum.Start, sum.End = sum.Start.UTC(), sum.End.UTC()
	sum.Clients, sum.Upstream = s.sides[clientSide].traffic(s.top, s.names), s.sides[saSide].traffic(s.top, s.names)
	sum.Predicted, sum.Forecast = s.predictor.prediction(), s.predictor.Forecast()
	sum.Verdict = sum.verdict()
	return &sum
}

func (c *sideCounts) traffic(top int, names Names) Traffic {
	t := c.Traffic
	t.FirstUnanswered = append([]string{}, t.FirstUnanswered...)
	t.Latency = c.latency.Percentiles()
	t.Requesters, t.Records = c.requesters.top(top, names.requester), c.records.top(top, names.requester)
	t.Destinations = c.destinations.top(top, names.destination)
	t.Kinds, t.Statuses = c.kinds.top(top, kind.String), c.statuses.top(top, mad.Status.String)
	t.Outcomes = c.outcomes.top(top, func(s string) string { return s })
	return t
}

func share(part, whole uint64) float64 { return float64(part) / float64(max(1, whole)) }
