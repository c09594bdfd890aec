package lab_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
)

func needTshark(t testing.TB) {
	if _, err := exec.LookPath("tshark"); err != nil {
		harness.GiveUp(t, "tshark is not installed")
	}
}

func wantOutput(t *testing.T, out string, status, wantStatus int, parts ...string) {
	t.Helper()
	if status != wantStatus {
		t.Fatalf("exit status %d, want %d:\n%s", status, wantStatus, out)
	}
	for _, part := range parts {
		if !strings.Contains(out, part) {
			t.Errorf("%q is missing from:\n%s", part, out)
		}
	}
}

func awaitOutput(p *lab.Process, text string) {
	p.Await(text, func() bool { return strings.Contains(p.Output(), text) })
}

// TestCaptureAndReplay records saquery's session with OpenSM through a proxy, in both
// formats, and puts the files to each of their uses.
func TestCaptureAndReplay(t *testing.T) {
	t.Parallel()
	needTshark(t)
	const asker, target, server = spare, peer, lab.Host(4)
	l := lab.New(t, 5)
	sm := l.StartSM(lab.SMConfig{})
	files := []string{filepath.Join(l.Dir, "run.pcap"), filepath.Join(l.Dir, "live.pcapng")}
	daemon := l.StartDaemon(local, "[access]\nremote = true\n", "--capture", files[0])
	live := l.StartSaproxy("capture", "-w", files[1], "--control", daemon.Control)
	awaitOutput(live, "Capturing to")

	askerPort := l.Port(asker)
	askerLID, proxyLID, targetLID, smLID := l.Info(asker).LID, l.Info(local).LID, l.Info(target).LID, l.Info(smHost).LID
	path := func(to lab.Host) string { return fmt.Sprintf("PR --sgid %v --dgid %v", asker.GID(), to.GID()) }
	session := []string{path(target), path(target), path(server), fmt.Sprint("NR ", l.Info(server).LID), "-c"}
	saquery := func() (printed []string) {
		for _, args := range session {
			out, status := l.Run(asker, "saquery", strings.Fields(args)...)
			wantOutput(t, out, status, 0, "....")
			printed = append(printed, out)
		}
		return printed
	}
	setSMLID(t, askerPort, proxyLID)
	recorded := saquery()
	setSMLID(t, askerPort, smLID)
	status := live.Stop()
	wantOutput(t, live.Output(), status, 0, "0 dropped")

	out, status := l.Saproxy("replay", files[1], "--port", "ibsim:"+local.String(), "--speed", "0", "--proxy", "--map-source")
	wantOutput(t, out, status, 0, "5 same, 0 different", "Mapping "+asker.GID().String())
	// That replay is in run.pcap too, and this filter leaves it out.
	only := []string{"--lid", fmt.Sprint(askerLID)}
	daemon.Stop()

	for _, file := range files {
		if info := must(os.Stat(file))(t); info.Mode() != 0o600 {
			t.Errorf("%s has mode %v", file, info.Mode())
		}
		fields := must(exec.Command("tshark", "-n", "-r", file, "-Y", "infiniband.mad.method == 0x92 && infiniband.pathrecord.dgid == "+target.GID().String(),
			"-T", "fields", "-e", "infiniband.lrh.slid", "-e", "infiniband.lrh.dlid", "-e", "infiniband.pathrecord.dlid").Output())(t)
		answer := fmt.Sprintf("%d\t%d\t%#04x\n", proxyLID, askerLID, targetLID)
		// The daemon's first miss is fetched again once it has subscribed.
		fetched := fmt.Sprintf("%d\t%d\t%#04x\n", smLID, proxyLID, targetLID)
		wantOutput(t, string(fields), 0, 0, fetched+answer+fetched+answer)

		out, _ := l.Saproxy(append([]string{"dump", "--summary", "--json", file}, only...)...)
		var summary struct {
			Clients, Predicted struct{ Queries, Answered, Hits int }
		}
		check(t, json.Unmarshal([]byte(out), &summary))
		if summary.Clients.Queries != len(session) || summary.Clients.Answered != len(session) || summary.Predicted.Hits != 1 {
			t.Errorf("%s adds up to %s", file, out)
		}

		out, status := l.Saproxy(append([]string{"replay", file, "--port", "ibsim:" + asker.String(), "--speed", "50"}, only...)...)
		wantOutput(t, out, status, 0, "5 same, 0 different")
	}

	l.Unlink(target)
	sm.Sweep()
	for _, file := range files {
		out, status := l.Saproxy(append([]string{"replay", file, "--port", "ibsim:" + asker.String(), "--speed", "0"}, only...)...)
		wantOutput(t, out, status, 1, "3 same, 2 different", fmt.Sprintf("dgid=%v sgid=%v: record was present, is absent", target.GID(), asker.GID()))
	}

	sm.Stop()
	setSMLID(t, askerPort, l.Info(server).LID)
	for _, file := range files {
		played := l.StartSaproxy("replay", file, "--serve", "--port", "ibsim:"+server.String())
		awaitOutput(played, "Playing the SA")
		for i, out := range saquery() {
			if out != recorded[i] {
				t.Errorf("from %s, saquery %s printed\n%s\nwant\n%s", file, session[i], out, recorded[i])
			}
		}
		status := played.Stop()
		wantOutput(t, played.Output(), status, 0, "GetTable NodeRecord")
	}
}

func TestCapturePipesIntoTsharkAndSurvivesAKill(t *testing.T) {
	t.Parallel()
	needTshark(t)
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{})
	file := filepath.Join(l.Dir, "killed.pcapng")
	daemon := l.StartDaemon(local, "", "--capture", file, "--capture-side", "client")

	var fields strings.Builder
	pipeline := exec.CommandContext(patient(t), "sh", "-c",
		`"$0" capture --control "$1" -w - --count 2 --side client | tshark -n -r - -T fields -e frame.interface_name -e frame.comment -e infiniband.pathrecord.dgid`,
		lab.Binary(t), daemon.Control)
	pipeline.Stdout = &fields
	check(t, pipeline.Start())
	awaitOutput(daemon.Process, "capturing for a client")
	out, status := daemon.Command("query", "path", peer.GID().String())
	wantOutput(t, out, status, 0)
	check(t, pipeline.Wait())
	wantOutput(t, fields.String(), 0, 0, fmt.Sprintf("ibsim:%v\tside=client client=api outcome=miss\t%v\n", local, peer.GID()))

	daemon.Await("the answer in the file", func() bool {
		out, _ = l.Saproxy("dump", file)
		return strings.Contains(out, " ok miss ")
	})
	daemon.Signal(syscall.SIGKILL)
	daemon.Wait()
	after, status := l.Saproxy("dump", file)
	wantOutput(t, after, status, 0, out)
}
