//go:build rig

package rigtest

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/doctor"
	"github.com/saproxy/saproxy/proxy/kernel"
)

var doctorOnLocal = []string{"saproxy", "doctor", "--json", "--port", local.port()}

// diagnose runs the doctor, and compares what is not ok with wants such as "fail sa".
// It returns the details and fixes of those.
func diagnose(t *testing.T, argv []string, wants ...string) string {
	t.Helper()
	out, status := try(t, argv...)
	var report doctor.Report
	if err := json.Unmarshal([]byte(out), &report); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	var got []string
	var advice strings.Builder
	for _, f := range report.Findings {
		if f.Result != doctor.OK {
			got = append(got, string(f.Result)+" "+f.Check)
			advice.WriteString(f.Detail + "\n" + f.Fix + "\n")
		}
		if (f.Fix == "") != (f.Result == doctor.OK) {
			t.Errorf("%+v: a fix belongs to what is not ok", f)
		}
	}
	want := strings.Join(wants, ", ")
	if strings.Join(got, ", ") != want || (status == 1) != strings.Contains(want, "fail") {
		t.Errorf("exit status %d and findings %q, want %q:\n%s", status, got, want, &advice)
	}
	return advice.String()
}

func TestDoctor(t *testing.T) {
	const noDaemon = "warn daemon"
	powerOn(t)
	contains(t, diagnose(t, doctorOnLocal, "fail state", noDaemon), "start an SM")
	master := newSubnet(t, smOptions{conf: "sweep_interval 0"})

	t.Run("healthy", func(t *testing.T) {
		startProxy(t, "", "--steer")
		waitSteered(t)
		diagnose(t, doctorOnLocal)
		local.openToAll(t)
		diagnose(t, asUser(doctorOnLocal...))
		out := run(t, "saproxy", "doctor", "--port", local.device())
		contains(t, out, "ok    sib1:1 loopback", "steered by a running daemon", "0 warned, 0 failed")
		t.Log("\n" + out)
	})
	t.Run("a hung daemon", func(t *testing.T) {
		d := startProxy(t, "", "--steer")
		waitSteered(t)
		d.signal(syscall.SIGSTOP)
		if advice := diagnose(t, doctorOnLocal, "fail daemon"); !strings.Contains(advice, "hung") || strings.Contains(advice, "ibacm") {
			t.Errorf("the advice is:\n%s", advice)
		}
		d.signal(syscall.SIGCONT)
		d.stop(t)
	})
	t.Run("it changes nothing", func(t *testing.T) {
		killBoth(t, startProxy(t, "", "--steer"))
		before := run(t, "smpquery", "-C", local.device(), "-D", "portinfo", "0")
		contains(t, diagnose(t, doctorOnLocal, "fail steering", noDaemon), "saproxy unsteer")
		if after := run(t, "smpquery", "-C", local.device(), "-D", "portinfo", "0"); after != before {
			t.Errorf("PortInfo was\n%s\nand is\n%s", before, after)
		}
		run(t, "saproxy", "unsteer")
	})
	t.Run("no permission", func(t *testing.T) {
		contains(t, diagnose(t, asUser(doctorOnLocal...), "fail access", "warn netlink", noDaemon), "umad1", "udev rule", "CAP_NET_ADMIN")
	})
	t.Run("a silent SA", func(t *testing.T) {
		master.freeze()
		defer master.thaw()
		contains(t, diagnose(t, doctorOnLocal, "fail sa", noDaemon), "no answer")
	})
	t.Run("another listener", func(t *testing.T) {
		defer must(kernel.Listen())(t).Close()
		d := startProxy(t, "")
		contains(t, d.output(t), `\"rigtest\"`, "ibacm.socket")
		contains(t, diagnose(t, doctorOnLocal, "fail ibacm", "warn daemon"), `"rigtest"`, "ibacm.socket")
	})
	t.Run("an SM host", func(t *testing.T) {
		enableSMService(t)
		diagnose(t, []string{"saproxy", "doctor", "--json", "--port", smNode.port()}, "warn sm", "warn sm", noDaemon)
		startProxy(t, "[agent]\nmode = \"on\"")
		contains(t, diagnose(t, doctorOnLocal, "fail sm"), "opensm.service")
	})
	t.Run("a link down", func(t *testing.T) {
		local.unplug(t)
		contains(t, diagnose(t, doctorOnLocal, "fail state", noDaemon), "cable")
		diagnose(t, []string{"saproxy", "doctor", "--json"}, "warn sm", "warn state", noDaemon)
		local.plug(t)
	})
	t.Run("no ib_umad", func(t *testing.T) {
		master.kill()
		run(t, "rmmod", "ib_umad")
		defer run(t, "modprobe", "ib_umad")
		contains(t, diagnose(t, doctorOnLocal, "fail modules", "fail access", noDaemon), "modprobe ib_umad")
	})
	t.Run("no loopback", func(t *testing.T) {
		newSubnet(t, smOptions{})
		local.breakLoopback(t)
		contains(t, diagnose(t, doctorOnLocal, "warn loopback", noDaemon), "own LID")
	})
}
