package main

import (
	"strings"
	"testing"
)

func TestDemoAndBenchRefuseBadInput(t *testing.T) {
	for line, want := range map[string]string{
		"demo --nodes 1":             "2 nodes or more",
		"demo --ranks 0":             "1 to 16 ranks",
		"bench --shape nfs":          `unknown shape "nfs"`,
		"bench --target 0xc000":      `unknown target "0xc000"`,
		"bench --in-flight 5000":     "--in-flight must be 1 to 4096",
		"bench --duration 0s":        "--duration must be over 0",
		"bench --port ibsim: --json": "is not a port",
	} {
		var stderr strings.Builder
		root := newRootCommand()
		root.SetArgs(strings.Fields(line))
		if status := execute(root, &stderr); status != 2 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s: status %d and %q, want 2 and %q", line, status, &stderr, want)
		}
	}
}
