package control

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// SystemSocket is where the daemon listens unless it is told otherwise.
const SystemSocket = "/run/saproxy/control.sock"

// SocketEnv names the environment variable that stands in for --control.
const SocketEnv = "SAPROXY_CONTROL"

// maxSocketPath is what sockaddr_un holds.
const maxSocketPath = 107

// userSocket is where a daemon listens if its user may not write to SystemSocket's folder.
func userSocket() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); isOwnDir(dir) {
		return filepath.Join(dir, "saproxy", "control.sock")
	}
	return filepath.Join(os.TempDir(), "saproxy-"+strconv.Itoa(os.Geteuid()), "control.sock")
}

// isOwnDir reports whether dir is a folder that no other user can put a socket in.
func isOwnDir(dir string) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.IsDir() && info.Mode()&0o022 == 0 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// defaultSocket chooses the socket of a daemon that was not given one.
func defaultSocket(system string) (string, error) {
	if dir := filepath.Dir(system); makeDir(dir) == nil && unix.Access(dir, unix.W_OK) == nil {
		return system, nil
	}
	path := userSocket()
	dir := filepath.Dir(path)
	if err := os.Mkdir(dir, 0o700); !isOwnDir(dir) {
		return "", fmt.Errorf("no place for the control socket: %s is not writable, and %s is not this user's own (%v); name one with --control",
			filepath.Dir(system), dir, err)
	}
	return path, nil
}

// makeDir makes a folder that everyone can enter, whatever the umask.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// address returns the socket's address. Package net would take a leading @ for an
// abstract name, which anyone can claim.
func address(path string) (*net.UnixAddr, error) {
	if strings.HasPrefix(path, "@") {
		path = "./" + path
	}
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the path has %d bytes, and a socket's can have %d: choose a shorter one", len(path), maxSocketPath)
	}
	return &net.UnixAddr{Net: "unix", Name: path}, nil
}

var errTaken = errors.New("another daemon is running there: stop it, or give this one its own --control")

// claim listens at path, in place of a socket that a dead daemon left. The lock file
// settles which of two daemons that start together gets it.
func claim(path string) (ln *net.UnixListener, unlock func(), err error) {
	addr, err := address(path)
	if err != nil {
		return nil, nil, err
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return nil, nil, err
	}
	if unlock, err = lock(path + ".lock"); err != nil {
		return nil, nil, err
	}
	if err = removeStale(addr); err == nil {
		ln, err = net.ListenUnix("unix", addr)
	}
	if err == nil {
		// Peer credentials decide who may do what, not the file's mode.
		if err = os.Chmod(path, 0o666); err != nil {
			ln.Close()
		}
	}
	if err != nil {
		unlock()
		return nil, nil, err
	}
	return ln, unlock, nil
}

func removeStale(addr *net.UnixAddr) error {
	info, err := os.Lstat(addr.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("something that is not a socket is in the way: move it, or choose another --control")
	}
	conn, err := net.DialUnix("unix", nil, addr)
	if err == nil {
		conn.Close()
		return errTaken
	} else if !errors.Is(err, unix.ECONNREFUSED) {
		return err
	}
	return os.Remove(addr.Name)
}

func lock(path string) (unlock func(), err error) {
	for {
		f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR|unix.O_NOFOLLOW, 0o600)
		if err != nil {
			return nil, err
		}
		if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
			f.Close()
			if err == unix.EWOULDBLOCK {
				return nil, errTaken
			}
			return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
		}
		// The last holder may have removed the file between our open and our lock.
		held, _ := f.Stat()
		if named, err := os.Stat(path); err == nil && os.SameFile(held, named) {
			return func() { os.Remove(path); f.Close() }, nil
		}
		f.Close()
	}
}
