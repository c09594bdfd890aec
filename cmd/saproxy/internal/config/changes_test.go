package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/policy"
)

func TestChangesOnAHost(t *testing.T) {
	rules := func(text string) RuleSet {
		return mustParse(t, strings.NewReplacer("|", "\n[[rule]]\n", ";", "\n").Replace(text)).RuleSet
	}
	const tenant = "|name='t'; action='deny'; match.client='rdma_cm'"
	for _, c := range []struct{ old, next, want string }{
		{"|ttl='1h'", "|# a comment; ttl='60m'", `[]`},
		{"", "|name='a'; match.host='gpu0*'; sl=1", `[{"a" is new (cache) false}]`},
		{"", "|match.host='login*'; sl=1", `[]`},
		{"|match.host='gpu0*'; sl=1", "|sl=1", `[]`},
		{"|sl=1", "|match.host='login*'; sl=1", `[{"rule 1" goes (cache) false}]`},
		{"|sl=1|sl=2", "|ttl='1h'|sl=1|sl=2", `[{"rule 1" is new (cache) false}]`},
		{"|sl=1", "|sl=2; ttl='1h'", `[{"rule 1" gains ttl, changes its sl false}]`},
		{"|name='a'; sl=1|name='b'; sl=2", "|name='b'; sl=2|name='a'; sl=1", `[{"a" now comes after "b" false}]`},
		{tenant + "; match.pkey=0x8010", tenant + "; #match.pkey=0x8010", `[{"t" loses match.pkey true}]`},
		{tenant, tenant + "; match.pkey=0x8010", `[{"t" gains match.pkey false}]`},
		{"|name='a'", "|name='a'; action='deny'", `[{"a" changes from cache to deny true}]`},
	} {
		if got := fmt.Sprint(rules(c.old).ChangesOn("gpu07", rules(c.next))); got != c.want {
			t.Errorf("from %s to %s: %s, want %s", c.old, c.next, got, c.want)
		}
	}
}

// A field that is added to a rule must not change unseen.
func TestEveryFieldOfARuleIsCompared(t *testing.T) {
	const nameMatchAndHosts, sharingAKey = 3, 1
	if fields := reflect.TypeFor[policy.Rule]().NumField() + reflect.TypeFor[policy.Match]().NumField(); fields-nameMatchAndHosts-sharingAKey != len(ruleKeys) {
		t.Errorf("a rule has %d fields, and ruleKeys %d", fields, len(ruleKeys))
	}
}
