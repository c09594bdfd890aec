package main

import (
	"fmt"
	"testing"
)

func TestGuessTarget(t *testing.T) {
	const guid = "[node GUID 0x0002c90300a1b2c3 port GUID 0x0002c90300a1b2c3]"
	for text, want := range map[string]string{
		"12": "[LID 12]", "0X1f": "[LID 31]", "node12": `[node "node12"]`, "cafe": `[node "cafe"]`, "MF0;sw:MQM8700/U1": `[node "MF0;sw:MQM8700/U1"]`,
		"0x2c90300a1b2c3": guid, "0002C90300A1B2C3": guid, "0002:c903:00a1:b2c3": guid, "00:02:c9:03:00:a1:b2:c3": guid,
		"fe80::1": "[fe80::1]", "FE80:0000:0000:0000:0000:0000:0000:0001": "[fe80::1]", "0xfe800000000000000000000000000001": "[fe80::1]",
		"": "", "0": "", "70000": "", "fe80:::1": "",
	} {
		if got, err := guessTarget(text); (err != nil) != (want == "") || err == nil && fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestQueryThroughTheDaemon(t *testing.T) {
	startSimDaemon(t, "access.api_override = true\n[[rule]]\nmatch = {client = 'api', tclass = 9}\naction = 'deny'")
	checkCommands(t, []commandCase{
		{"query path 5 --from cache", 1, []string{"paths to LID 5"}},
		{"query path 5", 0, []string{"100 Gb/s"}},
		{"query path 5 --from cache --port sim --json", 0, []string{`"complete": true`, `"dlid": 5,`}},
		{"query path --name node3 --from sa --json", 0, []string{`"dlid": 5,`}},
		{"query path 5 --tclass 9", 1, []string{"denied"}},
		{"query node", 0, []string{`"node0 HCA-1"`, `"node15 HCA-1"`}},
		{"query node nobody --json", 1, []string{`"records": []`, `node "nobody": the SA has no such record`}},
		{"query service node3", 1, []string{"no such record"}},
		{"query node --port mlx5_9", 1, []string{"no active port mlx5_9"}},
		{"query node 5 --lid 6", 2, []string{"name one target"}},
		{"query node --direct --port sim --from sa", 2, nil},
		{"query node --timeout 0s", 2, []string{"positive"}},
	})
}

func TestQueryCannotBypassTheCacheByDefault(t *testing.T) {
	startSimDaemon(t, "")
	checkCommands(t, []commandCase{
		{"query path 5 --from sa", 1, []string{"api_override"}},
		{"query path 5 --control absent", 1, []string{"no daemon", "--direct"}},
	})
}
