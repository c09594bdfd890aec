//go:build compat

package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
)

type release struct {
	commit    string
	hasMaster bool
}

// releases are the commits whose promises hold. Add each new one.
var releases = []release{{"108ebf0", false}, {"f8e7645", true}}

// A version is a source tree, and the saproxy built from it.
type version struct {
	tree, binary string
	inputs       string // the tree in which its commands run, whose files are the test's input
}

var (
	built   = map[string]version{} // by commit, and this tree under ""
	scratch string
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

// eachRelease runs a test for each release, with this tree beside it.
func eachRelease(t *testing.T, test func(t *testing.T, released, current version)) {
	for _, r := range releases {
		r.run(t, test)
	}
}

func eachReleaseWithMaster(t *testing.T, test func(t *testing.T, released, current version)) {
	for _, r := range releases {
		if r.hasMaster {
			r.run(t, test)
		}
	}
}

func (r release) run(t *testing.T, test func(t *testing.T, released, current version)) {
	t.Run(r.commit, func(t *testing.T) {
		if exec.Command("git", "cat-file", "-e", r.commit+"^{commit}").Run() != nil {
			harness.GiveUp(t, "this takes git, and a clone that has the released commit %s", r.commit)
		}
		released, current := build(t, r.commit), build(t, "")
		released.inputs, current.inputs = released.tree, released.tree
		test(t, released, current)
	})
}

// build makes a commit, or with none this tree, the first time that a test needs it.
func build(t *testing.T, commit string) version {
	t.Helper()
	if v, ok := built[commit]; ok {
		return v
	}
	v := version{tree: strings.TrimSpace(run(t, ".", "git", "rev-parse", "--show-toplevel")), binary: filepath.Join(scratch, "saproxy"+commit)}
	if commit != "" {
		archive := filepath.Join(scratch, commit+".tar")
		run(t, v.tree, "git", "archive", "--prefix="+commit+"/", "--output", archive, commit)
		run(t, scratch, "tar", "-xf", archive)
		v.tree = filepath.Join(scratch, commit)
	}
	run(t, v.tree, "go", "build", "-buildvcs=false", "-trimpath", "-o", v.binary, "./cmd/saproxy")
	built[commit] = v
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

func (v version) saproxy(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, v.inputs, v.binary, args...)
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

// keepsAll fails for each name that list finds in a release, and not in this tree.
func keepsAll(t *testing.T, atLeast int, list func(*testing.T, version) set) {
	eachRelease(t, func(t *testing.T, released, current version) { keeps(t, released, current, atLeast, list) })
}

// keeps is keepsAll for one release.
func keeps(t *testing.T, released, current version, atLeast int, list func(*testing.T, version) set) {
	t.Helper()
	before, now := list(t, released), list(t, current)
	if len(before) < atLeast {
		t.Fatalf("found only %d in the release, so the search is broken: %v", len(before), before)
	}
	for name := range before {
		if !now[name] {
			t.Errorf("the release has %s, and this tree does not", name)
		}
	}
}
