// Command run starts ibsim, OpenSM, a master and saproxy, and keeps them up until it is
// interrupted. `make lab` runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
)

const (
	minHosts = 4

	local, peer, masterHost lab.Host = 1, 2, 3
)

func main() {
	hosts := flag.Int("hosts", 16, "the number of hosts")
	flag.Parse()
	if *hosts < minHosts || *hosts > lab.MaxHosts || flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "usage: run [-hosts N], with N from %d to %d\n", minHosts, lab.MaxHosts)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	s := new(session)
	defer s.end()
	s.Cleanup(lab.RemoveBinary)

	fmt.Println("Building saproxy, and starting ibsim and OpenSM...")
	l := lab.NewTree(s, lab.FatTree(*hosts))
	sm := l.StartSM(lab.SMConfig{})
	master := l.StartMaster(masterHost, sm)
	daemon := l.StartDaemon(local, master.NodeConfig(), "--steer")
	daemon.Await("it to steer the port", func() bool {
		info := l.Info(local)
		return info.SMLID == info.LID
	})
	fmt.Printf(`
%d hosts are up. OpenSM runs on host0, saproxy on %v, and its master on host3.
In another terminal, ask twice:

  (cd %s && %s %s --sgid-to-dgid %v-%v)

and see one miss and one hit:

  %s status --control %s

The master lists the node, and what it can see:

  %[8]s fleet status --control %[10]s

The programs' output is in %[3]s. Ctrl-C stops them and removes it.
`, *hosts, local, l.Dir, strings.Join(l.Env(local), " "), lab.Program(s, "saquery"), local.GID(), peer.GID(), lab.Binary(s), daemon.Control, master.Control)

	for ctx.Err() == nil {
		for _, p := range []*lab.Process{l.Simulator(), sm.Process, master.Process, daemon.Process} {
			p.Await("Ctrl-C", func() bool { return !p.Exited() })
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

// session stands in for a test.
type session struct {
	cleanups []func()
	failed   bool
}

func (s *session) Helper()          {}
func (s *session) Failed() bool     { return s.failed }
func (s *session) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *session) TempDir() string {
	dir, err := os.MkdirTemp("", "saproxy-lab")
	if err != nil {
		s.Fatalf("%v", err)
	}
	s.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func (s *session) Logf(format string, args ...any)  { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (s *session) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *session) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed = true
	s.end()
	os.Exit(1)
}

// end runs the cleanups, each once even if one of them calls Fatalf.
func (s *session) end() {
	for i, f := range slices.Backward(s.cleanups) {
		s.cleanups = s.cleanups[:i]
		f()
	}
}
