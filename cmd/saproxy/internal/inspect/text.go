package inspect

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/pcap"
)

// section is a side of the capture that has traffic.
type section struct {
	Title string
	*Traffic
}

func (s *Summary) sections() (list []section) {
	for _, sec := range []section{{"Clients", &s.Clients}, {"Proxy to SA", &s.Upstream}} {
		if sec.Queries+sec.Stray > 0 {
			list = append(list, sec)
		}
	}
	return list
}

type titledRanking struct {
	Title string
	Ranking
}

// Rankings returns those that are not empty.
func (s section) Rankings() (list []titledRanking) {
	for _, r := range []titledRanking{
		{"Top requesters", s.Requesters}, {"Top requesters by records", s.Records}, {"Top destinations", s.Destinations},
		{"Queries", s.Kinds}, {"Statuses", s.Statuses}, {"Outcomes", s.Outcomes},
	} {
		if r.Approximate {
			r.Title += fmt.Sprintf(" (of over %s; counts are lower bounds)", count(maxKeys))
		} else if r.Distinct > len(r.Top) {
			r.Title += fmt.Sprintf(" (of %s)", count(uint64(r.Distinct)))
		}
		if r.Total > 0 {
			list = append(list, r)
		}
	}
	return list
}

// Counts says what became of the queries.
func (s section) Counts() string {
	return fmt.Sprintf("%s queries, %s answered, %s unanswered", count(s.Queries), count(s.Answered), count(s.Unanswered)) +
		unlessZero(", %s retransmissions", s.Repeats) + unlessZero(", %s responses without a request", s.Stray)
}

func (s *Summary) extent() string {
	text := fmt.Sprintf("%s SA messages in %s packets", count(s.File.Messages), count(s.File.Packets))
	if !s.Start.IsZero() {
		text += fmt.Sprintf(", over %s from %s UTC", short(s.End.Sub(s.Start)), s.Start.Format(time.DateTime))
	}
	return text + unlessZero("; %s notices", s.Notices)
}

// Text returns the summary for a terminal. Config names the configuration of the prediction.
func (s *Summary) Text(config string) []byte {
	var b bytes.Buffer
	fmt.Fprintln(&b, s.extent())
	for _, sec := range s.sections() {
		fmt.Fprintf(&b, "\n%s: %s\n  Latency: %v\n", sec.Title, sec.Counts(), sec.Latency)
		for _, r := range sec.Rankings() {
			fmt.Fprintf(&b, "  %s\n", r.Title)
			for _, rank := range r.Top {
				fmt.Fprintf(&b, "  %12s %6s  %s\n", count(rank.Count), percent(rank.Count, r.Total), rank.Name)
			}
		}
		if len(sec.FirstUnanswered) > 0 {
			fmt.Fprintf(&b, "  First unanswered\n    %s\n", strings.Join(sec.FirstUnanswered, "\n    "))
		}
	}
	if s.Predicted.Queries > 0 {
		fmt.Fprintf(&b, "\nPredicted hit rate and SA time with %s\n", config)
		for _, row := range s.forecastTable() {
			fmt.Fprintf(&b, "  %-23s %11s %9s %9s %15s\n", row[0], row[1], row[2], row[3], row[4])
		}
		fmt.Fprintf(&b, "  %s\n", strings.Join(s.forecastNotes(), "\n  "))
	}
	fmt.Fprintf(&b, "\nVerdict: %s\n", strings.ReplaceAll(s.Verdict, ". ", ".\n  "))
	return b.Bytes()
}

// Warnings tells of whatever in a file was not a whole SA message, apart from RMPP's own packets.
func Warnings(s pcap.Stats) (list []string) {
	for _, w := range []string{
		unlessZero("packets skipped because they are not SA traffic: %s", s.Other),
		unlessZero("packets skipped because they are truncated or malformed: %s", s.Damaged),
		unlessZero("packets that the snapshot length has cut: %s (a whole one takes 346 bytes at most)", s.Snapped),
		unlessZero("messages that lack an RMPP segment: %s", s.Incomplete),
		unlessZero("messages that were dropped while capturing: %s", s.Lost),
	} {
		if w != "" {
			list = append(list, w)
		}
	}
	return list
}

func unlessZero(format string, n uint64) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(format, count(n))
}

var count = view.Count[uint64]

func percent(part, whole uint64) string { return fmt.Sprintf("%.1f%%", 100*share(part, whole)) }
