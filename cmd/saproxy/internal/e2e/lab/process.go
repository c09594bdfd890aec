package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
)

// Process is a program that a Lab started, bound to the Lab's test.
type Process struct {
	*harness.Process
	lab *Lab
}

// Env returns the variables that put a C program on a host of the fabric. Such a program
// leaves a folder sys-PID in its working directory.
func (l *Lab) Env(h Host) []string {
	return []string{"IBSIM_SOCKNAME=" + l.Socket, "SIM_HOST=" + h.String(), "LD_PRELOAD=" + l.shim}
}

// Tool starts a C program, such as saquery or osmtest, on a host.
func (l *Lab) Tool(h Host, name string, args ...string) *Process {
	l.t.Helper()
	cmd := l.command(l.Dir, Program(l.t, name), args...)
	cmd.Env = append(cmd.Env, l.Env(h)...)
	return l.start(cmd)
}

// Run runs a C program on a host to its end, and returns its output and exit status.
func (l *Lab) Run(h Host, name string, args ...string) (string, int) {
	l.t.Helper()
	p := l.Tool(h, name, args...)
	status := p.Wait()
	return p.Output(), status
}

func (l *Lab) command(dir, path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = dir
	for _, v := range os.Environ() {
		// These would send a program to some other ibsim, or onto another node.
		if !strings.HasPrefix(v, "IBSIM_") && !strings.HasPrefix(v, "SIM_") {
			cmd.Env = append(cmd.Env, v)
		}
	}
	cmd.Env = append(cmd.Env, "IBSIM_SOCKNAME="+l.Socket)
	// In its own group, Ctrl-C leaves the order of stopping to us. It dies if we are killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (l *Lab) start(cmd *exec.Cmd) *Process {
	l.t.Helper()
	return &Process{harness.Start(l.t, l.Dir, cmd), l}
}

// Await is [Lab.Await] for something that cannot happen once the program has ended.
func (p *Process) Await(what string, done func() bool) time.Duration {
	p.lab.t.Helper()
	return p.Process.Await(p.lab.t, what, done)
}

// Freeze stops the program until Thaw. A frozen client's socket fills after some hundred
// packets, and ibsim then stalls too.
func (p *Process) Freeze() { p.lab.t.Helper(); p.Process.Freeze(p.lab.t) }

// Wait waits for the program to end, and returns its exit status, or -1 after a signal.
func (p *Process) Wait() int { p.lab.t.Helper(); return p.Process.Wait(p.lab.t) }

// Stop ends the program, and returns as Wait does.
func (p *Process) Stop() int { p.lab.t.Helper(); return p.Process.Stop(p.lab.t) }

// Program finds an installed program. Debian keeps most of these outside a user's PATH.
func Program(t T, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	missing(t, name)
	return ""
}

func findShim(t T) string {
	t.Helper()
	for _, dir := range []string{"/usr/lib/*", "/usr/lib*", "/usr/local/lib*"} {
		if found, _ := filepath.Glob(dir + "/umad2sim/libumad2sim.so"); len(found) > 0 {
			return found[0]
		}
	}
	missing(t, "libumad2sim.so")
	return ""
}

func missing(t T, what string) {
	t.Helper()
	harness.GiveUp(t, "%s is not installed: docs/testing.md names the packages", what)
}
