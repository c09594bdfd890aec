package main

import (
	"os"
	"strings"
	"testing"
)

// A commandCase is a command line, its exit status and parts of its output.
type commandCase struct {
	line   string
	status int
	want   []string
}

func checkCommands(t *testing.T, cases []commandCase) {
	t.Helper()
	for _, c := range cases {
		out, status := runInProcess(t.Context(), strings.Fields(c.line)...)
		if status != c.status {
			t.Errorf("%s: status %d, want %d:\n%s", c.line, status, c.status, out)
		}
		for _, want := range c.want {
			if !strings.Contains(out, want) {
				t.Errorf("%s: no %q in:\n%s", c.line, want, out)
			}
		}
	}
}

func TestPolicyCommands(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"good":   "[[rule]]\nname='qos'\nmatch.service_id='0x10-0x20'\nequivalent='service_id'\nsl=0\nttl='1m'\n[[rule]]\nmatch.client='srp'\naction='deny'",
		"dead":   "[[rule]]\nname='all'\n\n[[rule]]\nname='late'\nmatch.client='api'",
		"canary": "[[rule]]\nmatch.host = 'gpu0*'\naction = 'deny'",
		"keys":   "[master]\npublic_key = ['a.pub', 'b.pub']",
		"group":  "\naccess.group = 'no-such-group'",
		"slip":   "[[rule]]\nmatch.port = 988",
		"bad":    "[cache]\nttl = 30\nsize = 1",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	checkCommands(t, []commandCase{
		{"policy check good", 0, []string{"good: ok, 2 rules"}},
		{"policy check --config good --json", 0, []string{`"rules": 2`, `"errors": []`, `"unreachable": []`}},
		{"policy check dead", 1, []string{`dead: line 4: "late" can never match`, `by "all"`}},
		{"policy check bad", 2, []string{"bad: line 2: cache.ttl", "bad: line 3: unknown key"}},
		{"policy check bad --json", 2, []string{`"line": 2`, `"line": 3`}},
		{"policy check absent", 2, []string{"absent: no such file"}},
		{"policy check good --config dead", 2, []string{"name the file once"}},
		{"policy explain good --service-id 0X1F", 0, []string{"line 1  qos  MATCH", "for 1m0s", "ask as ServiceID 0x10, set SL 0"}},
		{"policy explain good --service-id 31 --json", 0, []string{`"rule": "qos"`, `"as_service_id": "0x0000000000000010"`, `"sl": 0`, `"ttl_seconds": 60`}},
		{"policy explain good --attribute ServiceRecord --service-id 16", 0, []string{"qos  MATCH"}},
		{"policy explain good --client SRP", 0, []string{"the query has no service_id", "line 7  rule 2  MATCH", "deny: "}},
		{"policy explain good --method Set", 0, []string{"no rule matches", "relayed"}},
		{"policy explain good --attribute NodeRecord --pkey 1", 2, []string{"only in a PathRecord"}},
		{"policy explain good --qos-class 4096", 2, []string{"out of range"}},
		{"policy explain good --attribute ClassPortInfo", 0, []string{"never stored"}},
		{"policy explain good --client ipoib", 0, []string{"refresh: ", "names the client ipoib"}},
		{"policy check slip", 0, []string{"slip: line 2: warning: ", "slip: ok, 1 rule, digest "}},
		{"policy explain canary --host gpu07", 0, []string{"host gpu07 is in gpu0*", "deny: "}},
		{"policy explain canary --host gpu17", 0, []string{"host is gpu17, not gpu0*", "no rule matches"}},
		{"keygen a", 0, nil},
		{"policy check keys", 0, []string{"keys: ok"}},
		{"policy check --files keys", 2, []string{"keys: line 2: master.public_key: there is no public key at b.pub"}},
		{"policy check --files keys --json", 2, []string{`"line": 2`, "b.pub"}},
		{"keygen b", 0, nil},
		{"policy check --files keys", 0, []string{"line 2: warning: master.public_key: b.pub was found from this directory", "keys: ok"}},
		{"policy check --files group", 2, []string{"group: line 2: access.group: "}},
		{"policy explain bad", 2, []string{"line 2"}},
	})
}
