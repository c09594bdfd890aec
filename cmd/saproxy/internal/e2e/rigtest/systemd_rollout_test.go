//go:build rig && systemd

package rigtest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
)

// TestRollout follows docs/deployment.md with the built package, and then has the units
// live through what befalls them. It goes on in two more boots.
func TestRollout(t *testing.T) {
	startDebianSM(t)
	startIPoIB(t, peer)
	pinNeighbour(t, peer)
	step(t, "install", installStartsNothing)
	step(t, "master", rollOutMaster)
	step(t, "node", rollOutNode)
	step(t, "reload", reloadUnits)
	step(t, "crash", crashUnits)
	step(t, "hang", hangUnits)
	step(t, "a master for each fabric", runMasterInstances)
	step(t, "last release and upgrade", upgradeFromLastRelease)
	step(t, "OpenSM's files from the sandbox", readOpenSMsFilesFromTheSandbox)

	// The next boot is that of an operator who left ibacm alone.
	script(t, "systemctl unmask ibacm.socket ibacm.service; mv /etc/modules-load.d/softib.conf /rig/")
	rebootInto(t, "TestBootWithLateHCA")
}

func TestBootWithLateHCA(t *testing.T) {
	script(t, "test ! -e /sys/class/infiniband/sib0; saproxy fleet status", "waiting for a port")
	daemonPID, masterPID := daemonUnit.pid(t), masterUnit.pid(t)
	script(t, "modprobe softib")
	startDebianSM(t)
	awaitFullCoverage(t)
	waitFor(t, "udev to start ibacm", func() bool { return ibacmUnit.runs(t) })

	// What status and doctor say to do is what the manual says, and is enough.
	waitFor(t, "the daemon to notice ibacm", func() bool { return strings.Contains(fmt.Sprint(packaged.status(t).Degraded), "ibacm") })
	check, _ := try(t, "saproxy", "status", "--check")
	doctor, _ := try(t, "saproxy", "doctor")
	for _, text := range []string{check, doctor, script(t, "cat /usr/share/doc/saproxy/*.md")} {
		fixes := regexp.MustCompile(`systemctl (mask|disable|stop) [a-z .-]*ibacm.service`).FindAllString(text, -1)
		if !slices.Equal(slices.Compact(fixes), []string{maskIbacm}) {
			t.Errorf("the fixes are %q in:\n%.2000s", fixes, text)
		}
	}
	script(t, maskIbacm+"\nsystemctl restart rdma-hw.target")
	startIPoIB(t, peer)
	pinNeighbour(t, peer)
	expectServedUnderMaster(t)
	if daemonUnit.pid(t) != daemonPID || masterUnit.pid(t) != masterPID || ibacmUnit.runs(t) {
		t.Errorf("the units did not simply wait:\n%s", script(t, "systemctl status 'saproxy*' 'ibacm*' || true"))
	}

	script(t, "mv /rig/softib.conf /etc/modules-load.d/")
	rebootInto(t, "TestBootAndRollBack")
}

func TestBootAndRollBack(t *testing.T) {
	startDebianSM(t)
	startIPoIB(t, peer)
	pinNeighbour(t, peer)
	expectServedUnderMaster(t)

	script(t, manual(t, "## Rolling back"), "No port was left steered")
	expectLookupAtSA(t)
	script(t, manual(t, "If you came from ibacm"))
	if !ibacmUnit.runs(t) {
		t.Error("ibacm is not back")
	}
	must(resolveRoute(t, peer, 1000))(t)
	ping(t, peer)

	script(t, "systemctl enable --now saproxy-master@sib3:1; apt-get remove -y saproxy")
	if left := script(t, "pgrep -a saproxy || true; find /etc/systemd/system -name 'saproxy*'"); left != "" {
		t.Errorf("the package has left behind:\n%s", left)
	}
}

func installStartsNothing(t *testing.T) {
	waitFor(t, "udev to start ibacm", func() bool { return ibacmUnit.runs(t) })
	installPackage(t, "current")
	if daemonUnit.runs(t) || masterUnit.runs(t) || !ibacmUnit.runs(t) {
		t.Error("installing has started saproxy, or stopped ibacm")
	}
}

func rollOutMaster(t *testing.T) {
	script(t, manual(t, "**2. "))
	awaitFullCoverage(t)
	script(t, "saproxy fleet status", "coverage  full")
}

func rollOutNode(t *testing.T) {
	writeFile(t, packagedConfig, manual(t, "**3. "))
	if out, status := try(t, "saproxy", "doctor"); status != 1 || !strings.Contains(out, maskIbacm) {
		t.Errorf("beside ibacm, doctor exits with %d:\n%s", status, out)
	}
	script(t, maskIbacm+"\n"+manual(t, "**4. "), "ok: saproxy")
	waitFor(t, "shadow mode to count a lookup as one that would have hit", func() bool {
		expectLookupAtSA(t)
		return packaged.port(t, local).Shadow.WouldHit > 0
	})
	if p := packaged.port(t, local); p.Hits > 0 || p.Shadow.WouldDiffer > 0 {
		t.Errorf("in shadow mode: %d hits, %+v", p.Hits, p.Shadow)
	}
	script(t, manual(t, "**6. "))
	expectServedUnderMaster(t)
	script(t, `saproxy status --check; bash -c 'exec 3<>/dev/tcp/127.0.0.1/9742; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'`, "saproxy_build_info")
}

func reloadUnits(t *testing.T) {
	script(t, "systemctl reload saproxy-master") // with no rules

	const forward = "[[rule]]\nname = \"pass-through\"\naction = \"forward\"\n"
	pid, before := daemonUnit.pid(t), readFile(t, packagedConfig)+"\n"
	writeFile(t, packagedConfig, before+forward)
	script(t, "systemctl reload saproxy")
	expectLookupAtSA(t)
	writeFile(t, packagedConfig, before+"mistake")
	if _, status := try(t, "systemctl", "reload", "saproxy"); status == 0 || daemonUnit.pid(t) != pid {
		t.Errorf("with a mistake in the file, the reload exits with %d, and PID %d is now %d", status, pid, daemonUnit.pid(t))
	}
	writeFile(t, packagedConfig, before)
	script(t, "systemctl reload saproxy")

	writeFile(t, "/etc/saproxy/fleet.toml", "")
	writeFile(t, "/etc/default/saproxy-master", `SAPROXY_MASTER_ARGS="--rules /etc/saproxy/fleet.toml"`)
	script(t, "systemctl restart saproxy-master")
	writeFile(t, "/etc/saproxy/fleet.toml", forward)
	script(t, "systemctl reload saproxy-master")
	waitFor(t, "the node to have the master's rules", func() bool {
		resolveRoute(t, peer, 1000)
		return packaged.port(t, local).Master.Rules != mad.Digest{}
	})
	expectLookupAtSA(t)
	writeFile(t, "/etc/saproxy/fleet.toml", "")
	script(t, "systemctl reload saproxy-master")
	expectServedUnderMaster(t)
}

// Go treats SIGSEGV as it does a panic.
func crashUnits(t *testing.T) {
	writeFile(t, "/etc/default/saproxy", `SAPROXY_ARGS="--capture /var/log/saproxy/sa.pcapng"`)
	script(t, "systemctl restart saproxy")
	for _, crash := range []syscall.Signal{syscall.SIGSEGV, syscall.SIGKILL} {
		expectServedUnderMaster(t)
		daemonBack, masterBack := daemonUnit.signal(t, crash), masterUnit.signal(t, crash)
		expectLookupAtSA(t)
		daemonBack()
		masterBack()
	}
	expectServedUnderMaster(t)
	if files := must(filepath.Glob("/var/log/saproxy/*"))(t); len(files) != 3 {
		t.Errorf("three runs have left the captures %q", files)
	}
	script(t, "saproxy dump /var/log/saproxy/sa.pcapng", "PathRecord")
}

// A steered port has no SA while the daemon hangs, so it has the most to lose.
func hangUnits(t *testing.T) {
	before := readFile(t, packagedConfig) + "\n"
	writeFile(t, packagedConfig, before+"[agent]\nmode = \"on\"\n")
	writeFile(t, "/etc/default/saproxy", `SAPROXY_ARGS="--port sib1:1 --steer"`)
	script(t, "systemctl restart saproxy")
	steered := func() bool { return local.smLID(t) == local.lid(t) }
	waitFor(t, "the port to be steered", steered)

	daemonBack, masterBack := daemonUnit.signal(t, syscall.SIGSTOP), masterUnit.signal(t, syscall.SIGSTOP)
	daemonBack()
	masterBack()
	for _, u := range []unit{daemonUnit, masterUnit} {
		contains(t, u.journal(t), "Watchdog timeout")
	}
	waitFor(t, "the port to be steered again", steered)
	contains(t, run(t, local.saquery("NR")...), "NodeRecord")
	expectServedUnderMaster(t)

	writeFile(t, packagedConfig, before)
	os.Remove("/etc/default/saproxy")
	script(t, "systemctl restart saproxy")
	if local.smLID(t) != smNode.lid(t) {
		t.Error("the port was left steered")
	}
}

// The guest has one fabric, so the second master's port is on the same.
func runMasterInstances(t *testing.T) {
	script(t, "systemctl stop saproxy-master; systemctl start saproxy-master@sib0:1 saproxy-master@sib3:1")
	if out, status := try(t, "saproxy", "fleet", "status"); status != 1 || !strings.Contains(out, "--port sib0:1 or --port sib3:1") {
		t.Errorf("with two masters, fleet status exits with %d:\n%s", status, out)
	}
	script(t, "saproxy fleet status --json --port sib3:1", `"port": "sib3:1"`)
	script(t, "systemctl reload saproxy-master@sib3:1; systemctl stop saproxy-master@sib3:1")
	waitFor(t, "the one that is left to have full coverage", func() bool {
		return strings.Contains(script(t, "saproxy fleet status --json"), `"full_coverage": true`)
	})
	script(t, "systemctl stop saproxy-master@sib0:1; systemctl start saproxy-master")
}

func upgradeFromLastRelease(t *testing.T) {
	// As the manual warns, the release does not start with a key that it lacks. Nor is it tried again.
	goingBack := manual(t, "before going back")
	released := installPackage(t, "released")
	if state, status := daemonUnit.property(t, "ActiveState"), daemonUnit.property(t, "ExecMainStatus"); state != "failed" || status != "2" {
		t.Errorf("with an unknown key, the unit is %s with status %s", state, status)
	}
	removeKeys, _, _ := strings.Cut(goingBack, "\n")
	script(t, removeKeys+"\nsystemctl start saproxy")
	config := readFile(t, packagedConfig)
	expectRunning := func(version string) {
		t.Helper()
		if d, m := packaged.status(t).Version, masterStatus(t).Version; d != version || m != version {
			t.Fatalf("with %s installed, the daemon is %s and the master %s", version, d, m)
		}
	}
	expectRunning(released)
	expectHitUnderVoucher(t)

	expectRunning(installPackage(t, "current"))
	if readFile(t, packagedConfig) != config {
		t.Error("the upgrade has changed the configuration")
	}
	expectServedUnderMaster(t)
}

// This OpenSM has its policy and its dump in /root, which the master's unit hides, and only
// its process tells where: by its working directory and its environment.
func readOpenSMsFilesFromTheSandbox(t *testing.T) {
	setPolicy := func(rules string) {
		writeFile(t, "/root/policy.conf", "qos-ulps\ndefault : 0\n"+rules+"\nend-qos-ulps\n")
	}
	sighup := "systemctl kill --signal HUP " + string(opensmUnit)
	setPolicy("iser, port-num 1000 : 3")
	writeFile(t, "/etc/opensm/opensm.conf", "qos TRUE\nqos_policy_file policy.conf\n")
	opensmUnit.restartWith(t, "WorkingDirectory=/root\nEnvironment=OSM_TMP_DIR=/root")

	masterUnit.restartWith(t, "CapabilityBoundingSet=")
	awaitMaster(t, "it to ask for the capability", func(s master.Status) bool {
		return !s.FullCoverage && !s.Standby && strings.Contains(fmt.Sprint(s.Fixes), "CAP_SYS_PTRACE")
	})
	masterUnit.restartWith(t, "")
	awaitMaster(t, "the policy's classes", func(s master.Status) bool { return s.FullCoverage && s.Classes == 2 })
	expectServedUnderMaster(t)

	// This edit changes no answer of the SA, so only the dump shows that it is loaded.
	setPolicy("iser, port-num 1000 : 3\niser, port-num 2000 : 0")
	awaitMaster(t, "a pending edit", func(s master.Status) bool { return s.EditPending != "" })
	time.Sleep(2 * time.Second) // a sweep that begins before the master's next look proves nothing to it
	script(t, sighup)
	awaitMaster(t, "the edit to be in force", func(s master.Status) bool { return s.FullCoverage && s.EditPending == "" })

	setPolicy("iser, port-num 1000 : 5")
	script(t, sighup)
	waitFor(t, "the new SL", func() bool {
		path, err := resolveRoute(t, peer, 1000)
		return err == nil && path.SL == 5
	})
	os.Remove("/etc/opensm/opensm.conf")
}

// lookUpPeer has rdma_cm look the peer up, and returns how often that asked the SA.
func lookUpPeer(t *testing.T) (asked int) {
	t.Helper()
	wire(t)
	if path := must(resolveRoute(t, peer, 1000))(t); path.DLID != peer.lid(t) {
		t.Errorf("the path to LID %d is %+v", peer.lid(t), path)
	}
	return len(pathQueries(t))
}

func expectLookupAtSA(t *testing.T) {
	t.Helper()
	if lookUpPeer(t) == 0 {
		t.Error("the lookup did not go to the SA")
	}
}

func expectHitUnderVoucher(t *testing.T) {
	t.Helper()
	waitFor(t, "a hit under a voucher", func() bool {
		served := slices.ContainsFunc(packaged.status(t).Ports, func(p control.PortStatus) bool { return p.Name == local.port() })
		if !served {
			return false
		}
		before := packaged.port(t, local).Hits
		asked := lookUpPeer(t)
		after := packaged.port(t, local)
		return asked == 0 && after.Hits > before && after.Master != nil && after.Master.Vouched
	})
}

// expectServedUnderMaster is the end of a rollout: full coverage, hits, and a healthy node.
func expectServedUnderMaster(t *testing.T) {
	t.Helper()
	awaitFullCoverage(t)
	expectHitUnderVoucher(t)
	var health view.Health
	defer func() {
		if !health.OK {
			t.Log(health)
		}
	}()
	waitFor(t, "the node to be healthy", func() bool {
		health = view.HealthOf(packaged.client.Status(t.Context()))
		return health.OK
	})
}
