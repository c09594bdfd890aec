//go:build rig

package rigtest

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
)

// process is a program in the background. It is killed when the test ends.
type process struct {
	*harness.Process
	cmd *exec.Cmd
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := harness.Start(t, t.TempDir(), cmd)
	p.EndWith = os.Kill // the next test powers the subnet on anew
	return &process{p, cmd}
}

func (p *process) output(*testing.T) string { return strings.TrimSpace(p.Output()) }
func (p *process) signal(s syscall.Signal)  { p.Signal(s) }
func (p *process) pid() string              { return strconv.Itoa(p.cmd.Process.Pid) }
func (p *process) kill()                    { p.Kill() }
func (p *process) wait(t *testing.T) int    { t.Helper(); return p.Wait(t) }

// stop ends the process with SIGTERM, and expects a clean exit.
func (p *process) stop(t *testing.T) {
	t.Helper()
	p.Signal(syscall.SIGTERM)
	if p.Wait(t) != 0 {
		t.Fatalf("%s: %v", p.cmd, p.cmd.ProcessState)
	}
}

// waitOutput waits until the process has printed text.
func (p *process) waitOutput(t *testing.T, text string) {
	t.Helper()
	p.Await(t, "it to say "+text, func() bool { return strings.Contains(p.Output(), text) })
}

// waitFor polls until done.
func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	harness.Await(t, what, done)
}

// try runs a command, and returns its output and exit status.
func try(t *testing.T, argv ...string) (string, int) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

// run runs a command that must succeed, and returns its output.
func run(t *testing.T, argv ...string) string {
	t.Helper()
	out, status := try(t, argv...)
	if status != 0 {
		t.Fatalf("%s: exit status %d\n%s", strings.Join(argv, " "), status, out)
	}
	return out
}

// asUser makes a command line run as the user with ID 1000.
func asUser(argv ...string) []string {
	return append([]string{"setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"}, argv...)
}

// saquery returns a command line that asks from the node.
func (n node) saquery(args ...string) []string {
	return append([]string{"saquery", "-C", n.device(), "-t", "10000"}, args...)
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}
