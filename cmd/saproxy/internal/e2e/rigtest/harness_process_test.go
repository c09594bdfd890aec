//go:build rig

package rigtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// process is a program in the background. It is killed when the test ends.
type process struct {
	cmd    *exec.Cmd
	log    string // the file with both output streams
	exited chan struct{}
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, log: filepath.Join(t.TempDir(), "output"), exited: make(chan struct{})}
	log := must(os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666))(t)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			out := p.output(t)
			t.Logf("%s said:\n%s", strings.Join(cmd.Args, " "), out[max(0, len(out)-6000):])
		}
	})
	return p
}

func (p *process) output(t *testing.T) string { return readFile(t, p.log) }

func (p *process) signal(s syscall.Signal) { p.cmd.Process.Signal(s) }

func (p *process) pid() string { return strconv.Itoa(p.cmd.Process.Pid) }

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// kill is kill -9.
func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// wait returns the exit status, or -1 after a signal.
func (p *process) wait(t *testing.T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(2 * time.Minute):
		t.Fatalf("%s does not exit", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

// stop ends the process with SIGTERM, and expects a clean exit.
func (p *process) stop(t *testing.T) {
	t.Helper()
	p.signal(syscall.SIGTERM)
	if p.wait(t) != 0 {
		t.Fatalf("%s: %v", p.cmd, p.cmd.ProcessState)
	}
}

// waitOutput waits until the process has printed text.
func (p *process) waitOutput(t *testing.T, text string) {
	t.Helper()
	waitFor(t, p.cmd.Args[0]+" to say "+text, func() bool {
		t.Helper()
		running := p.running()
		said := strings.Contains(p.output(t), text)
		if !said && !running {
			t.Fatalf("%s ended without saying %q", p.cmd, text)
		}
		return said
	})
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
