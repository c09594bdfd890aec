//go:build rig && systemd

package rigtest

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
)

// The guest of testdata/rig/systemd is a Debian with four HCAs. It is the SM's host and a node at once.

// A unit is one of systemd's.
type unit string

const (
	daemonUnit unit = "saproxy.service"
	masterUnit unit = "saproxy-master.service"
	ibacmUnit  unit = "ibacm.service"
	opensmUnit unit = "opensm@0x0002c90300100001.service"
)

const (
	packagedConfig = "/etc/saproxy/saproxy.toml"
	maskIbacm      = "systemctl mask --now ibacm.socket ibacm.service"
)

// packaged is the daemon that systemd runs.
var packaged daemon

func (u unit) property(t *testing.T, name string) string {
	t.Helper()
	return strings.TrimSpace(run(t, "systemctl", "show", "--value", "--property", name, string(u)))
}

func (u unit) pid(t *testing.T) int {
	t.Helper()
	return must(strconv.Atoi(u.property(t, "MainPID")))(t)
}

func (u unit) runs(t *testing.T) bool { return u.property(t, "SubState") == "running" }

func (u unit) journal(t *testing.T) string {
	return run(t, "journalctl", "--boot", "--output", "cat", "--unit", string(u))
}

// restartWith restarts the unit with further settings, which last until the next call or boot.
func (u unit) restartWith(t *testing.T, settings string) {
	t.Helper()
	dir := "/run/systemd/system/" + string(u) + ".d"
	run(t, "mkdir", "-p", dir)
	writeFile(t, dir+"/rig.conf", "[Service]\n"+settings+"\n")
	script(t, "systemctl daemon-reload; systemctl restart "+string(u))
}

// signal sends the unit's process a signal, and returns a function that waits for its successor.
func (u unit) signal(t *testing.T, s syscall.Signal) (awaitRestart func()) {
	t.Helper()
	old := u.pid(t)
	if old == 0 {
		t.Fatalf("%s is not running", u)
	}
	syscall.Kill(old, s)
	return func() {
		t.Helper()
		waitFor(t, fmt.Sprint(u, " to end"), func() bool { return syscall.Kill(old, 0) != nil })
		waitFor(t, fmt.Sprint(u, " to start again"), func() bool { return u.runs(t) })
	}
}

// script runs shell commands, all of which must succeed, and expects the texts in their output.
func script(t *testing.T, commands string, wants ...string) string {
	t.Helper()
	out := run(t, "sh", "-ec", commands)
	contains(t, out, wants...)
	return out
}

// manual returns the first block of code after a text in the installed deployment.md.
func manual(t *testing.T, after string) string {
	t.Helper()
	block := regexp.MustCompile("(?s)" + regexp.QuoteMeta(after) + ".*?```\\w+\n(.*?)```").FindStringSubmatch(readFile(t, "/usr/share/doc/saproxy/deployment.md") + "\n")
	if block == nil {
		t.Fatalf("the manual has no commands after %q", after)
	}
	return block[1]
}

// installPackage installs "current" or "released", and returns its version.
func installPackage(t *testing.T, name string) string {
	t.Helper()
	return strings.TrimSuffix(strings.TrimSpace(script(t, fmt.Sprintf(
		"apt-get install -y --allow-downgrades -o Dpkg::Options::=--force-confold /rig/%s.deb >/tmp/apt.log 2>&1 || { cat /tmp/apt.log; false; }\n"+
			"dpkg-query -W -f '${Version}' saproxy", name))), "-1")
}

// startDebianSM starts Debian's opensm, which gives up for good if it is up before the HCA.
func startDebianSM(t *testing.T) {
	t.Helper()
	waitFor(t, "udev to load IPoIB and umad", func() bool {
		_, noUmad := os.Stat("/dev/infiniband/umad3")
		_, noIPoIB := os.Stat("/sys/class/net/ib3")
		_, noCM := os.Stat("/dev/infiniband/rdma_cm")
		return noUmad == nil && noIPoIB == nil && noCM == nil
	})
	script(t, "systemctl start opensm "+string(opensmUnit))
	waitFor(t, "the ports to be active", func() bool { return local.active(t) && peer.active(t) })
}

// masterStatus is empty while no master answers.
func masterStatus(t *testing.T) master.Status {
	s, _ := service.StatusCall.Do(t.Context(), control.Client{Path: service.Socket}, control.None{})
	return s
}

func awaitFullCoverage(t *testing.T) {
	t.Helper()
	awaitMaster(t, "full coverage", func(s master.Status) bool { return s.FullCoverage && !s.Standby })
}

// awaitMaster shows the master's status if the wait is in vain.
func awaitMaster(t *testing.T, what string, done func(master.Status) bool) {
	t.Helper()
	var last master.Status
	defer func() {
		if !done(last) {
			t.Logf("%+v", last)
		}
	}()
	waitFor(t, what, func() bool { last = masterStatus(t); return done(last) })
}

// rebootInto has the guest reboot if this test passes, and then run another.
func rebootInto(t *testing.T, test string) {
	writeFile(t, "/rig/command", fmt.Sprintf("exec /rig/rigtest -test.timeout 20m -test.v=%t -test.run '^%s$'", testing.Verbose(), test))
}

// step runs a part of a story, which ends at the first part that fails.
func step(t *testing.T, name string, part func(*testing.T)) {
	if !t.Run(name, part) {
		t.FailNow()
	}
}
