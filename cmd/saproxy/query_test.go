package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
)

// wakeDaemon returns once the daemon keeps each answer as it comes, which it does not for its first.
func wakeDaemon(t *testing.T) {
	runInProcess(t.Context(), "query", "path", "17")
	harness.Await(t, "a path to be held", func() bool {
		status, err := control.Client{}.Status(t.Context())
		return err == nil && status.Ports[0].Subscribed && status.Ports[0].QoS == "off" && status.Ports[0].Entries > 0
	})
}

func TestQueryThroughTheDaemon(t *testing.T) {
	startSimDaemon(t, "access.api_override = true\n[[rule]]\nmatch = {client = 'api', tclass = 9}\naction = 'deny'")
	wakeDaemon(t)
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

// The masks are those that the kernel sends, which the rig's tests see.
func TestQueryAsAClient(t *testing.T) {
	startSimDaemon(t, "[[rule]]\nmatch = {client = 'rdma_cm', tcp_port = 988}\naction = 'deny'\n[[rule]]\nmatch.client = 'ipoib'")
	wakeDaemon(t)
	checkCommands(t, []commandCase{
		{"query path 5 --as ipoib", 0, []string{"100 Gb/s"}},
		{"cache", 0, []string{" 0x340c "}},
		{"query path node3 --as rdma_cm --tcp-port 4420", 0, nil},
		{"cache", 0, []string{" 0x780f "}},
		{"query path node3 --as rdma_cm --tclass 0", 0, nil},
		{"cache", 0, []string{" 0x3c0f "}},
		{"query path node3 --as srp", 0, nil},
		{"cache", 0, []string{" 0x300f "}},
		{"query path node3 --tcp-port 988", 0, nil},
		{"query path node3 --tcp-port 988 --as rdma_cm", 1, []string{"denied"}},
		{"query path node3 --as ipoib --tcp-port 988", 2, []string{"only --pkey"}},
		{"query path --as ipoib", 2, []string{"name a target"}},
	})
}

// nameMap writes a node name map that calls the embedded fabric's node3 and node4 "oss".
func nameMap(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "map")
	if err := os.WriteFile(file, []byte("0x0200000000100006 \"oss a\x1b\"\n0x0200000000100008 \"oss b\"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return " --node-name-map " + file
}

func TestQueryByMappedName(t *testing.T) {
	startSimDaemon(t, "")
	checkCommands(t, []commandCase{
		{"query node oss" + nameMap(t), 0, []string{"node3 HCA-1", "node4 HCA-1"}},
		{"query node node3.example.org", 0, []string{"node3 HCA-1"}},
		{"query node oss --node-name-map absent", 2, []string{"absent: no such file"}},
		{"query path 192.0.2.1", 2, []string{"not an IPoIB neighbour"}},
	})
}

func TestCacheAndFlushTakeATarget(t *testing.T) {
	startSimDaemon(t, "")
	wakeDaemon(t)
	checkCommands(t, []commandCase{
		{"query path node3", 0, nil},
		{"query path 6", 0, nil},
		{"query path 7", 0, nil},
		{"cache --names", 0, []string{"fe80::200:0:10:7 (node3 HCA-1)", "LID 6 (node4 HCA-1)"}},
		{"cache 5" + nameMap(t), 0, []string{`(oss a\x1b)`}},
		{"cache node4 --names --json", 0, []string{`"name": "node4 HCA-1"`}},
		{"cache node9", 0, []string{"nothing is held"}},
		{"cache nobody", 1, []string{"no such record"}},
		{"cache 5 --port mlx5_0", 2, []string{"no working port mlx5_0"}},
		{"flush node3 --lid 5", 2, []string{"name one target"}},
		{"flush oss" + nameMap(t), 0, nil},
		{"cache 5", 0, []string{"nothing is held"}},
		{"cache 6", 0, []string{"nothing is held"}},
		{"cache 7", 0, []string{"DLID 7"}},
	})
}
