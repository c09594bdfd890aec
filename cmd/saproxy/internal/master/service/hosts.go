package service

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// host is the ports that report under one name.
type host struct {
	name   string
	ports  int
	latest master.Node // the port that reported last
	hits   uint64
	// A host is silent, or elsewhere, if all of its ports are.
	silent, elsewhere    bool
	degraded, otherRules bool
	wrongKey             bool      // a port takes no key of this master's
	troubles             []trouble // the worst first
	evidence             []string
}

// trouble is what is wrong with a host. Its ports are named unless all have it.
type trouble struct{ text, ports string }

func (t trouble) String() string {
	if t.ports == "" {
		return t.text
	}
	return t.ports + ": " + t.text
}

// hostsOf returns a master's hosts by name.
func hostsOf(s master.Status) (hosts []host) {
	var names []string
	ports := map[string][]master.Node{}
	for _, n := range s.Nodes {
		name := cmp.Or(n.Name, n.GUID.String())
		if ports[name] == nil {
			names = append(names, name)
		}
		ports[name] = append(ports[name], n)
	}
	for _, name := range names {
		hosts = append(hosts, newHost(name, ports[name], s.Rules, s.Key))
	}
	return hosts
}

func newHost(name string, ports []master.Node, rules, key string) host {
	h := host{name: name, ports: len(ports), silent: true, elsewhere: true, evidence: evidenceOfHost(ports)}
	var having view.Groups[string] // the ports, by trouble
	rank := map[string]int{}
	for _, n := range ports {
		if !n.LastContact.Before(h.latest.LastContact) {
			h.latest = n
		}
		h.silent, h.elsewhere = h.silent && n.Silent, h.elsewhere && n.Elsewhere
		if !n.Silent {
			h.hits += n.Hits
			h.wrongKey = h.wrongKey || len(n.Keys) > 0 && !slices.Contains(n.Keys, key)
			h.degraded, h.otherRules = h.degraded || n.Degraded != "" || n.Denying, h.otherRules || n.Rules != rules
		}
		for i, text := range troublesOf(n, rules) {
			having.Add(text, cmp.Or(n.Port, fmt.Sprint("LID ", n.LID))) // earlier releases do not name the port
			rank[text] = max(rank[text], i)
		}
	}
	slices.SortStableFunc(having.Keys, func(a, b string) int { return rank[a] - rank[b] })
	for _, text := range having.Keys {
		t := trouble{text: text}
		if some := having.Of(text); len(some) < len(ports) {
			t.ports = view.Fold(some)
		}
		h.troubles = append(h.troubles, t)
	}
	return h
}

func troublesOf(n master.Node, rules string) []string {
	if n.Silent {
		return []string{"silent"}
	}
	troubles := slices.Clone(n.Problems)
	if len(troubles) == 0 && n.Degraded != "" { // from a master of an earlier release
		troubles = []string{n.Degraded}
	}
	if n.Denying {
		troubles = append(troubles, "its rules have just denied queries")
	}
	if n.Rules != rules {
		troubles = append(troubles, "other rules: "+cmp.Or(n.Rules, "none"))
	}
	return troubles
}

// census counts a fleet's hosts, or its ports. All but Silent are of those in contact.
type census struct {
	InContact, Silent, Degraded, OtherRules int
	Asking                                  int // that would get a flush
}

func (c *census) add(silent, elsewhere, degraded, otherRules bool) {
	if silent {
		c.Silent++
		return
	}
	count := map[bool]int{true: 1}
	c.InContact++
	c.Asking += count[!elsewhere]
	c.Degraded += count[degraded]
	c.OtherRules += count[otherRules]
}

func countHosts(hosts []host) (c census) {
	for _, h := range hosts {
		c.add(h.silent, h.elsewhere, h.degraded, h.otherRules)
	}
	return c
}

func countPorts(s master.Status) (c census) {
	for _, n := range s.Nodes {
		c.add(n.Silent, n.Elsewhere, n.Degraded != "", n.Rules != s.Rules)
	}
	return c
}

// passedOver reports whether nodes ask another master: none asks this one, which stands by
// or had nodes before the SM moved.
func passedOver(s master.Status) bool {
	return countPorts(s).Asking == 0 && (s.Standby || slices.ContainsFunc(s.Nodes, func(n master.Node) bool { return n.Elsewhere }))
}

// unasked says why a master is passed over.
func unasked(s master.Status) string {
	return "no node has asked this master since the SM moved to " + smHost(s)
}

// smHost names the host of the active SM.
func smHost(s master.Status) string {
	if s.SMHost == "" {
		return fmt.Sprintf("the host of the SM at LID %d", s.SMLID)
	}
	return fmt.Sprintf("%s, the host of the SM at LID %d", s.SMHost, s.SMLID)
}
