package view

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

// portsInFull is how many ports fit a screen with all their details.
const portsInFull = 2

// foldedPorts shows a line for each port, the counts of all together, and once what several say alike.
func (p *page) foldedPorts(now, before Sample) {
	p.portTable(now.Ports)
	fmt.Fprintln(p)
	total := sum(now.Ports)
	if before.Started.Equal(now.Started) {
		p.row(plain, "now", rates(total, sum(before.Ports), now.Time.Sub(before.Time)))
	}
	p.row(plain, "queries", queries(total))
	p.row(plain, "SA", saLoad(total))
	p.evidence(total, now.Time)

	var said Groups[remark]
	active := 0
	for _, s := range now.Ports {
		for _, r := range remarks(s) {
			said.Add(r, s.Name)
		}
		if isActive(s) {
			active++
		}
	}
	slices.SortStableFunc(said.Keys, func(a, b remark) int { return slices.Index(remarkOrder, a.label) - slices.Index(remarkOrder, b.label) })
	for _, r := range said.Keys {
		if ports := said.Of(r); len(ports) != active || r.style != plain {
			r.text = Fold(ports) + ": " + r.text
		}
		p.row(r.style, r.label, r.text)
	}
	p.failures(total, now.Time)
	fmt.Fprintln(p, "\n'saproxy status --port PORT' shows a port in full.")
}

func (p *page) portTable(ports []control.PortStatus) {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PORT\tSTATE\tLID\tSM\tQOS\tMASTER\tHITS\tMISSES\tHELD")
	for _, s := range ports {
		if !isActive(s) && !wasUsed(s) {
			fmt.Fprintf(table, "%s\t%s\t\t\t\t\t\t\t\n", Text(s.Name), Text(s.State))
			continue
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\t%s\t%s\t%s\t%s\n", Text(s.Name), Text(s.State), s.LID, s.SMLID, Text(s.QoS), coverage(s),
			Count(s.Hits), Count(s.Misses), Count(s.Entries+s.TablePaths))
	}
	table.Flush()
	fmt.Fprintln(p)
	for i, line := range slices.Collect(strings.Lines(b.String())) {
		look := plain
		if i == 0 {
			look = bold
		} else if !isActive(ports[i-1]) {
			look = bad
		}
		fmt.Fprintln(p, p.paint(look, strings.TrimSpace(line)))
	}
}

func coverage(s control.PortStatus) string {
	switch m := s.Master; {
	case m == nil:
		return "none"
	case !m.Vouched:
		return "away"
	case m.FullCoverage:
		return "full"
	}
	return "partial"
}

// sum returns the counts of all ports, as if they were one.
func sum(ports []control.PortStatus) (total control.PortStatus) {
	for _, s := range ports {
		total.Hits, total.Misses = total.Hits+s.Hits, total.Misses+s.Misses
		total.SAQueries, total.Saved = total.SAQueries+s.SAQueries, total.Saved+s.Saved
		total.SA.Timeouts += s.SA.Timeouts
		addEvidence(&total, s)
		total.Queries, total.Failures = append(total.Queries, s.Queries...), append(total.Failures, s.Failures...)
	}
	return total
}

// remark is a row without counts, so that those of several ports can be equal.
type remark struct {
	style       style
	label, text string
}

// remarkOrder has the worst first, as --watch cuts a long screen at the bottom.
var remarkOrder = []string{"SA", "DEGRADED", "warning", "storage", "master", "ways in"}

func remarks(s control.PortStatus) (said []remark) {
	if isActive(s) {
		said = append(said, remark{plain, "ways in", strings.Join(s.WaysIn, ", ")})
	}
	if s.SASilent {
		said = append(said, remark{bad, "SA", "SILENT"})
	}
	if m := s.Master; m != nil && m.Vouched {
		said = append(said, remark{plain, "master", fmt.Sprintf("LID %d", m.LID) + documents(m)})
	}
	if s.Storage != nil && s.Storage.Problems > 0 {
		said = append(said, remark{wary, "storage", "some I/O units were not read: see 'saproxy query storage'"})
	}
	for _, warning := range s.Warnings {
		said = append(said, remark{wary, "warning", warning})
	}
	for _, problem := range s.Degraded {
		said = append(said, remark{wary, "DEGRADED", problem})
	}
	return said
}
