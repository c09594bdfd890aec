package service

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
)

func TestADryRunCountsHosts(t *testing.T) {
	var nodes []master.Node
	for i := range 2 * 20 { // two ports each
		n := master.Node{Name: fmt.Sprintf("gpu%02d", i/2), Silent: i/2 == 19}
		n.OldProtocol = i/2 == 3
		nodes = append(nodes, n)
	}
	const tenant = "[[rule]]\nname = 'tenant'\naction = 'deny'\nmatch.client = 'rdma_cm'\n"
	old, _ := config.ParseRules("", []byte(tenant+"match.pkey = 0x8010\n"))
	for text, want := range map[string]string{
		tenant + "match.pkey = 0x8010 # as it was\n": "rules: 1 rule, 0 warnings; a reload would change 0 of 19 nodes in contact. Nothing was applied.\n",

		tenant + "#match.pkey = 0x8010\n": `rules:1: "tenant" denies every path lookup of rdma_cm that no earlier rule takes, so its connections fail
"tenant" loses match.pkey, and so denies queries that it did not
on 19 nodes: "tenant" loses match.pkey
rules: 1 rule, 2 warnings; a reload would change 19 of 19 nodes in contact. Nothing was applied.
`,
		tenant + "match.pkey = 0x8010\n[[rule]]\nname = 'try'\nttl = '1h'\nmatch.host = 'gpu[00-09]'\n[[rule]]\nmatch.host = 'gup1*'\n[[rule]]\nmatch.host = 'gpu10.ib'\n": `the release on 1 node cannot read match.host, and would keep the rules that it has: gpu03
rules:10: match.host fits no node in contact
rules:12: match.host has a domain, and the master knows its nodes without one, so more may change than is shown
on 9 nodes (gpu[00-02,04-09]): "try" is new (cache)
rules: 4 rules, 3 warnings; a reload would change 9 of 19 nodes in contact. Nothing was applied.
`,
	} {
		set, err := config.ParseRules("rules", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		d := preview(old, rulesFile{set, "rules", []byte(text)}, nodes)
		for _, w := range d.Warnings {
			fmt.Fprintln(&got, w)
		}
		PrintDryRun(&got, d)
		if diff := cmp.Diff(want, got.String()); diff != "" {
			t.Error(diff)
		}
	}
}
