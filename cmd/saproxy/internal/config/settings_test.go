package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/mad"
)

// A field that is added to the engine's configuration needs a key, or a reason to have none.
func TestEveryFieldHasAKey(t *testing.T) {
	keyless := []string{"RuleSet", "Engine.Policy", "Engine.Logger", "Engine.Agent", "Engine.Master"}
	var c Config
	var visit func(name string, v reflect.Value)
	visit = func(name string, v reflect.Value) {
		switch {
		case slices.Contains(keyless, name), slices.ContainsFunc(c.settings(), func(s setting) bool { return s.field.Addr().Equal(v.Addr()) }):
		case v.Kind() == reflect.Struct:
			for field, value := range v.Fields() {
				visit(strings.TrimPrefix(name+"."+field.Name, "."), value)
			}
		default:
			t.Errorf("no key sets %s", name)
		}
	}
	visit("", reflect.ValueOf(&c).Elem())
}

func TestReloadKeepsWhatTakesARestart(t *testing.T) {
	const live = "access.group = 'rdma'\ncache.ttl = '1h'\nmaster.address = ['fe80::1', 12]\n[[rule]]\nname = 'new'"
	started := mustParse(t, "sa.retries = 9")
	inForce, restart := started.Reload(mustParse(t, "steer.m_key = 1\nagent.mode = 'off'\n"+live))
	if want := []string{"agent.mode", "sa.retries", "steer.m_key"}; !slices.Equal(restart, want) {
		t.Errorf("waiting for a restart: %q, want %q", restart, want)
	}
	if diff := cmp.Diff(mustParse(t, "sa.retries = 9\n\n"+live), inForce, allFields); diff != "" {
		t.Error(diff)
	}
}

func TestDigestFollowsTheMeaning(t *testing.T) {
	seen := map[mad.Digest]string{}
	for _, alike := range [][]string{
		{"", "# nothing\n[cache]\nttl = '600s'", "steer.m_key = 7\nsa.key = 1"},
		{"cache.ttl = '1d'", "[cache]\r\nttl = '24h'"},
		{"cache.serve_stale = '1d'"},
		{"master.public_key = 'a.pub'", "master.public_key = ['a.pub']"},
		{"master.public_key = ['a.pub', 'b.pub']"},
		{"[[rule]]\nmatch.host = 'gpu0*'"},
		{"[[rule]]\nmatch.host = 'gpu1*'"},
		{"[[rule]]\nmatch.tcp_port = 988\nsl = 1", "\n[[rule]]\nsl = 0x1\nmatch = {service_id = 0x10603dc}"},
		{"[[rule]]\nmatch.tcp_port = 988\nsl = 2"},
		{readFixture(t)},
	} {
		digest := mustParse(t, alike[0]).Digest()
		if other, taken := seen[digest]; taken {
			t.Errorf("%q and %q have one digest", other, alike[0])
		}
		seen[digest] = alike[0]
		for _, text := range alike[1:] {
			if mustParse(t, text).Digest() != digest {
				t.Errorf("%q and %q have different digests", alike[0], text)
			}
		}
	}
}

func TestWarnings(t *testing.T) {
	const lustre = "\n[[rule]]\nname = 'lustre'\nmatch.tcp_port = 988\nsl = 1"
	for text, want := range map[string]string{
		"match.pkey = [1,\n8010]":                          "3 rule.match.pkey: 8010 is decimal, and means 0x1f4a: did you mean 0x8010?",
		"match.port = 988":                                 "did you mean tcp_port = 988?",
		"match.service_id = 988":                           `did you mean tcp_port = "988"?`,
		"match.host = 'gpu01'\naction = 'deny'":            "every path lookup of rdma_cm",
		"match.client = ['srp', 'ipoib']\naction = 'deny'": "every path lookup of ipoib",
		"match.client = 'mad'\naction = 'deny'":            "",
		"match.method = 'GetTable'\naction = 'deny'":       "",
		"action = 'deny'":                                  `1 "rule 1" has no match`,
		"match.pkey = 0x8001\nttl = '1h'" + lustre:         `4 "lustre" does not set the SL of all that it matches: "rule 1" at line 1`,

		"match.pkey = [9, 0x8010, 65535]":                   "",
		"match.host = ['gpu0[1-9]', 'gpu1*']":               "",
		"match.port = 'mlx5_0:1'":                           "",
		"match.service_id = [0, 0x10603dc, '0-0xffffffff']": "",
		"match.client = 'ipoib'" + lustre:                   "",
		"match.tcp_port = '989-999'" + lustre:               "",
		"match.attribute = 'ServiceRecord'" + lustre:        "",
		"match.method = 'Delete'" + lustre:                  "",
		"match.pkey = 0x8001\nsl = 2" + lustre:              "",
		"match.pkey = 0x8001\naction = 'deny'" + lustre:     "",
	} {
		got := mustParse(t, "[[rule]]\n"+text).Warnings()
		if len(got) != min(len(want), 1) || !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("%q: got %v, want %q", text, got, want)
		}
	}
}
