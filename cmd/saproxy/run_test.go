package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

// fullPipe returns the end of a pipe at which the next write blocks.
func fullPipe(t *testing.T) *os.File {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close(); w.Close() })
	size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
	if err == nil {
		_, err = w.Write(make([]byte, size))
	}
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestDaemonOutlivesAStalledLog(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client := control.Client{Path: filepath.Join(t.TempDir(), "c")}
	daemon := exec.CommandContext(ctx, "saproxy", "run", "--port=sim", "--config", os.DevNull, "--control", client.Path, "--log-level=debug")
	daemon.Stderr = fullPipe(t)
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	for {
		out, status := runInProcess(ctx, "query", "path", "5", "--control", client.Path)
		if status == 0 {
			break
		} else if ctx.Err() != nil {
			t.Fatalf("no answer with a full log: %s", out)
		}
		time.Sleep(10 * time.Millisecond)
	}

	// At the debug level each call logs a line.
	for dropped := uint64(0); dropped == 0; {
		status, err := client.Status(ctx)
		if err != nil {
			t.Fatal(err)
		}
		dropped = status.LogDropped
	}
	if out, status := runInProcess(ctx, "query", "path", "6", "--control", client.Path); status != 0 {
		t.Errorf("no answer with a full queue: %s", out)
	}
	daemon.Process.Signal(syscall.SIGTERM)
	if err := daemon.Wait(); err != nil {
		t.Errorf("after SIGTERM: %v", err)
	}
}
