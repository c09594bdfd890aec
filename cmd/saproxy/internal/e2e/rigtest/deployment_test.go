//go:build rig

package rigtest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// TestDeployment follows docs/deployment.md, with the unit's commands in place of systemctl.
// The rig's host has the whole subnet's ports, so those commands name one.
func TestDeployment(t *testing.T) {
	const (
		config = "/etc/saproxy/saproxy.toml"
		prolog = "timeout 25 /usr/bin/saproxy preload --only rdma_cm --if-needed --job-nodes 16 --timeout 20s >/dev/null 2>&1\nexit 0"
	)
	sh := func(script string, wants ...string) {
		t.Helper()
		contains(t, run(t, "sh", "-c", script), wants...)
	}
	startUnit := func(args ...string) *daemon {
		d := &daemon{process: start(t, exec.Command("saproxy", append([]string{"run", "--port", local.port()}, args...)...))}
		d.waitReady(t)
		return d
	}
	expectLookup := func(atSA bool) {
		t.Helper()
		wire(t)
		must(resolveRoute(t, peer, 1000))(t)
		if n := len(pathQueries(t).where(func(p packet) bool { return p.mad.Mask() == cmShape })); (n > 0) != atSA {
			t.Errorf("a lookup put %d path queries on the wire; want any: %v", n, atSA)
		}
	}
	newSubnet(t, smOptions{})
	startIPoIB(t, peer)
	pinNeighbour(t, peer)
	run(t, "mkdir", "-p", "/etc/saproxy")
	t.Cleanup(func() { os.RemoveAll("/etc/saproxy") })
	// A heartbeat's rechecks would count as lookups.
	const settings = "[notices]\nheartbeat = \"1h\"\n"
	writeFile(t, config, settings)

	sh("saproxy doctor --port sib1", "0 failed")
	sh(prolog) // must not drain a node whose daemon is down
	d := startUnit()
	sh("saproxy status", "sib1:1", "active", "kernel")

	sh(prolog)
	expectLookup(false)
	sh("saproxy exec -- saquery -C sib1 --src-to-dst 2:3", "PathRecord dump")
	if d.answered(t, policy.MAD, proxy.OutcomeMiss) != 1 {
		t.Error("saquery did not ask the daemon")
	}
	sh("saproxy status", "1 table")

	d.stop(t)
	d = startUnit("--steer")
	waitSteered(t)
	sh("saquery -C sib1 --src-to-dst 2:3", "PathRecord dump")
	sh("saproxy status", "steer")
	sh(prolog)
	expectLookup(false)

	writeFile(t, config, settings+"[cache]\nshadow = true\n")
	sh("saproxy reload && saproxy status", "would have hit")
	sh(prolog)
	expectLookup(true)
	expectLookup(true)

	d.stop(t)
	sh("saproxy unsteer", "No port was left steered")
	if local.smLID(t) != smNode.lid(t) {
		t.Error("the port does not point at the SM")
	}
	ping(t, peer)
	expectLookup(true)
}
