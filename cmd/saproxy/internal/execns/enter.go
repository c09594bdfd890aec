package execns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Enter is the first thing to run in the new namespace. It takes the arguments that Run
// appended to its helper, mounts the overlay, and becomes the program. If a mount fails,
// it warns and goes on. It returns only if the program cannot be run.
func Enter(args []string, warn func(error)) error {
	split := slices.Index(args, "--")
	if split < 1 || split%2 != 1 || split == len(args)-1 {
		return errors.New("this mode is for saproxy's own use")
	}
	mode, pairs, argv := args[0], args[1:split], args[split+1:]

	// Capabilities and the parent-death signal belong to the thread that will exec.
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	if err := mount(pairs); err != nil {
		warn(err)
	}
	if mode == modeUser {
		// Emptying the inheritable set empties the ambient one too.
		header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		if err := unix.Capset(&header, &sets[0]); err != nil {
			return fmt.Errorf("drop the namespace's capabilities: %w", err)
		}
	}
	return Exec(argv)
}

func mount(pairs []string) error {
	// Nothing mounted here may reach the host, and the host's automounts must still arrive.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detach the mount namespace: %w", err)
	}
	for pair := range slices.Chunk(pairs, 2) {
		if err := unix.Mount(pair[0], pair[1], "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount over %s: %w", pair[1], err)
		}
		os.Remove(pair[0]) // the mount and the open file keep it, and kill -9 leaves nothing
	}
	return nil
}

// Exec replaces this process with the program, found as a shell would find it.
func Exec(argv []string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		err = errors.Unwrap(err)
	} else if err = syscall.Exec(path, argv, os.Environ()); err == syscall.ENOEXEC {
		err = syscall.Exec("/bin/sh", append([]string{"sh", path}, argv[1:]...), os.Environ())
	}
	return fmt.Errorf("run %s: %w", argv[0], err)
}
