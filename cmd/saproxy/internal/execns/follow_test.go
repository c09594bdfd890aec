package execns

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

const (
	ranksEnv        = "SAPROXY_TEST_RANKS" // the directory with the socket and a sysfs
	ranks           = 1000
	ranksPerProcess = 50 // the daemon takes 64 connections from one process
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(ranksEnv); dir != "" {
		playRanks(dir)
		return
	}
	m.Run()
}

// playRanks follows the daemon as that many ranks do, until its input ends. It prints what
// each says, and what its sm_lid file then holds.
func playRanks(dir string) {
	for range ranksPerProcess {
		var f *follower
		say := func(text string) {
			lid, _ := os.ReadFile(f.overlay.mounts()[0])
			fmt.Printf("%s %s\n", strings.TrimSpace(string(lid)), text)
		}
		f, err := newFollower(context.Background(), Options{Client: control.Client{Path: filepath.Join(dir, "sock")}, Say: say}, dir)
		if err != nil {
			fmt.Println(err)
			continue
		}
		say("started")
		go f.run(context.Background())
	}
	io.Copy(io.Discard, os.Stdin)
}

func TestAThousandRanks(t *testing.T) {
	dir, err := os.MkdirTemp("", "ranks") // short, for the socket's sake
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	os.MkdirAll(filepath.Join(dir, "mlx5_0/ports/1"), 0o755)
	os.WriteFile(filepath.Join(dir, "mlx5_0/ports/1/sm_lid"), []byte("0x1\n"), 0o644)

	// It knows no other call, so a rank that asked for the status would fail.
	server, err := control.Listen(filepath.Join(dir, "sock"), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	var calls atomic.Int32
	var redirect atomic.Pointer[control.Redirect]
	redirect.Store(&control.Redirect{Port: "mlx5_0:1", LID: 8})
	control.RedirectsCall.Handle(server, func(ctx context.Context, _ control.None, out control.Sender[[]control.Redirect]) error {
		calls.Add(1)
		for ctx.Err() == nil && out.Send([]control.Redirect{*redirect.Load()}) == nil {
			time.Sleep(500 * time.Millisecond)
		}
		return ctx.Err()
	})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go server.Serve(ctx)

	lines, output, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer lines.Close()
	defer output.Close()
	for range ranks / ranksPerProcess {
		cmd := exec.Command(os.Args[0])
		cmd.Env, cmd.Stdout = append(os.Environ(), ranksEnv+"="+dir, "TMPDIR="+dir), output
		input, _ := cmd.StdinPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		defer cmd.Wait()
		defer input.Close()
	}
	lines.SetReadDeadline(time.Now().Add(2 * time.Minute))
	said := bufio.NewScanner(lines)
	allSay := func(want string) {
		t.Helper()
		for i := range ranks {
			if !said.Scan() || !strings.HasPrefix(said.Text(), want) {
				lines.Close() // so that no rank waits to be heard
				t.Fatalf("rank %d says %q (%v), want %q", i, said.Text(), said.Err(), want)
			}
		}
	}
	allSay("0x0008 started")
	redirect.Store(&control.Redirect{Port: "mlx5_0:1", Problem: "no loopback"})
	allSay("0x0001 warning: the command now asks the SA directly: port mlx5_0:1: no loopback")
	redirect.Store(&control.Redirect{Port: "mlx5_0:1", LID: 9})
	allSay("0x0009 the command asks the daemon again")
	if n := calls.Load(); n != ranks {
		t.Errorf("%d ranks made %d calls", ranks, n)
	}
	stop()
	allSay("0x0001 warning: the command now asks the SA directly: the daemon went away")
}
