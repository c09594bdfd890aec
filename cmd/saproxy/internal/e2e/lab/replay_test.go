package lab_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
)

// TestReplayOfAnIncident records a port's reboot under OpenSM, and plays it with no SM running
// to a daemon whose port is pointed at it as the command advises.
func TestReplayOfAnIncident(t *testing.T) {
	t.Parallel()
	const stage = lab.Host(4)
	l := lab.New(t, 5)
	sm := l.StartSM(lab.SMConfig{})
	file := filepath.Join(l.Dir, "incident.pcapng")
	ask := func(d *lab.Daemon) string {
		out, _ := d.Command("query", "path", peer.GID().String())
		return out
	}
	// The daemon answers a Report once it has dropped what that bears on.
	heard := func(d *lab.Daemon, file string, trap int) {
		d.Await(fmt.Sprint("trap ", trap), func() bool {
			out, _ := l.Saproxy("dump", "--attr", "Notice", file)
			return strings.Count(out, fmt.Sprintf(" trap=%d ", trap)) >= 2
		})
	}

	daemon := l.StartDaemon(local, "", "--capture", file)
	recorded := []string{ask(daemon)}
	l.Unlink(peer)
	heard(daemon, file, 65)
	sm.Sweep()
	recorded = append(recorded, ask(daemon))
	l.Relink(peer)
	heard(daemon, file, 64)
	sm.Sweep()
	recorded = append(recorded, ask(daemon))
	daemon.Stop()
	sm.Stop()
	if recorded[0] != recorded[2] || !strings.Contains(recorded[1], "no such record") {
		t.Fatalf("the incident went %q", recorded)
	}

	played := l.StartSaproxy("replay", file, "--serve", "--port", "ibsim:"+stage.String())
	awaitOutput(played, "smlid")
	_, advice, _ := strings.Cut(played.Output(), "run on it: ")
	words := strings.Fields(advice)
	out, status := l.Run(local, words[0], words[1:]...)
	wantOutput(t, out, status, 0)
	again := filepath.Join(l.Dir, "again.pcapng")
	daemon = l.StartDaemon(local, "[notices]\nheartbeat = \"1s\"", "--capture", again)
	for i, trap := range []int{65, 64, 0} {
		if got := ask(daemon); got != recorded[i] {
			t.Fatalf("answer %d is\n%s\nwant\n%s\nThe played SA printed:\n%s", i+1, got, recorded[i], played.Output())
		}
		if trap != 0 {
			heard(daemon, again, trap)
		}
	}
	wantOutput(t, played.Output(), played.Stop(), 0, "Report Notice trap=65")
}
