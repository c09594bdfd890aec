package steer

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// guardian is a process that waits for the lock on a port's record. The kernel hands it
// over the moment the daemon dies, however it dies.
type guardian struct {
	cmd    *exec.Cmd
	exited context.Context
}

func startGuardian(argv []string, recordPath string) (*guardian, error) {
	// Opened afresh: a duplicate would share the daemon's lock.
	file, err := os.OpenFile(recordPath, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Stdin, cmd.Stderr = file, os.Stderr
	// Its own session keeps it out of a kill of the daemon's process group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited, done := context.WithCancel(context.Background())
	go func() {
		cmd.Wait()
		done()
	}()
	return &guardian{cmd, exited}, nil
}

func (g *guardian) alive() bool { return g != nil && g.exited.Err() == nil }

func (g *guardian) stop() {
	if g != nil {
		g.cmd.Process.Kill()
		<-g.exited.Done()
	}
}

// Guard is the guardian's work. Given the record that Options.Guardian finds on its standard
// input, it waits for the daemon to end, and repairs the port if that left it steered.
// It returns the port's name and what Repair would.
func (d Dir) Guard(recordInput *os.File, open func(name string) (port.Port, error)) (string, mad.LID, error) {
	err := error(unix.EINTR)
	for err == unix.EINTR {
		err = unix.Flock(int(recordInput.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		return "", 0, fmt.Errorf("wait for the daemon to end: %w", err)
	}
	file := recordFile{File: recordInput, dir: d}
	r := file.read()
	if r.Port == "" {
		return "", 0, nil
	}
	file.port = r.Port
	var sm mad.LID
	for range 3 {
		var p port.Port
		if p, err = open(r.Port); err == nil {
			sm, err = r.restore(p)
			p.Close()
		}
		if err == nil {
			file.remove()
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return r.Port, sm, err
}
