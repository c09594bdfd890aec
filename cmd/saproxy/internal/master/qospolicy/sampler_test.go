package qospolicy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// tenants are 1,000 limited members of the default partition, in partitions of ten.
func tenants() (ports []Port) {
	for i := range 1000 {
		ports = append(ports, Port{GUID: mad.GUID(1 + i), Description: fmt.Sprint("Host", i), Number: 1, PKeys: []mad.PKey{0x7fff, mad.PKey(0x8100 + i/10)}})
	}
	return ports
}

const grouped = `port-groups
port-group
name: g
port-name: Host5/P1
port-guid: 700-701
end-port-group
end-port-groups
qos-levels
qos-level
name: fast
sl: 7
end-qos-level
end-qos-levels
qos-ulps
any, service-id 10-20 : 1
any, service-id 10-21 : 2
any, pkey 0x8142 : 3
default : 4
end-qos-ulps
qos-match-rules
qos-match-rule
destination: G
qos-class: 9
qos-level-name: FAST
end-qos-match-rule
end-qos-match-rules
`

func TestEachRuleAndPartitionHasQueriesThatOutlastAReboot(t *testing.T) {
	p := Parse([]byte(grouped))
	s := NewSampler(tenants(), []*Policy{p})
	groups := map[string][]Query{}
	for _, q := range s.ForRules() {
		sl, _ := p.SL(q)
		groups[fmt.Sprint("SL ", sl)] = append(groups[fmt.Sprint("SL ", sl)], q)
	}
	for _, q := range s.ForPartitions() {
		groups[q.PKey.String()] = append(groups[q.PKey.String()], q)
	}
	if len(groups) != 5+100 {
		t.Errorf("%d rules and partitions have queries", len(groups))
	}
	for name, queries := range groups {
		for _, rebooting := range []mad.GUID{queries[0].From.GUID, queries[0].To.GUID} {
			if !slices.ContainsFunc(queries, func(q Query) bool { return q.From.GUID != rebooting && q.To.GUID != rebooting }) {
				t.Errorf("%s: all queries need port %d", name, rebooting)
			}
		}
		if i := slices.IndexFunc(queries, func(q Query) bool { return q.From.PKeys[1] != q.To.PKeys[1] }); i >= 0 {
			t.Errorf("%s: %+v has no path", name, queries[i])
		}
	}
}

func TestQueriesThatTellTwoVersionsApart(t *testing.T) {
	for edit, tells := range map[[2]string]bool{
		{"sl: 7", "sl: 6"}: true, {"10-21", "10-22"}: true, {"700-701", "700-702"}: true, {"Host5", "Host6"}: true, {"0x8142", "0x143"}: true,
		{"700-701", "700-701,5000"}: false, {"sl: 7", "sl: 7\nmtu-limit: 2"}: false, {"default :", "oops"}: false,
	} {
		a, b := Parse([]byte(grouped)), Parse([]byte(strings.Replace(grouped, edit[0], edit[1], 1)))
		s, found := NewSampler(tenants(), []*Policy{a, b}), false
		for range 5 { // the draws are random, and finding none is safe
			found = found || s.Telling(a, b) != nil
		}
		if found != tells || a.Equal(b) {
			t.Errorf("%q: told apart %v, equal %v", edit, found, a.Equal(b))
		}
	}
}
