//go:build compat

package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
)

// releasedCommit is the last release. Move it with each new one.
const releasedCommit = "108ebf0"

// A version is a source tree, and the saproxy built from it.
type version struct{ tree, binary string }

var (
	released, current version
	building          sync.Once
	scratch           string
)

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "compat"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

// missing skips the test, except in CI, which must not pass without it.
func missing(t *testing.T, message string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(message)
	}
	t.Skip(message)
}

// build makes both versions, the first time that a test needs them.
func build(t *testing.T) {
	t.Helper()
	if exec.Command("git", "cat-file", "-e", releasedCommit+"^{commit}").Run() != nil {
		missing(t, "this takes git, and a clone that has the released commit "+releasedCommit)
	}
	building.Do(func() {
		top := strings.TrimSpace(run(t, ".", "git", "rev-parse", "--show-toplevel"))
		archive := filepath.Join(scratch, "released.tar")
		run(t, top, "git", "archive", "--prefix=released/", "--output", archive, releasedCommit)
		run(t, scratch, "tar", "-xf", archive)
		released = compile(t, filepath.Join(scratch, "released"), "saproxy-released")
		current = compile(t, top, "saproxy-current")
	})
	if current.binary == "" {
		t.Fatal("the build failed in an earlier test")
	}
}

func compile(t *testing.T, tree, name string) version {
	v := version{tree, filepath.Join(scratch, name)}
	run(t, tree, "go", "build", "-buildvcs=false", "-o", v.binary, "./cmd/saproxy")
	return v
}

// run returns the output of a program that must succeed.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", program, args, err, out, &stderr)
	}
	return string(out)
}

// saproxy runs a command in the released tree, whose files are the test's input.
func (v version) saproxy(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, released.tree, v.binary, args...)
}

// startDaemon runs a daemon on the embedded fabric, where this test's commands find it.
func (v version) startDaemon(t *testing.T, args ...string) *harness.Process {
	t.Setenv(control.SocketEnv, filepath.Join(scratch, "control"))
	cmd := exec.Command(v.binary, append([]string{"run", "--port", "sim", "--config", os.DevNull}, args...)...)
	daemon := harness.Start(t, t.TempDir(), cmd)
	daemon.Await(t, "the daemon", func() bool { return exec.Command(v.binary, "query", "path", "5").Run() == nil })
	return daemon
}

// set holds the names of what a version offers.
type set map[string]bool

// keepsAll fails for each name that list finds in the release, and not in this tree.
func keepsAll(t *testing.T, atLeast int, list func(version) set) {
	t.Helper()
	build(t)
	before, now := list(released), list(current)
	if len(before) < atLeast {
		t.Fatalf("found only %d in the release, so the search is broken: %v", len(before), before)
	}
	for name := range before {
		if !now[name] {
			t.Errorf("the release has %s, and this tree does not", name)
		}
	}
}
