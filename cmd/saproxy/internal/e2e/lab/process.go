package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Process is a program that a Lab started. If the test fails, its last output is logged.
type Process struct {
	lab     *Lab
	name    string
	cmd     *exec.Cmd
	output  string // a file, so that a test that is not reading never holds the program up
	exited  chan struct{}
	endWith os.Signal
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
	name := filepath.Base(cmd.Path)
	output, err := os.CreateTemp(l.Dir, name+"-*.out")
	l.check(err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	l.check(cmd.Start())
	p := &Process{lab: l, name: name, cmd: cmd, output: output.Name(), exited: make(chan struct{}), endWith: syscall.SIGTERM}
	go func() {
		cmd.Wait()
		close(p.exited)
	}()
	l.t.Cleanup(func() {
		if p.Exited() {
			return
		}
		p.Stop()
		if l.t.Failed() {
			l.t.Logf("%s", p.tail())
		}
	})
	return p
}

// Output returns all that the program has printed.
func (p *Process) Output() string {
	b, _ := os.ReadFile(p.output)
	return string(b)
}

func (p *Process) tail() string {
	lines := strings.Split(strings.TrimSpace(p.Output()), "\n")
	return fmt.Sprintf("last output of %s:\n%s", p.name, strings.Join(lines[max(0, len(lines)-20):], "\n"))
}

// Exited reports whether the program has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Await is [Lab.Await] for something that cannot happen once the program has ended.
func (p *Process) Await(what string, done func() bool) time.Duration {
	p.lab.t.Helper()
	return p.lab.Await(p.name+": "+what, func() bool {
		exited := p.Exited()
		ok := done()
		if exited && !ok {
			p.lab.t.Fatalf("%s ended (%v) while waiting for %s; %s", p.name, p.cmd.ProcessState, what, p.tail())
		}
		return ok
	})
}

// Signal sends the program a signal, unless it has ended.
func (p *Process) Signal(sig os.Signal) { p.cmd.Process.Signal(sig) }

// Freeze stops the program until Thaw. A frozen client's socket fills after some hundred
// packets, and ibsim then stalls too.
func (p *Process) Freeze() {
	p.lab.t.Helper()
	p.Signal(syscall.SIGSTOP)
	p.Await("it to freeze", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.cmd.Process.Pid))
		for _, path := range threads {
			if stat, err := os.ReadFile(path); err == nil && !strings.Contains(string(stat), ") T ") {
				return false
			}
		}
		return true
	})
}

// Thaw lets a frozen program go on.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Wait waits for the program to end, and returns its exit status, or -1 after a signal.
func (p *Process) Wait() int {
	p.lab.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.Signal(os.Kill)
		<-p.exited
		p.lab.t.Fatalf("%s did not end within %v; %s", p.name, Patience, p.tail())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop ends the program, and returns as Wait does.
func (p *Process) Stop() int {
	p.lab.t.Helper()
	p.Signal(p.endWith)
	p.Thaw()
	return p.Wait()
}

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
	giveUp := t.Skipf
	if os.Getenv("CI") == "true" {
		giveUp = t.Fatalf
	}
	giveUp("%s is not installed: apt-get install ibsim-utils libumad2sim0 opensm infiniband-diags", what)
}
