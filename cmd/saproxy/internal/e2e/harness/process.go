package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Process is a program in the background. Its methods take the T that they may fail,
// which in a subtest is not the one that started the program.
type Process struct {
	Cmd *exec.Cmd
	// EndWith is the signal that Stop sends: SIGTERM unless it is changed.
	EndWith os.Signal

	name   string
	output string // a file, so that a test that is not reading never holds the program up
	exited chan struct{}
}

// Start starts a program, and stops it when the test ends. Its standard error, and its standard
// output unless that is set, go to a new file in dir. If the test fails, the file's end is logged.
func Start(t T, dir string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, EndWith: syscall.SIGTERM, name: filepath.Base(cmd.Path), exited: make(chan struct{})}
	output, err := os.CreateTemp(dir, p.name+"-*.out")
	if err != nil {
		t.Fatalf("start %s: %v", p.name, err)
	}
	defer output.Close()
	p.output, cmd.Stderr = output.Name(), output
	if cmd.Stdout == nil {
		cmd.Stdout = output
	}
	if err := cmd.Start(); err != nil {
		t.Fatalf("start %s: %v", p.name, err)
	}
	go func() {
		cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		// A program that was run to its end has been judged by its caller, output and all.
		succeeded := p.Exited() && cmd.ProcessState.Success()
		p.Stop(t)
		if t.Failed() && !succeeded {
			t.Logf("%s", p.tail())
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
	return fmt.Sprintf("last output of %s:\n%s", p.Cmd, strings.Join(lines[max(0, len(lines)-40):], "\n"))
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

// Await is [Await] for something that cannot happen once the program has ended.
func (p *Process) Await(t T, what string, done func() bool) time.Duration {
	t.Helper()
	return Await(t, p.name+": "+what, func() bool {
		exited := p.Exited()
		ok := done()
		if exited && !ok {
			t.Fatalf("%s ended (%v) while waiting for %s; %s", p.name, p.Cmd.ProcessState, what, p.tail())
		}
		return ok
	})
}

// Signal sends the program a signal, unless it has ended.
func (p *Process) Signal(sig os.Signal) { p.Cmd.Process.Signal(sig) }

// Freeze stops the program until Thaw, and waits until all its threads stand still.
func (p *Process) Freeze(t T) {
	t.Helper()
	p.Signal(syscall.SIGSTOP)
	p.Await(t, "it to freeze", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.Cmd.Process.Pid))
		for _, path := range threads {
			stat, err := os.ReadFile(path)
			if err == nil && !strings.Contains(string(stat), ") T ") {
				return false
			}
		}
		return true
	})
}

// Thaw lets a frozen program go on.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Kill is kill -9, and waits for the program's end.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// Wait waits for the program to end, and returns its exit status, or -1 after a signal.
func (p *Process) Wait(t T) int {
	t.Helper()
	const limit = 2 * Patience // osmtest takes long under emulation
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.Kill()
		t.Fatalf("%s did not end within %v; %s", p.name, limit, p.tail())
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Stop ends the program, and returns as Wait does.
func (p *Process) Stop(t T) int {
	t.Helper()
	p.Signal(p.EndWith)
	p.Thaw()
	return p.Wait(t)
}
