package execns

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// How the namespace was made.
const (
	modePrivileged = "privileged"
	modeUser       = "user"
)

// child is a program running under an overlay.
type child struct {
	cmd     *exec.Cmd
	signals chan os.Signal
}

// start runs argv under the overlay, with this process's streams and environment. The
// helper is a command line that passes its further arguments to Enter. The goroutine
// that calls start must call wait: the program is killed when its parent thread ends.
func start(o *overlay, helper, argv []string) (*child, error) {
	mode, attr := modePrivileged, &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	if !mayMount() {
		// The user stays who they are, and may mount only until Enter is done.
		mode = modeUser
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	cmd := exec.Command(helper[0], slices.Concat(helper[1:], []string{mode}, o.mounts(), []string{"--"}, argv)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdin, os.Stdout, os.Stderr, attr

	runtime.LockOSThread()
	c := &child{cmd, make(chan os.Signal, 32)}
	signal.Notify(c.signals, forwarded()...)
	if err := cmd.Start(); err != nil {
		signal.Stop(c.signals)
		runtime.UnlockOSThread()
		if mode == modeUser {
			return nil, fmt.Errorf("no user namespace is to be had (see sysctl user.max_user_namespaces): %w", err)
		}
		return nil, fmt.Errorf("make a mount namespace: %w", err)
	}
	return c, nil
}

func mayMount() bool {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	return unix.Capget(&header, &sets[0]) == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// forwarded leaves out the signals that are ignored, as under nohup, so that the program
// inherits that.
func forwarded() []os.Signal {
	all := []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2,
		unix.SIGALRM, unix.SIGCONT, unix.SIGTSTP, unix.SIGWINCH, unix.SIGXCPU, unix.SIGPWR,
	}
	for realTime := syscall.Signal(35); realTime <= 64; realTime++ {
		all = append(all, realTime)
	}
	return slices.DeleteFunc(all, signal.Ignored)
}

// wait passes signals on until the program ends.
func (c *child) wait() syscall.WaitStatus {
	defer runtime.UnlockOSThread()
	defer signal.Stop(c.signals)
	done := make(chan struct{})
	go func() {
		c.cmd.Wait()
		close(done)
	}()
	for {
		select {
		case <-done:
			return c.cmd.ProcessState.Sys().(syscall.WaitStatus)
		case s := <-c.signals:
			if !fromTerminal(s) {
				c.cmd.Process.Signal(s)
			}
			if s == unix.SIGTSTP {
				unix.Kill(os.Getpid(), unix.SIGSTOP) // so that the shell sees the job stop
			}
		}
	}
}

// fromTerminal reports whether a signal is one that the terminal sends to the whole
// foreground job. The program has that already, and two Ctrl-Cs make mpirun abort.
func fromTerminal(s os.Signal) bool {
	if s != unix.SIGINT && s != unix.SIGQUIT && s != unix.SIGTSTP && s != unix.SIGWINCH {
		return false
	}
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty)
	foreground, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	return err == nil && int(foreground) == unix.Getpgrp()
}

// Reraise ends this process by the signal that ended the program, if one did. Otherwise
// it returns the status to exit with.
func Reraise(status syscall.WaitStatus) int {
	if !status.Signaled() {
		return status.ExitStatus()
	}
	// Go has no call that restores a signal's default action. A zeroed sigaction is that.
	var defaultAction [4]uint64
	unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(status.Signal()), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // a core of ours would replace the program's
	runtime.LockOSThread()
	unix.Tgkill(os.Getpid(), unix.Gettid(), status.Signal())
	return 128 + int(status.Signal())
}
