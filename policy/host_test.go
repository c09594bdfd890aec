package policy

import (
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

func TestARuleAppliesOnItsHosts(t *testing.T) {
	q := Query{Request: mad.NewRequest(mad.Get, mad.AttrPathRecord, 0, nil)}
	for _, c := range []struct {
		globs, host string
		want        bool
	}{
		{"gpu0*", "gpu07", true},
		{"gpu0*", "gpu17", false},
		{"gpu0*", "biggpu07", false},
		{"gpu07", "GPU07.hpc.example.org", true},
		{"GPU0?", "gpu07", true},
		{"*.hpc.example.org", "gpu07.hpc.example.org", true},
		{"*.hpc.example.org", "gpu07", false},
		{"login1 gpu0[1-4]", "gpu04", true},
		{"login1 gpu0[1-4]", "gpu05", false},
		{"gpu0[!1-4]", "gpu05", true},
		{"gpu0[!1-4]", "gpu04", false},
		{"*", "", false},
	} {
		match := Match{Hosts: strings.Fields(c.globs)}
		rules := mustRules(t, Rule{Match: match, Action: Deny})
		here := rules.OnHost(c.host)
		if got := here.Decide(q).Action == Deny; got != c.want || match.AppliesOn(c.host) != c.want || here.Explain(q)[0].Matched != c.want {
			t.Errorf("%q on %q: matched %v, want %v", c.globs, c.host, got, c.want)
		}
		if rules.Decide(q).Action == Deny {
			t.Errorf("%q matches on no host in particular", c.globs)
		}
	}
	for _, bad := range []string{"", "gpu[0", "gpu*[", `gpu\`} {
		if _, err := NewRules(Rule{Match: Match{Hosts: []string{bad}}}); err == nil {
			t.Errorf("%q passes for a glob", bad)
		}
	}
}

func TestUnreachableOnHosts(t *testing.T) {
	for _, c := range []struct {
		earlier, later string
		unreachable    bool
	}{
		{"gpu0*", "", false}, // a few nodes first, and the old rule for the rest
		{"", "gpu0*", true},
		{"gpu*", "gpu0* gpu17", true},
		{"gpu0*", "gpu*", false},
		{"gpu?", "gpu*", false},
		{"gpu0[1-4]", "gpu0[1-4] gpu02", true},
		{"gpu0*", "gpu01 login1", false},
	} {
		rules := mustRules(t, Rule{Match: Match{Hosts: strings.Fields(c.earlier)}}, Rule{Match: Match{Hosts: strings.Fields(c.later)}})
		if got := rules.Unreachable(); (len(got) > 0) != c.unreachable {
			t.Errorf("%q after %q: %v", c.later, c.earlier, got)
		}
	}
}
