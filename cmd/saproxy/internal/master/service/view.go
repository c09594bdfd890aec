package service

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// These keep the status of any fleet to a screen.
const (
	listedHosts    = 10
	listedTroubles = 5
	listedKinds    = 3 // of versions and policies
)

// screen is a master's status on its way to a terminal.
type screen struct {
	strings.Builder
	view.Terminal
	master.Status
	now time.Time
}

func (s *screen) row(label, format string, args ...any) {
	const labelWidth = 10
	head := fmt.Sprintf("%-*s", labelWidth, label+"  ")
	fmt.Fprintln(s, head+s.Wrap(view.Text(fmt.Sprintf(format, args...)), len(head)))
}

// PrintStatus writes a master's status for people. Of a large fleet it names only the hosts
// that need attention, unless all is set.
func PrintStatus(out io.Writer, t view.Terminal, status master.Status, now time.Time, all bool) error {
	s := &screen{Terminal: t, Status: status, now: now}
	s.row("master", "%s on %s, up %s, key %s", s.Version, s.Port, view.Age(now.Sub(s.Started)), s.Key)
	if s.Watching {
		s.row("watching", "the SM at LID %d (%s), %s", s.SMLID, cmp.Or(s.SMHost, s.SM.String()), view.Plural(s.Ports, "port", "ports"))
	} else {
		s.row("NOT WATCHING", "so nodes work alone: %s", s.Problem)
	}
	if standsBy(status) {
		s.row("standby", "nodes ask the master on %s", smHost(status))
	} else {
		if passedOver(status) {
			s.row("UNUSED", "%s", unasked(status))
		}
		s.coverage()
		s.sharing()
	}
	s.row("rules", "%s", cmp.Or(s.Rules, "none"))
	s.counts()
	hosts := hostsOf(status)
	if !passedOver(status) || all { // else their last reports are out of date
		s.census(hosts)
		s.evidence()
		if all || len(hosts) <= listedHosts {
			s.hostTable(hosts, all)
		} else {
			s.troubles(hosts)
		}
	}
	_, err := io.WriteString(out, s.String())
	return err
}

func (s *screen) coverage() {
	if s.FullCoverage {
		s.row("coverage", "full: %s", strings.Join(s.Sees, ", "))
	} else {
		s.row("coverage", "partial, so nodes keep cache.ttl. It sees: %s", cmp.Or(strings.Join(s.Sees, ", "), "nothing"))
	}
	// One cause often limits several topics.
	type limit struct{ why, fix string }
	var topics view.Groups[limit]
	for _, topic := range slices.Sorted(maps.Keys(s.Limits)) {
		topics.Add(limit{s.Limits[topic], s.Fixes[topic]}, topic)
	}
	for _, l := range topics.Keys {
		s.row("  not", "%s: %s", strings.Join(topics.Of(l), ", "), l.why)
		if l.fix != "" {
			s.row("", "fix: %s", l.fix)
		}
	}
	if s.EditPending != "" {
		s.row("pending", "the SM is not known to have loaded %s as it is now", s.EditPending)
	}
	if s.Classes > 0 {
		s.row("classes", "%s of ServiceIDs", view.Count(s.Classes))
	} else if s.NoClasses != "" {
		s.row("classes", "none: %s", s.NoClasses)
	}
}

func (s *screen) sharing() {
	switch sharing := s.Sharing; {
	case sharing == nil:
	case sharing.Ended:
		s.row("NOT SHARING", "until the master is restarted, as %s", sharing.Off)
	case sharing.Off != "":
		s.row("sharing", "off: %s", sharing.Off)
	default:
		s.row("sharing", "%s in %s, which cover %.1f%% of all pairs", view.Plural(sharing.Kinds, "kind", "kinds"),
			view.Plural(sharing.Tables, "table", "tables"), math.Floor(1000*sharing.Covered)/10)
		if sharing.Audited > 0 {
			s.row("  audit", "%s compared with the SA's, last %s ago", view.Plural(sharing.Audited, "path", "paths"), view.Age(s.now.Sub(sharing.LastAudit)))
		}
	}
}

func (s *screen) counts() {
	c, r := s.Changes, s.Requests
	dropped := fmt.Sprintf("a port's paths %s, everything %s", view.Plural(c.Ports, "time", "times"), view.Plural(c.Everything, "time", "times"))
	if c.Recheck > 0 {
		dropped += ", and had " + view.Plural(c.Recheck, "recheck", "rechecks")
	}
	s.row("changes", "nodes dropped %s: see 'saproxy fleet log'", dropped)
	if c.Everything > 0 {
		s.row("  last", "%s ago: %s", view.Age(s.now.Sub(c.LastEverything)), c.Reason)
	}
	s.row("requests", "%s, %s refused, %s dropped", view.Plural(r.Vouchers, "voucher", "vouchers"), view.Count(r.Refused), view.Count(r.Limited+r.Overload+r.Malformed))
}

func (s *screen) census(hosts []host) {
	var hits uint64
	versions, policies := map[string]int{}, map[string]int{}
	for _, h := range hosts {
		if !h.silent {
			hits += h.hits
			versions[h.latest.Version]++
			policies[h.latest.Policy]++
		}
	}
	c := countHosts(hosts)
	s.row("hosts", "%s in contact (%s), %s silent, %s degraded, %s with other rules; %s", view.Count(c.InContact),
		view.Plural(countPorts(s.Status).InContact, "port", "ports"), view.Count(c.Silent), view.Count(c.Degraded), view.Count(c.OtherRules), view.Plural(hits, "hit", "hits"))
	if len(hosts) > listedHosts && c.InContact > 0 {
		s.row("versions", "%s", commonest(versions))
		s.row("policies", "%s", commonest(policies))
	}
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

// hostTable gives each host a line. Its troubles follow below it, where there is room for them.
func (s *screen) hostTable(hosts []host, allTroubles bool) {
	if len(hosts) == 0 {
		return
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tPORTS\tVERSION\tPOLICY\tHITS\tCONTACT\tSTATE")
	for _, h := range hosts {
		state := "ok"
		if h.silent {
			state = "silent"
		} else if len(h.troubles) > 0 {
			state = "degraded"
		}
		state = strings.Join(append([]string{state}, h.evidence...), ", ")
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s ago\t%s\n", view.Text(h.name), h.ports, view.Text(h.latest.Version),
			cmp.Or(h.latest.Policy, "none"), view.Count(h.hits), view.Age(s.now.Sub(h.latest.LastContact)), state)
	}
	table.Flush()
	lines := slices.Collect(strings.Lines(b.String()))
	s.WriteString("\n" + lines[0])
	for i, h := range hosts {
		s.WriteString(lines[i+1])
		for _, t := range h.troubles {
			text := t.String()
			if more := len(h.troubles) - 1; more > 0 && !allTroubles {
				text += fmt.Sprintf(" (and %d more)", more)
			}
			if !h.silent {
				fmt.Fprintln(s, "  "+s.Wrap(view.Text(text), 2))
			}
			if !allTroubles {
				break
			}
		}
	}
}

// troubles names the hosts together whose worst trouble is the same, on whichever ports. A wrong
// key comes first, and then the commonest.
func (s *screen) troubles(hosts []host) {
	var having view.Groups[string]
	ports, weight := map[string]string{}, map[string]int{}
	for _, h := range hosts {
		if len(h.troubles) == 0 {
			continue
		}
		worst := h.troubles[0]
		if others, seen := ports[worst.text]; seen && others != worst.ports {
			worst.ports = "on some ports"
		}
		having.Add(worst.text, h.name)
		ports[worst.text] = worst.ports
		if weight[worst.text]++; h.wrongKey {
			weight[worst.text] += len(hosts)
		}
	}
	troubles := having.Keys
	slices.SortStableFunc(troubles, func(a, b string) int { return weight[b] - weight[a] })
	fmt.Fprintln(s)
	for _, text := range troubles[:min(len(troubles), listedTroubles)] {
		s.row(view.Plural(len(having.Of(text)), "host", "hosts"), "%s: %v", shortList(having.Of(text)), trouble{text, ports[text]})
	}
	if more := len(troubles) - listedTroubles; more > 0 {
		fmt.Fprintf(s, "And %s. ", view.Plural(more, "further trouble", "further troubles"))
	}
	fmt.Fprintln(s, "--all lists each host, with all of its troubles.")
}
