package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

func TestPortsComeAndGo(t *testing.T) {
	f := newFixture(t).mustStart()
	if got := f.status().Degraded; !slices.Contains(got, noPorts) {
		t.Errorf("without ports, degraded is %q", got)
	}

	f.plug("a:1", &device{node: 0})
	f.plug("b:1", &device{openErr: errors.New("no umad device")})
	f.rescan()
	f.wantPorts("a:1 active", "b:1 unavailable")
	if got := f.status().Ports[1].Degraded; !slices.Contains(got, "no umad device") {
		t.Errorf("the failing port's degraded is %q", got)
	}

	f.plug("b:1", &device{node: 1})
	removed := f.plug("a:1", nil)
	f.rescan()
	f.wantPorts("b:1 active")

	// A driver that is reloaded between two looks leaves a dead handle under the same name.
	replaced := f.plug("b:1", &device{node: 2})
	f.rescan()
	f.wantPorts("b:1 active")
	if got := f.status().Ports[0].GID; got != f.fabric.GID(2) || f.lookUp("b", 2, 5) != mad.StatusOK {
		t.Errorf("the port has GID %v, and not the new device's", got)
	}

	f.stop()
	for _, d := range []*device{removed, replaced, f.devices["b:1"]} {
		if n := d.handles.Load(); n != 0 {
			t.Errorf("node %d has %d handles left open", d.node, n)
		}
	}
	if n := f.fabric.Stats().Subscriptions; n != 0 {
		t.Errorf("%d subscriptions outlive the daemon", n)
	}
}

func TestAPortWithoutAnSAIsPassedOver(t *testing.T) {
	f := newFixture(t, "a:1")
	f.plug("mgmt0:1", &device{openErr: fmt.Errorf("no QP1: %w", errors.ErrUnsupported)})
	f.mustStart().wantPorts("a:1 active")
}

func TestALastingFailureIsLookedAtSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var looks []time.Time
		d := &daemon{log: slog.New(slog.DiscardHandler)}
		d.machine.hostname = os.Hostname
		d.machine.open = func(string) (port.Port, error) { return nil, fs.ErrPermission }
		d.machine.list = func() ([]string, error) {
			looks = append(looks, time.Now())
			return []string{"a:1"}, nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		d.supervise(ctx)
		if first, later := looks[2].Sub(looks[1]), looks[21].Sub(looks[20]); first != rescanPeriod || later != calmPeriod {
			t.Errorf("the looks were %v apart at first, and %v later", first, later)
		}
	})
}

func TestNamedPortIsAwaitedAndNoOtherTaken(t *testing.T) {
	f := newFixture(t, "a:1", "b:1").mustStart("a")
	f.plug("a:1", nil)
	f.rescan()
	f.wantPorts("a:1 unavailable")
	if _, err := control.FlushCall.Do(t.Context(), f.client, control.Selection{}); err == nil {
		t.Error("a flush of no port succeeded")
	}
	f.plug("a:1", &device{})
	f.rescan()
	f.wantPorts("a:1 active")
}

func TestAnEngineThatCannotReadItsPortAsksForARescan(t *testing.T) {
	f := newFixture(t, "a:1")
	p, _ := f.openDevice("a:1")
	failed := make(chan struct{}, 1)
	watched := watchedPort{p, failed}
	if watched.Info(); len(failed) != 0 {
		t.Error("a healthy port asked for one")
	}
	f.plug("a:1", nil)
	for range 2 { // it never blocks
		if _, err := watched.Info(); err == nil || len(failed) != 1 {
			t.Errorf("a port that is gone gave %v, and asked for %d", err, len(failed))
		}
	}
}

func TestFailedStartLeavesNothingBehind(t *testing.T) {
	for want, opts := range map[string]Options{
		"does not exist":  {Ports: []string{"a:1", "c:1"}},
		"names a:1 twice": {Ports: []string{"a:1", "a"}},
		"is not a port":   {Ports: []string{"a:1", "a/1"}},
		"--metrics":       {Metrics: "9742"},
	} {
		f := newFixture(t, "a:1")
		if err := f.tryStart(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", opts, err, want)
		}
		if n := f.devices["a:1"].handles.Load(); n != 0 {
			t.Errorf("%+v: %d handles left open", opts, n)
		}
		f.mustStart()
	}
}

func TestNoPermissionAtAllEndsTheStart(t *testing.T) {
	f := newFixture(t)
	f.plug("a:1", &device{openErr: fs.ErrPermission})
	if err := f.tryStart(Options{}); !errors.Is(err, fs.ErrPermission) {
		t.Fatalf("got %v", err)
	}
	f.plug("b:1", &device{})
	f.mustStart().wantPorts("a:1 unavailable", "b:1 active")
}

func TestAgentMakesWayForAnSM(t *testing.T) {
	for _, c := range []struct {
		mode, sm, port string
		agent          bool
	}{
		{"auto", "", "a:1", true},
		{"auto", "opensm.service", "a:1", false},
		{"auto", "opensm.service", "ibsim:a", true},
		{"on", "opensm.service", "a:1", true},
		{"off", "", "a:1", false},
	} {
		f := newFixture(t, c.port)
		f.sm = c.sm
		f.configure(fmt.Sprintf("agent.mode = %q", c.mode))
		status := f.mustStart().status().Ports[0]
		_, err := f.fabric.Port(0).Register(func(port.Packet) {}, mad.Get, mad.GetTable)
		if held := errors.Is(err, port.ErrMethodInUse); held != c.agent || slices.Contains(status.WaysIn, "agent") != c.agent {
			t.Errorf("%+v: an SM gets %v, and the ways in are %q", c, err, status.WaysIn)
		}
		if said := strings.Contains(fmt.Sprint(status.Warnings), "opensm.service"); said != (c.mode == "auto" && !c.agent) || len(status.Degraded) > 0 {
			t.Errorf("%+v: the warnings are %q, and degraded is %q", c, status.Warnings, status.Degraded)
		}
	}
}

func TestThePortOfAnSMIsHealthy(t *testing.T) {
	f := newFixture(t)
	f.plug("a:1", &device{node: f.fabric.SM()})
	status := f.mustStart().status().Ports[0]
	if len(status.Degraded) > 0 || !strings.Contains(fmt.Sprint(status.Warnings), "an SM runs on this port") {
		t.Errorf("the warnings are %q, and degraded is %q", status.Warnings, status.Degraded)
	}
}

func TestFollowersDetachOnce(t *testing.T) {
	f := newFixture(t, "a:1").mustStart()
	var events []string
	stop := f.follow(func(p port.Port, _ *proxy.Engine) func() {
		events = append(events, "+"+p.Name())
		return func() { events = append(events, "-"+p.Name()) }
	})
	f.plug("a:1", nil)
	f.plug("b:1", &device{node: 1})
	f.rescan()
	stop()
	f.plug("c:1", &device{node: 2})
	f.rescan()
	f.stop()
	if got, want := strings.Join(events, " "), "+a:1 -a:1 +b:1 -b:1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
