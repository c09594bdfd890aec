package inspect

import (
	"fmt"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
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
	// Predicted is what a proxy with the given configuration would have answered by itself.
	Predicted Prediction `json:"predicted"`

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
	Destinations    Ranking  `json:"destinations"`
	Kinds           Ranking  `json:"kinds"`
	Statuses        Ranking  `json:"statuses"`
	Outcomes        Ranking  `json:"outcomes"`
	FirstUnanswered []string `json:"first_unanswered"` // as dump prints them
}

type requester struct {
	port   string
	lid    mad.LID
	client policy.Client
}

func (r requester) String() string {
	name := fmt.Sprintf("LID %d %s", r.lid, r.port)
	if r.client != policy.MAD {
		name = strings.TrimSpace(name) + " " + r.client.String()
	}
	return strings.TrimSpace(name)
}

type destination struct {
	gid mad.GID
	lid mad.LID
}

func (d destination) String() string {
	if d.lid != 0 {
		return fmt.Sprintf("LID %d", d.lid)
	}
	return d.gid.String()
}

// destinationOf returns the port or the group that a request is about, if it names one.
func destinationOf(m mad.Message) (destination, bool) {
	const mcMemberMGID mad.Mask = 1
	switch m.Attr() {
	case mad.AttrPathRecord:
		if p, err := mad.ParsePathRecord(m.Data()); err == nil && m.Mask().Has(mad.PathDGID) {
			return destination{gid: p.DGID}, true
		} else if err == nil && m.Mask().Has(mad.PathDLID) {
			return destination{lid: p.DLID}, true
		}
	case mad.AttrMCMemberRecord:
		if m.Mask().Has(mcMemberMGID) && len(m.Data()) >= len(mad.GID{}) {
			return destination{gid: mad.GID(m.Data())}, true
		}
	}
	return destination{}, false
}

type kind struct {
	method mad.Method
	attr   mad.Attr
}

func (k kind) String() string { return k.method.String() + " " + k.attr.String() }

const (
	clientSide = iota
	saSide
)

func sideOf(r *pcap.Record) int {
	if r.Upstream {
		return saSide
	}
	return clientSide
}

type sideCounts struct {
	Traffic
	latency      Histogram
	requesters   tally[requester]
	destinations tally[destination]
	kinds        tally[kind]
	statuses     tally[mad.Status]
	outcomes     tally[string]
}

// Summarizer adds up messages in bounded memory.
type Summarizer struct {
	top       int
	summary   Summary
	sides     [2]sideCounts
	series    series
	predictor predictor
	printer   Printer
}

// NewSummarizer returns a Summarizer whose rankings have top lines, and which predicts
// the hit rate of a proxy with cfg.
func NewSummarizer(cfg proxy.Config, top int) *Summarizer {
	return &Summarizer{top: top, predictor: predictor{Predictor: proxy.NewPredictor(cfg), names: map[requester]string{}}}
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
	m, side := r.Message, &s.sides[sideOf(r)]
	switch {
	case m.Method().Response() == mad.ReportResp:
		// A proxy's Reports to its subscribers are copies of the SA's.
		if m.Method() == mad.Report && !r.Repeat && (r.Upstream || r.Src.LID != r.Dst.LID || r.Time.IsZero()) {
			s.summary.Notices++
		}
	case r.Repeat:
		side.Repeats++
	case !m.Method().IsResponse():
		side.Queries++
		side.requesters.add(requester{r.Port, r.Src.LID, capture.ClientOf(r)})
		side.kinds.add(kind{m.Method(), m.Attr()})
		if to, ok := destinationOf(m); ok {
			side.destinations.add(to)
		}
		s.series.at(r.Time).queries[sideOf(r)]++
	case r.Request == nil:
		side.Stray++
	default:
		side.Answered++
		side.statuses.add(m.Status())
		if r.Note.Outcome != "" {
			side.outcomes.add(r.Note.Outcome)
		}
		if latency, ok := latencyOf(r); ok {
			side.latency.Add(latency)
			s.series.at(r.Request.Time).latency[sideOf(r)].Add(latency)
		}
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
	sum.Clients, sum.Upstream = s.sides[clientSide].traffic(s.top), s.sides[saSide].traffic(s.top)
	sum.Predicted = s.predictor.prediction()
	return &sum
}

func (c *sideCounts) traffic(top int) Traffic {
	t := c.Traffic
	t.FirstUnanswered = append([]string{}, t.FirstUnanswered...)
	t.Latency = c.latency.Percentiles()
	t.Requesters, t.Destinations = c.requesters.top(top, requester.String), c.destinations.top(top, destination.String)
	t.Kinds, t.Statuses = c.kinds.top(top, kind.String), c.statuses.top(top, mad.Status.String)
	t.Outcomes = c.outcomes.top(top, func(s string) string { return s })
	return t
}

func share(part, whole uint64) float64 { return float64(part) / float64(max(1, whole)) }
