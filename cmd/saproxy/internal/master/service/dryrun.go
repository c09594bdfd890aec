package service

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// DryRunCall is no argument of ReloadCall, which an older master would ignore, and then reload.
var DryRunCall = control.Call[control.None, DryRun]{Name: "fleet-reload-dry-run"}

// DryRun is what a reload would do. A node is a host, with all its ports.
type DryRun struct {
	Reloaded
	Nodes   int      `json:"nodes"`   // in contact
	Changed int      `json:"changed"` // those of them on which anything would change
	Changes []Change `json:"changes"`
}

// Change is one change of the rules, and where it would happen.
type Change struct {
	Change string   `json:"change"` // for people; its wording may change
	Nodes  int      `json:"nodes"`
	Hosts  []string `json:"hosts"`
}

func (s *service) dryRun() (DryRun, error) {
	if s.Rules == "" {
		return DryRun{}, control.Errorf(control.Invalid, "the master has no rules to try: start it with --rules FILE")
	}
	s.reloading.Lock()
	defer s.reloading.Unlock()
	next, err := s.readRules()
	if err != nil {
		return DryRun{}, control.Errorf(control.Invalid, "%v", err)
	}
	old, err := config.ParseRules("the rules in force", s.post.rules())
	if err != nil {
		return DryRun{}, err
	}
	return preview(old, next, s.post.status().Nodes), nil
}

// preview works out what next would change on the nodes that are in contact.
func preview(old config.RuleSet, next rulesFile, nodes []master.Node) DryRun {
	oldRelease := map[string]bool{} // by host
	for _, n := range nodes {
		if !n.Silent {
			oldRelease[cmp.Or(n.Name, n.GUID.String())] = n.OldProtocol
		}
	}
	hosts := slices.Sorted(maps.Keys(oldRelease))
	d := DryRun{Reloaded: next.result(), Nodes: len(hosts), Changes: []Change{}}

	var where view.Groups[config.RuleChange]
	var left []string
	alike := map[string][]config.RuleChange{} // by the rules that apply
	for _, host := range hosts {
		if oldRelease[host] && next.HasHosts() {
			left = append(left, host)
			continue
		}
		key := fmt.Sprint(old.Applying(host), next.Applying(host))
		if _, known := alike[key]; !known {
			alike[key] = old.ChangesOn(host, next.RuleSet)
		}
		for _, c := range alike[key] {
			where.Add(c, host)
		}
		d.Changed += min(1, len(alike[key]))
	}
	if len(hosts) == 0 { // as on a standby
		where.Keys = old.ChangesOn("", next.RuleSet)
	}
	for _, c := range where.Keys {
		d.Changes = append(d.Changes, Change{c.Text, len(where.Of(c)), append([]string{}, where.Of(c)...)})
		if c.DeniesMore {
			d.Warnings = append(d.Warnings, c.Text+", and so denies queries that it did not")
		}
	}
	if len(left) > 0 {
		d.Warnings = append(d.Warnings, fmt.Sprintf("the release on %s cannot read match.host, and would keep the rules that it has: %s",
			view.Plural(len(left), "node", "nodes"), shortList(left)))
	}
	d.Warnings = append(d.Warnings, next.unmatchedHosts(hosts)...)
	return d
}

// unmatchedHosts warns of each rule that is for none of the hosts, or may be for more than they show.
func (f rulesFile) unmatchedHosts(hosts []string) (warnings []string) {
	for i, r := range f.RuleList {
		switch globs := r.Match.Hosts; {
		case strings.Contains(strings.Join(globs, ""), "."):
			warnings = append(warnings, f.at(f.RuleLines[i], "match.host has a domain, and the master knows its nodes without one, so more may change than is shown"))
		case len(globs) > 0 && !slices.ContainsFunc(hosts, r.Match.AppliesOn):
			warnings = append(warnings, f.at(f.RuleLines[i], "match.host fits no node in contact"))
		}
	}
	return warnings
}

// PrintDryRun writes the changes, and then what they add up to.
func PrintDryRun(out io.Writer, d DryRun) error {
	for _, c := range d.Changes {
		where := view.Plural(c.Nodes, "node", "nodes")
		if 0 < c.Nodes && c.Nodes < d.Nodes {
			where += " (" + shortList(c.Hosts) + ")"
		}
		fmt.Fprintln(out, view.Text("on "+where+": "+c.Change))
	}
	_, err := fmt.Fprintf(out, "%s: %s, %s; a reload would change %s of %s in contact. Nothing was applied.\n", view.Text(d.File),
		view.Plural(d.Rules, "rule", "rules"), view.Plural(len(d.Warnings), "warning", "warnings"), view.Count(d.Changed), view.Plural(d.Nodes, "node", "nodes"))
	return err
}
