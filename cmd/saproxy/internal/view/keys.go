package view

import (
	"bufio"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// QuitKey makes a terminal pass keys on at once and unseen, until restore is called. The
// channel is closed when q is pressed. Ctrl-C stays a signal.
func QuitKey(stdin io.Reader) (quit <-chan struct{}, restore func()) {
	file, ok := stdin.(*os.File)
	if !ok {
		return nil, func() {}
	}
	fd := int(file.Fd())
	before, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return nil, func() {}
	}
	keys := *before
	keys.Lflag &^= unix.ICANON | unix.ECHO
	keys.Cc[unix.VMIN], keys.Cc[unix.VTIME] = 1, 0
	unix.IoctlSetTermios(fd, unix.TCSETS, &keys) // if it fails, q takes a Return
	pressed := make(chan struct{})
	go func() {
		for typed := bufio.NewReader(file); ; {
			key, err := typed.ReadByte()
			if err != nil {
				return
			}
			if key == 'q' {
				close(pressed)
				return
			}
		}
	}()
	return pressed, func() { unix.IoctlSetTermios(fd, unix.TCSETS, before) }
}
