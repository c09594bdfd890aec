package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// Sample is the daemon's status at one moment.
type Sample struct {
	control.Status
	Time time.Time
}

type page struct {
	Terminal
	strings.Builder
}

func (p *page) row(s style, label, text string) {
	const labelWidth = 10
	fmt.Fprintf(p, "  %s%s\n", p.paint(s, fmt.Sprintf("%-*s", labelWidth, label)), p.Wrap(Text(text), 2+labelWidth))
}

func (p *page) degraded(problems []string) {
	for _, problem := range problems {
		p.row(wary, "DEGRADED", problem)
	}
}

// Status shows a sample, with rates if there is an earlier one of the same daemon.
func (t Terminal) Status(now, before Sample) string {
	p := &page{Terminal: t}
	head := fmt.Sprintf("saproxy %s, pid %d, up %s", now.Version, now.PID, Age(now.Time.Sub(now.Started)))
	if now.Config != "" {
		head += ", " + now.Config
	}
	if now.ConfigDigest != "" {
		head += ", digest " + now.ConfigDigest
	}
	fmt.Fprintln(p, t.Wrap(Text(head), 0))
	if now.LogDropped > 0 {
		p.row(wary, "log", Plural(now.LogDropped, "line", "lines")+" dropped, because nothing read the log")
	}
	p.degraded(now.Degraded)
	if len(now.Ports) > portsInFull {
		p.foldedPorts(now, before)
		return p.String()
	}
	for _, s := range now.Ports {
		fmt.Fprintln(p)
		if p.heading(s) {
			if i := slices.IndexFunc(before.Ports, func(b control.PortStatus) bool { return b.Name == s.Name }); i >= 0 && before.Started.Equal(now.Started) {
				p.row(plain, "now", rates(s, before.Ports[i], now.Time.Sub(before.Time)))
			}
			p.details(s)
			p.evidence(s, now.Time)
			p.trouble(s, now.Time)
		}
		p.degraded(s.Degraded)
	}
	return p.String()
}

// heading reports whether there is more to say of the port. One that was never cabled
// should not push the others off the screen.
func (p *page) heading(s control.PortStatus) bool {
	name := p.paint(bold, Text(s.Name))
	if s.State != port.Active.String() {
		fmt.Fprintf(p, "%s  %s\n", name, p.paint(bad, Text(s.State)))
		return wasUsed(s)
	}
	fmt.Fprintf(p, "%s  %s  LID %d  SM LID %d  GID %v\n", name, p.paint(good, s.State), s.LID, s.SMLID, s.GID)
	return true
}

func (p *page) details(s control.PortStatus) {
	p.row(plain, "ways in", strings.Join(s.WaysIn, ", "))

	p.row(plain, "queries", queries(s))
	if sa := saLoad(s) + "; QoS " + s.QoS; s.SASilent {
		p.row(bad, "SA", "SILENT; "+sa)
	} else {
		p.row(plain, "SA", sa)
	}

	if m := s.Master; m != nil && m.Vouched {
		p.row(plain, "master", master(m))
	} else if m != nil {
		p.row(wary, "master", "working alone: "+cmp.Or(m.Problem, "no voucher yet"))
	}
	p.row(plain, "notices", notices(s))
	p.row(plain, "cache", Plural(s.Entries, "entry", "entries")+", "+size(s.Bytes))
	replica := "no tables"
	if s.Tables > 0 {
		replica = fmt.Sprintf("%s, %s, %s, %s old", Plural(s.Tables, "table", "tables"), Plural(s.TablePaths, "path", "paths"),
			size(s.TableBytes), Age(seconds(s.ReplicaAge)))
	}
	p.row(plain, "replica", replica)
	p.storage(s.Storage)
	if len(s.Rules) > 0 {
		counts := make([]string, len(s.Rules))
		for i, r := range s.Rules {
			counts[i] = r.Rule + " " + Count(r.Count)
		}
		p.row(plain, "rules", strings.Join(counts, ", "))
	}
}

// trouble shows the warnings, and the newest of the failed lookups.
func (p *page) trouble(s control.PortStatus, now time.Time) {
	for _, warning := range s.Warnings {
		p.row(wary, "warning", warning)
	}
	p.failures(s, now)
}

func (p *page) failures(s control.PortStatus, now time.Time) {
	const shownFailures = 3
	newestFirst := slices.SortedFunc(slices.Values(s.Failures), func(a, b proxy.Failure) int { return b.Time.Compare(a.Time) })
	for _, f := range newestFirst[:min(len(newestFirst), shownFailures)] {
		p.row(plain, "failed", failure(control.Failure{Failure: f}, now))
	}
}

func queries(s control.PortStatus) string {
	text := Plural(s.Hits, "hit", "hits")
	if total := s.Hits + s.Misses; total > 0 {
		// Rounded down, so that 100% means no miss.
		text += fmt.Sprintf(" (%.1f%%)", float64(s.Hits*1000/total)/10)
	}
	return text + ", " + Plural(s.Misses, "miss", "misses") + otherOutcomes(s)
}

func saLoad(s control.PortStatus) string {
	text := fmt.Sprintf("%s sent, %s saved", Plural(s.SAQueries, "query", "queries"), Count(s.Saved))
	if s.SA.Timeouts > 0 {
		text += ", " + Count(s.SA.Timeouts) + " timed out"
	}
	return text
}

func master(m *proxy.MasterStatus) string {
	text := fmt.Sprintf("LID %d, partial coverage", m.LID)
	if m.FullCoverage {
		text = fmt.Sprintf("LID %d, full coverage", m.LID)
	}
	text += ", last voucher " + Age(seconds(m.Age)) + " ago"
	return text + documents(m)
}

func documents(m *proxy.MasterStatus) (text string) {
	if m.Classes != (mad.Digest{}) {
		text += ", QoS classes"
	}
	if m.Rules != (mad.Digest{}) {
		text += ", rules " + config.ShortDigest(m.Rules)
	}
	return text
}

func otherOutcomes(s control.PortStatus) (text string) {
	counts := map[proxy.Outcome]uint64{}
	for _, q := range s.Queries {
		counts[q.Outcome] += q.Count
	}
	for _, outcome := range []proxy.Outcome{proxy.OutcomeStale, proxy.OutcomeForwarded, proxy.OutcomeDenied, proxy.OutcomeUnanswered, proxy.OutcomeShed} {
		if n := counts[outcome]; n > 0 {
			text += ", " + Count(n) + " " + outcome.String()
		}
	}
	return text
}

func notices(s control.PortStatus) string {
	switch {
	case s.Master != nil && s.Master.Vouched && s.Subscriptions == 0:
		return "not subscribed: the master watches the fabric"
	case !s.Reports:
		return "not received: the daemon does not hold the Report method"
	case s.Subscriptions == 0 && s.Subscribers == 0 && s.Entries+s.Tables == 0:
		return "not subscribed while nothing is held"
	}
	return fmt.Sprintf("%s at the SA, %s, %s received", Plural(s.Subscriptions, "subscription", "subscriptions"),
		Plural(s.Subscribers, "local subscriber", "local subscribers"), Count(s.Notices))
}

func rates(now, before control.PortStatus, elapsed time.Duration) string {
	rate := func(now, before uint64) string {
		// A port that was opened again counts from zero.
		return Count(uint64(float64(now-min(now, before))/elapsed.Seconds() + 0.5))
	}
	return fmt.Sprintf("%s hits/s, %s misses/s, %s SA queries/s",
		rate(now.Hits, before.Hits), rate(now.Misses, before.Misses), rate(now.SAQueries, before.SAQueries))
}
