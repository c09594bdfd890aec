package control

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestOneDaemonPerSocket(t *testing.T) {
	path := filepath.Join(tempDir(t), "new", "sock")
	servers := make([]*Server, 8)
	var starting sync.WaitGroup
	for i := range servers {
		starting.Go(func() {
			var err error
			if servers[i], err = Listen(path, quiet); err != nil && !errors.Is(err, errTaken) {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	if servers = slices.DeleteFunc(servers, func(s *Server) bool { return s == nil }); len(servers) != 1 {
		t.Fatalf("%d daemons got the socket", len(servers))
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o666 {
		t.Errorf("the socket is not open to all: %v, %v", info, err)
	}
	servers[0].Close()
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	path := filepath.Join(tempDir(t), "sock")
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Listen(path, quiet); !errors.Is(err, errTaken) {
		t.Errorf("over a live socket: %v", err)
	}
	other.SetUnlinkOnClose(false)
	other.Close()
	if _, err := (Client{path}).Status(t.Context()); !errors.Is(err, ErrNoDaemon) {
		t.Errorf("a client of a stale socket: %v", err)
	}
	s, err := Listen(path, quiet)
	if err != nil {
		t.Fatalf("over a stale socket: %v", err)
	}
	s.Close()

	os.WriteFile(path, []byte("precious"), 0o600)
	_, err = Listen(path, quiet)
	if kept, _ := os.ReadFile(path); err == nil || string(kept) != "precious" {
		t.Errorf("over a file: %v, and it holds %q", err, kept)
	}
}

func TestLongPath(t *testing.T) {
	if _, err := Listen(filepath.Join(tempDir(t), strings.Repeat("x", 110)), quiet); err == nil || !strings.Contains(err.Error(), "shorter") {
		t.Errorf("got %v", err)
	}
}

func TestDefaultSocket(t *testing.T) {
	dir := tempDir(t)
	t.Setenv("XDG_RUNTIME_DIR", dir)
	t.Setenv(SocketEnv, "")
	system := filepath.Join(dir, "run", "control.sock")
	if got, err := defaultSocket(system); got != system {
		t.Errorf("where the system's folder can be made: %q, %v", got, err)
	}

	unwritable := filepath.Join(os.DevNull, "run", "control.sock")
	own, err := defaultSocket(unwritable)
	if want := filepath.Join(dir, "saproxy", "control.sock"); own != want {
		t.Fatalf("got %q, %v; want %q", own, err, want)
	}
	s, err := Listen(own, quiet)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	conn, err := Client{}.dial(t.Context())
	if err != nil || conn.RemoteAddr().String() != own {
		t.Fatalf("a client does not find its user's daemon: %v", err)
	}
	conn.Close()

	os.Chmod(filepath.Dir(own), fs.ModePerm)
	if got, err := defaultSocket(unwritable); err == nil || !strings.Contains(err.Error(), "--control") {
		t.Errorf("in a folder that others can write to: %q, %v", got, err)
	}
}

func TestLookupGroup(t *testing.T) {
	for name, want := range map[string]uint32{"root": 0, "4242": 4242} {
		if g, err := LookupGroup(name); err != nil || !g.has(peer{groups: []uint32{want}}) {
			t.Errorf("%s: %+v, %v", name, g, err)
		}
	}
	if _, err := LookupGroup("no-such-group"); err == nil {
		t.Error("found a group that does not exist")
	}
}
