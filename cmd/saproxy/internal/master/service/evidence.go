package service

import (
	"cmp"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/proxy"
)

// evidence is the sum of what the ports in contact tell of their caches and rules.
type evidence struct {
	denied, comparisons, differences uint64
	lastDenied                       time.Time
	shadow                           proxy.ShadowStatus

	// Hosts, by name.
	denying, differing, inShadow, wouldDiffer, wouldDeny []string
	byKey                                                map[string][]string
}

// evidenceOf expects the nodes in the order of their names.
func evidenceOf(s master.Status) evidence {
	e := evidence{byKey: map[string][]string{}}
	for _, n := range s.Nodes {
		if n.Silent {
			continue
		}
		name := cmp.Or(n.Name, n.GUID.String())
		with := func(hosts []string, when bool) []string {
			if when && (len(hosts) == 0 || hosts[len(hosts)-1] != name) {
				return append(hosts, name)
			}
			return hosts
		}
		e.denied, e.comparisons, e.differences = e.denied+n.Denied, e.comparisons+n.Comparisons, e.differences+n.Differences
		e.denying, e.differing = with(e.denying, n.Denied > 0), with(e.differing, n.Differences > 0)
		if n.LastDenied.After(e.lastDenied) {
			e.lastDenied = n.LastDenied
		}
		if shadow := n.Shadow; shadow != nil {
			view.AddShadow(&e.shadow, shadow)
			e.inShadow, e.wouldDiffer, e.wouldDeny = with(e.inShadow, true), with(e.wouldDiffer, shadow.WouldDiffer > 0), with(e.wouldDeny, shadow.WouldDeny > 0)
		}
		for _, key := range n.Keys {
			e.byKey[key] = with(e.byKey[key], true)
		}
	}
	return e
}

// evidence shows the sums, and names the hosts that have denied or differed.
func (s *screen) evidence() {
	e := evidenceOf(s.Status)
	on := func(hosts []string) string { return view.Plural(len(hosts), "host", "hosts") + ": " + shortList(hosts) }
	if _, own := e.byKey[s.Key]; len(e.byKey) > 1 || len(e.byKey) == 1 && !own { // as during a rotation
		takers := map[string]int{}
		for key, hosts := range e.byKey {
			takers[key] = len(hosts)
		}
		s.row("keys", "%s", commonest(takers))
	}
	if e.denied > 0 {
		last := ""
		if !e.lastDenied.IsZero() {
			last = ", the last " + view.Age(s.now.Sub(e.lastDenied)) + " ago"
		}
		s.row("DENIED", "%s by rules%s, on %s", view.Plural(e.denied, "query", "queries"), last, on(e.denying))
	}
	if e.differences > 0 {
		s.row("compared", "%s, on %s", view.Compared(e.comparisons, e.differences), on(e.differing))
	} else if e.comparisons > 0 {
		s.row("compared", "%s", view.Compared(e.comparisons, 0))
	}
	if len(e.inShadow) > 0 {
		s.row("shadow", "on %s: %s", view.Plural(len(e.inShadow), "host", "hosts"), view.Shadow(&e.shadow))
	}
	if len(e.wouldDiffer) > 0 {
		s.row("", "would have differed on %s", on(e.wouldDiffer))
	}
	if len(e.wouldDeny) > 0 {
		s.row("", "would have denied on %s", on(e.wouldDeny))
	}
}

// evidenceOfHost says what a host has counted that its line in the table does not show.
func evidenceOfHost(ports []master.Node) (remarks []string) {
	e := evidenceOf(master.Status{Nodes: ports})
	add := func(n uint64, what string) {
		if n > 0 {
			remarks = append(remarks, view.Count(n)+" "+what)
		}
	}
	add(e.denied, "denied")
	add(e.differences, "differed")
	if len(e.inShadow) > 0 {
		remarks = append(remarks, "shadow")
	}
	add(e.shadow.WouldDiffer, "would differ")
	return remarks
}
