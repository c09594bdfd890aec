package daemon

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestSystemdHearsOfEachStage(t *testing.T) {
	f := newFixture(t, "a:1")
	path := filepath.Join(filepath.Dir(f.file), "notify")
	manager, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	manager.SetDeadline(time.Now().Add(time.Minute))
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", "150000")
	expect := func(want string) {
		t.Helper()
		for buf := make([]byte, 256); ; {
			n, _, err := manager.ReadFrom(buf)
			if got := string(buf[:n]); strings.HasPrefix(got, want) {
				return
			} else if got != "WATCHDOG=1" {
				t.Fatalf("got %q, %v; want %q", got, err, want)
			}
		}
	}

	hangup := make(chan os.Signal, 1)
	if err := f.tryStart(Options{Reload: hangup}); err != nil {
		t.Fatal(err)
	}
	expect("READY=1")
	expect("WATCHDOG=1")
	f.configure("bad") // systemd waits for READY whether or not the file is good
	hangup <- syscall.SIGHUP
	expect("RELOADING=1\nMONOTONIC_USEC=")
	expect("READY=1")
	go f.stop()
	expect("STOPPING=1")
	manager.Close()
	f.stop()
}
