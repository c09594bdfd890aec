package service

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

const (
	listedNodes = 10 // so that the status of any fleet fits a screen
	listedKinds = 3  // of versions and policies
)

// summary counts a fleet's nodes. All but Silent are of those in contact.
type summary struct {
	InContact, Silent, Degraded, OtherRules int
	Hits                                    uint64
	Versions, Policies                      map[string]int
}

func summarize(s master.Status) summary {
	sum := summary{Versions: map[string]int{}, Policies: map[string]int{}}
	for _, n := range s.Nodes {
		if n.Silent {
			sum.Silent++
			continue
		}
		sum.InContact++
		sum.Hits += n.Hits
		sum.Versions[n.Version]++
		sum.Policies[n.Policy]++
		if n.Degraded != "" {
			sum.Degraded++
		}
		if n.Rules != s.Rules {
			sum.OtherRules++
		}
	}
	return sum
}

// PrintStatus writes a master's status for people. Of a large fleet it lists only some
// nodes that need attention, unless all is set.
func PrintStatus(out io.Writer, s master.Status, now time.Time, all bool) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(label, format string, args ...any) {
		fmt.Fprintf(w, "%s\t%s\n", label, view.Text(fmt.Sprintf(format, args...)))
	}
	row("master", "%s on %s, up %s, key %s", s.Version, s.Port, view.Age(now.Sub(s.Started)), s.Key)
	if s.Watching {
		row("watching", "the SM at LID %d (%v), %s", s.SMLID, s.SM, view.Plural(s.Ports, "port", "ports"))
	} else {
		row("NOT WATCHING", "so nodes work alone: %s", s.Problem)
	}
	if s.FullCoverage {
		row("coverage", "full: %s", strings.Join(s.Sees, ", "))
	} else {
		row("coverage", "partial, so nodes keep cache.ttl. It sees: %s", cmp.Or(strings.Join(s.Sees, ", "), "nothing"))
	}
	for _, topic := range slices.Sorted(maps.Keys(s.Limits)) {
		row("  not", "%s: %s", topic, s.Limits[topic])
	}
	if s.Classes > 0 {
		row("classes", "%s of ServiceIDs", view.Count(s.Classes))
	} else {
		row("classes", "none: %s", s.NoClasses)
	}
	row("rules", "%s", cmp.Or(s.Rules, "none"))
	c := s.Changes
	row("changes", "%s named, %s, everything %s", view.Plural(c.Ports, "port", "ports"), view.Plural(c.Recheck, "recheck", "rechecks"), view.Plural(c.Everything, "time", "times"))
	if c.Everything > 0 {
		row("  last", "%s ago: %s", view.Age(now.Sub(c.LastEverything)), c.Reason)
	}
	r := s.Requests
	row("requests", "%s, %s refused, %s dropped", view.Plural(r.Vouchers, "voucher", "vouchers"), view.Count(r.Refused), view.Count(r.Limited+r.Overload+r.Malformed))
	sum := summarize(s)
	row("nodes", "%s in contact, %s silent, %s degraded, %s with other rules; %s", view.Count(sum.InContact),
		view.Count(sum.Silent), view.Count(sum.Degraded), view.Count(sum.OtherRules), view.Plural(sum.Hits, "hit", "hits"))
	if len(s.Nodes) > listedNodes {
		row("versions", "%s", commonest(sum.Versions))
		row("policies", "%s", commonest(sum.Policies))
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return printNodes(out, s, now, all)
}

// commonest writes the most frequent values with their counts.
func commonest(counts map[string]int) string {
	values := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	var parts []string
	for _, v := range values[:min(len(values), listedKinds)] {
		parts = append(parts, fmt.Sprintf("%s (%s)", cmp.Or(v, "none"), view.Count(counts[v])))
	}
	if len(values) > listedKinds {
		parts = append(parts, fmt.Sprintf("and %s more", view.Count(len(values)-listedKinds)))
	}
	return strings.Join(parts, ", ")
}

func printNodes(out io.Writer, s master.Status, now time.Time, all bool) error {
	nodes := s.Nodes
	if !all && len(nodes) > listedNodes {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(n master.Node) bool { return trouble(n, s) == "" })
		nodes = nodes[:min(len(nodes), listedNodes)]
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(nodes) > 0 {
		fmt.Fprintln(w, "\nNODE\tLID\tVERSION\tPOLICY\tHITS\tCONTACT\tSTATE")
	}
	for _, n := range nodes {
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\t%s ago\t%s\n", view.Text(cmp.Or(n.Name, n.GUID.String())), n.LID, view.Text(n.Version),
			cmp.Or(n.Policy, "none"), view.Count(n.Hits), view.Age(now.Sub(n.LastContact)), view.Text(cmp.Or(trouble(n, s), "ok")))
	}
	if len(nodes) < len(s.Nodes) {
		fmt.Fprintf(w, "--all lists the other %s\n", view.Plural(len(s.Nodes)-len(nodes), "node", "nodes"))
	}
	return w.Flush()
}

func trouble(n master.Node, s master.Status) string {
	switch {
	case n.Silent:
		return "silent"
	case n.Degraded != "":
		return n.Degraded
	case n.Rules != s.Rules:
		return "other rules: " + cmp.Or(n.Rules, "none")
	}
	return ""
}
