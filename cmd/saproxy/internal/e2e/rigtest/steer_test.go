//go:build rig

package rigtest

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

func waitSteered(t *testing.T) {
	t.Helper()
	waitFor(t, "the port to be steered", func() bool { return local.smLID(t) == local.lid(t) })
}

// waitUnsteered waits until the port names this node as its SM, and logs how long that took.
func waitUnsteered(t *testing.T, sm node) {
	t.Helper()
	began := time.Now()
	waitFor(t, "the port to point at the SM", func() bool { return local.smLID(t) == sm.lid(t) })
	t.Logf("the port pointed at the SM after %v", time.Since(began).Round(time.Millisecond))
}

// expectJoinsVia has IPoIB join its groups and ping, and saquery ask, all by way of a node.
func expectJoinsVia(t *testing.T, via, sm node) {
	t.Helper()
	wire(t)
	restartIPoIB(t)
	ping(t, peer)
	contains(t, run(t, local.saquery("NR")...), "node15")
	all := wire(t)
	for _, attr := range []mad.Attr{mad.AttrMCMemberRecord, mad.AttrNodeRecord} {
		if looped := len(all.requests(local, local, attr)); (looped > 0) != (via == local) {
			t.Errorf("%d %v requests went to the port itself, want them at node %d", looped, attr, via)
		}
	}
	if len(all.requests(local, sm, mad.AttrMCMemberRecord).where(func(p packet) bool { return p.mad.Method() == mad.Set })) == 0 {
		t.Error("no join reached the SA")
	}
}

func TestSteering(t *testing.T) {
	master := newSubnet(t, smOptions{conf: "sm_priority 5"})
	startIPoIB(t, peer)
	d := startProxy(t, quiet, "--steer")
	waitSteered(t)
	expectJoinsVia(t, local, smNode)
	if s := d.port(t, local); !slices.Contains(s.WaysIn, "steer") || s.SMLID != smNode.lid(t) {
		t.Errorf("the status has ways in %v and SM LID %d", s.WaysIn, s.SMLID)
	}

	t.Log("a heavy sweep")
	master.heavySweep(t)
	waitFor(t, "the daemon to steer again", func() bool { return strings.Count(d.output(t), "msg=steering") >= 2 })
	ping(t, peer)
	expectJoinsVia(t, local, smNode)

	t.Log("the port's own trap")
	writeFile(t, local.sysfs("node_desc"), "renamed")
	waitFor(t, "the SM to learn the new name", func() bool { return strings.Contains(run(t, peer.saquery("NR")...), "renamed") })

	t.Log("a new SM")
	second := startSM(t, standby, smOptions{})
	second.waitStandby(t)
	master.kill()
	second.waitUp(t)
	waitFor(t, "the daemon to follow", func() bool { return d.port(t, local).SMLID == standby.lid(t) })
	waitSteered(t)
	expectJoinsVia(t, local, standby)

	t.Log("kill -9")
	d.kill()
	waitUnsteered(t, standby)
	ping(t, peer)
	expectJoinsVia(t, standby, standby)
	must(resolveRoute(t, peer, 1000))(t)
}

// killBoth leaves the port steered: the daemon is stopped, so it cannot replace its guardian.
func killBoth(t *testing.T, d *daemon) {
	t.Helper()
	waitSteered(t)
	d.signal(syscall.SIGSTOP)
	for _, pid := range guardians() {
		syscall.Kill(pid, syscall.SIGKILL)
	}
	waitFor(t, "the guardian to die", func() bool { return len(guardians()) == 0 })
	d.kill()
	if local.smLID(t) != local.lid(t) {
		t.Fatal("the port is not left steered")
	}
}

func TestSteeringIsUndone(t *testing.T) {
	newSubnet(t, smOptions{conf: "sweep_interval 0"})
	expectSM := func(t *testing.T) {
		t.Helper()
		if got := local.smLID(t); got != smNode.lid(t) {
			t.Errorf("the port's SM LID is %d", got)
		}
	}

	t.Run("by a clean exit", func(t *testing.T) {
		d := startProxy(t, "", "--steer")
		waitSteered(t)
		if out, status := try(t, "saproxy", "unsteer"); status != 1 || !strings.Contains(out, "a running saproxy steers it") {
			t.Errorf("unsteer beside a live daemon: exit status %d\n%s", status, out)
		}
		d.stop(t)
		expectSM(t)
	})
	for name, signal := range map[string]syscall.Signal{"after a crash": syscall.SIGSEGV, "after kill -9": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			d := startProxy(t, "", "--steer")
			waitSteered(t)
			d.signal(signal)
			waitUnsteered(t, smNode)
		})
	}
	t.Run("by unsteer", func(t *testing.T) {
		killBoth(t, startProxy(t, "", "--steer"))
		contains(t, run(t, "saproxy", "unsteer"), "sib1:1 points at the SM again")
		expectSM(t)
		contains(t, run(t, "saproxy", "unsteer"), "No port was left steered")
	})
	t.Run("by the next start", func(t *testing.T) {
		killBoth(t, startProxy(t, "", "--steer"))
		startProxy(t, "")
		expectSM(t)
	})
	t.Run("or taken over by the next start", func(t *testing.T) {
		killBoth(t, startProxy(t, "", "--steer"))
		d := startProxy(t, "", "--steer")
		contains(t, run(t, local.saquery("NR")...), "node15")
		d.stop(t)
		expectSM(t)
	})
	t.Run("by hand, when the record is lost", func(t *testing.T) {
		killBoth(t, startProxy(t, "", "--steer"))
		run(t, "rm", "/run/saproxy/sib1:1.steer")
		if out, status := try(t, "saproxy", "unsteer"); status != 1 || !strings.Contains(out, "--sm-lid") {
			t.Errorf("exit status %d\n%s", status, out)
		}
		d := startProxy(t, "")
		wire(t)
		try(t, "saquery", "-C", local.device(), "-t", "500", "NR")
		if n := len(wire(t).requests(local, local, mad.AttrNodeRecord)); n != 1 {
			t.Errorf("one query became %d: the daemon forwards to itself", n)
		}
		d.stop(t)
		run(t, "saproxy", "unsteer", "--port", local.port(), "--sm-lid", "1")
		expectSM(t)
	})
}

func TestSteeringUnderAnMKey(t *testing.T) {
	for _, level := range []string{"0", "1", "2"} {
		t.Run("protection level "+level, func(t *testing.T) {
			newSubnet(t, smOptions{conf: "m_key 0x5ec2e7\nm_key_protection_level " + level})
			d := startProxy(t, "", "--steer")
			contains(t, strings.Join(d.port(t, local).Degraded, "\n"), "not steered", "M_Key", "m_key under [steer]")
			if local.smLID(t) != smNode.lid(t) {
				t.Fatal("the port was steered without the key")
			}
			d.stop(t)

			d = startProxy(t, "[steer]\nm_key = \"0x5ec2e7\"", "--steer")
			waitSteered(t)
			d.kill()
			waitUnsteered(t, smNode)
		})
	}
}

// limited makes every port but the SM's a limited member of the default partition.
const limited = "Default=0x7fff: ALL=limited, SELF=full;\nT=0x11,ipoib,indx0: ALL=full;"

// expectNotRedirected checks that the status and "saproxy exec" give the reason, and that all
// clients still reach an SA.
func expectNotRedirected(t *testing.T, d *daemon, reason string) {
	t.Helper()
	waitFor(t, "the daemon to say why it does not steer", func() bool {
		return strings.Contains(strings.Join(d.port(t, local).Degraded, "\n"), reason)
	})
	if ways := d.port(t, local).WaysIn; slices.Contains(ways, "steer") || !slices.Contains(ways, "kernel") {
		t.Errorf("the ways in are %v", ways)
	}
	waitUnsteered(t, smNode)
	contains(t, run(t, proxied(local.saquery("NR")...)...), "warning", reason, "node15")
	expectJoinsVia(t, smNode, smNode)
}

func TestOnlyAPortThatReachesItselfIsSteered(t *testing.T) {
	t.Run("a limited member", func(t *testing.T) {
		master := newSubnet(t, smOptions{partitions: limited})
		startIPoIB(t, peer)
		d := startProxy(t, quiet, "--steer")
		expectNotRedirected(t, d, "limited member")
		repartition := func(text string) {
			writeFile(t, master.dir+"/partitions.conf", text+"\n")
			master.heavySweep(t)
		}

		t.Log("made a full member")
		repartition(strings.Replace(limited, "limited", "full", 1))
		waitSteered(t)
		waitFor(t, "exec to redirect", func() bool { return run(t, proxied("true")...) == "" })
		s := startShell(t, proxied("sh")...)
		expectJoinsVia(t, local, smNode)

		t.Log("and a limited one again")
		repartition(limited)
		s.waitOutput(t, "limited member")
		contains(t, s.run(t, local.saquery("NR")...), "node15")
		expectNotRedirected(t, d, "limited member")
	})
	t.Run("an HCA without loopback", func(t *testing.T) {
		newSubnet(t, smOptions{})
		startIPoIB(t, peer)
		local.breakLoopback(t)
		expectNotRedirected(t, startProxy(t, quiet, "--steer"), "does not come back")
	})
}
