package lab_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// TestOperating goes through the operator's commands, with OpenSM as the SA.
func TestOperating(t *testing.T) {
	const other, leaver lab.Host = 3, 6
	l := lab.New(t, 8)
	sm := l.StartSM(lab.SMConfig{})
	d := l.StartDaemon(local, "")
	run := func(args ...string) string {
		t.Helper()
		out, exit := d.Command(args...)
		if exit != 0 {
			t.Fatalf("saproxy %s: exit status %d\n%s", args, exit, out)
		}
		return out
	}
	status := func() control.PortStatus {
		t.Helper()
		var s control.Status
		if err := json.Unmarshal([]byte(run("status", "--json")), &s); err != nil || len(s.Ports) != 1 {
			t.Fatalf("status: %+v, %v", s, err)
		}
		return s.Ports[0]
	}
	lookUp := func(hosts ...lab.Host) {
		for _, h := range hosts {
			run("query", "path", "--gid", h.GID().String())
		}
	}

	s, info := status(), l.Info(local)
	if s.Name != "ibsim:"+local.String() || s.State != "active" || s.LID != info.LID || s.SMLID != info.SMLID || s.SAQueries != 0 {
		t.Errorf("at the start: %+v", s)
	}

	lookUp(peer, other, peer, other, peer)
	if s := status(); s.Hits != 3 || s.Misses != 2 || s.QoS != "off" || len(s.Degraded) > 0 {
		t.Errorf("after five lookups of two peers: %+v", s)
	}
	if out := run("flush", "--gid", peer.GID().String()); !strings.Contains(out, "dropped 1 entry") {
		t.Errorf("flush: %s", out)
	}
	if out := run("cache"); strings.Contains(out, peer.GID().String()) || !strings.Contains(out, other.GID().String()) {
		t.Errorf("after the flush of %v:\n%s", peer.GID(), out)
	}
	lookUp(peer, other)
	if s := status(); s.Hits != 4 || s.Misses != 3 {
		t.Errorf("after a flush and two more lookups: %+v", s)
	}

	// A new daemon holds nothing, so the subscriptions that appear are the watchers'.
	d.Stop()
	d = l.StartDaemon(local, "")
	text := l.StartSaproxy("watch", "--names", "--control", d.Control)
	lines := l.StartSaproxy("watch", "--json", "--control", d.Control)
	for _, w := range []*lab.Process{text, lines} {
		w.Await("its start", func() bool { return strings.Contains(w.Output(), "watching") })
	}
	d.Await("the subscriptions", func() bool { s := status(); return s.Subscriptions > 0 && s.SA.InFlight+s.SA.Queued == 0 })
	awaitEvent := func(event string) {
		lines.Await(event, func() bool { return strings.Contains(lines.Output(), event) })
		text.Await(event, func() bool { return strings.Contains(text.Output(), event) })
	}
	l.Unlink(leaver)
	awaitEvent("port-down")
	l.Relink(leaver)
	awaitEvent("port-up")

	seen := map[string]int{}
	for line := range strings.Lines(lines.Output()) {
		var e view.Event
		if json.Unmarshal([]byte(line), &e) == nil && (e.GID == leaver.GID() || e.LID != 0 && e.LID == e.IssuerLID) {
			seen[e.Event]++
		}
	}
	if seen["port-down"] != 1 || seen["port-up"] != 1 || seen["link-changed"] == 0 || strings.Count(text.Output(), "GID "+leaver.GID().String()) != 2 {
		t.Errorf("the watchers printed:\n%s%s", lines.Output(), text.Output())
	}
	if named := leaver.GID().String() + " (" + leaver.String(); !strings.Contains(text.Output(), named) {
		t.Errorf("no %q in:\n%s", named, text.Output())
	}
	if exit := text.Stop(); exit != 0 {
		t.Errorf("a watcher that was told to end: exit status %d", exit)
	}

	// The daemon outlives its port.
	sm.Stop()
	l.Simulator().Stop()
	d.Await("the port's loss", func() bool { return status().State == control.Unavailable })
	if exit := d.Stop(); exit != 0 {
		t.Errorf("the daemon: exit status %d", exit)
	}
	if exit := lines.Wait(); exit != 1 {
		t.Errorf("a watcher whose daemon ended: exit status %d", exit)
	}
}
