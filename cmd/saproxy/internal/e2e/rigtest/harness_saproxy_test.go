//go:build rig

package rigtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

// quiet is configuration that keeps the daemon's own queries off the wire.
const quiet = `
[replica]
mode = "off"
[notices]
heartbeat = "1h"
`

// daemon is a running "saproxy run". It has the default control socket, so commands
// such as "saproxy exec" find it.
type daemon struct {
	*process
	client control.Client
}

// startProxy starts the daemon on the local node, and waits until it is ready.
func startProxy(t *testing.T, config string, args ...string) *daemon {
	t.Helper()
	return startDaemon(t, config, append([]string{"--port", local.port()}, args...)...)
}

// startDaemon is startProxy without a --port of its own.
func startDaemon(t *testing.T, config string, args ...string) *daemon {
	t.Helper()
	file := filepath.Join(t.TempDir(), "saproxy.toml")
	writeFile(t, file, config)
	// A guardian left over must not touch the next test's subnet.
	t.Cleanup(func() { waitFor(t, "the guardians to end", func() bool { return len(guardians()) == 0 }) })
	d := &daemon{process: start(t, exec.Command("saproxy", append([]string{"run", "--config", file}, args...)...))}
	d.waitReady(t)
	return d
}

func (d *daemon) waitReady(t *testing.T) {
	t.Helper()
	d.Await(t, "its control socket", func() bool {
		_, err := d.client.Status(t.Context())
		return err == nil
	})
}

func (d *daemon) status(t *testing.T) control.Status {
	t.Helper()
	return must(d.client.Status(t.Context()))(t)
}

// port returns the status of a node's port.
func (d *daemon) port(t *testing.T, n node) control.PortStatus {
	t.Helper()
	all := d.status(t).Ports
	i := slices.IndexFunc(all, func(p control.PortStatus) bool { return p.Name == n.port() })
	if i < 0 {
		t.Fatalf("the daemon does not serve %s", n.port())
	}
	return all[i]
}

// wake has rdma_cm look up the local port until that is held. An idle daemon asks the SA
// twice for its first miss, so a test that counts queries or hits calls this first.
func (d *daemon) wake(t *testing.T) {
	t.Helper()
	waitFor(t, "the daemon to hold a path under a subscription", func() bool {
		must(resolveRoute(t, local, 1))(t)
		s := d.port(t, local)
		return s.Subscribed && s.QoS != "unknown" && s.Entries > 0
	})
}

// guardians returns the PIDs of the processes that guard steered ports.
func guardians() (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if argv, _ := os.ReadFile(path); string(argv) == "saproxy\x00unsteer\x00--guardian\x00" {
			var pid int
			fmt.Sscanf(path, "/proc/%d/", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

// proxied makes a command line run under "saproxy exec".
func proxied(argv ...string) []string { return append([]string{"saproxy", "exec", "--"}, argv...) }

// openToAll lets any user open the node's umad device, until the test ends.
func (n node) openToAll(t *testing.T) {
	run(t, "chmod", "666", n.umad())
	t.Cleanup(func() { os.Chmod(n.umad(), 0o600) })
}

// enableSMService makes this look like a host that starts OpenSM at boot, until the test ends.
func enableSMService(t *testing.T) {
	const wants = "/etc/systemd/system/network-online.target.wants"
	run(t, "mkdir", "-p", wants)
	run(t, "ln", "-s", "/lib/systemd/system/opensm.service", wants)
	t.Cleanup(func() { os.RemoveAll("/etc/systemd") })
}
