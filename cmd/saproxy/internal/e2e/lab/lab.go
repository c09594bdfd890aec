// Package lab runs real peers for tests and for `make lab`: ibsim, OpenSM, the
// InfiniBand diagnostics and the saproxy binary. Each Lab has its own sockets and
// directory, so any number run at once, and all that it starts ends with its test.
//
// It needs Debian's ibsim-utils, libumad2sim0, opensm, infiniband-diags and gcc. Without them
// a test is skipped, or fails if CI is set.
package lab

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/ibsim"
)

// Patience is how long anything is waited for.
const Patience = harness.Patience

// T is the part of testing.TB that a Lab needs.
type T = harness.T

// Lab is a running ibsim. No port is active before StartSM.
type Lab struct {
	// Socket is the fabric's IBSIM_SOCKNAME.
	Socket string
	// Dir holds the topology and the programs' files.
	Dir string

	t       T
	shim    string // the library that puts a C program on the fabric
	binary  string // the saproxy that is started, if not this tree's
	ibsim   *Process
	console io.Writer
}

// New starts ibsim with this many hosts, four to a leaf switch. ibsim takes ten clients
// at most: each SM, daemon, open port and running tool is one.
func New(t T, hosts int) *Lab { t.Helper(); return NewTree(t, smallTree(hosts)) }

// NewTree is New for any tree, such as a FatTree.
func NewTree(t T, tree Tree) *Lab {
	t.Helper()
	l := &Lab{Socket: fmt.Sprintf("saproxy-lab-%08x", rand.Uint32()), Dir: t.TempDir(), t: t}
	l.shim = findShim(t)
	cmd := l.command(l.Dir, Program(t, "ibsim"), append(tree.sizeFlags(), "-s", l.WriteFile("topology", tree.topology()))...)
	console, err := cmd.StdinPipe()
	l.check(err)
	l.console, l.ibsim = console, l.start(cmd)
	l.ibsim.EndWith = os.Kill
	// ibsim prints its prompt before it binds its sockets, and reads commands only after.
	l.Console("Verbose")
	return l
}

// Console runs a command of ibsim's console, such as `Unlink "host3"`, and waits for it.
func (l *Lab) Console(format string, args ...any) {
	l.t.Helper()
	marker := fmt.Sprintf("# done %08x", rand.Uint32()) // ibsim echoes a comment
	_, err := fmt.Fprintf(l.console, "%s\n%s\n", fmt.Sprintf(format, args...), marker)
	l.check(err)
	l.ibsim.Await("its console", func() bool { return strings.Contains(l.ibsim.Output(), marker) })
}

// Unlink pulls a host's cable.
func (l *Lab) Unlink(h Host) { l.t.Helper(); l.Console("Unlink %q", h) }

// Relink plugs a host's cable in again.
func (l *Lab) Relink(h Host) { l.t.Helper(); l.Console("ReLink %q", h) }

// Simulator returns ibsim's process.
func (l *Lab) Simulator() *Process { return l.ibsim }

// Port opens a host's port until the test ends.
func (l *Lab) Port(h Host) port.Port { l.t.Helper(); return l.FilteredPort(h, nil) }

// FilteredPort is Port with an [ibsim.Config.Filter].
func (l *Lab) FilteredPort(h Host, filter func(packet []byte, sent bool) bool) port.Port {
	l.t.Helper()
	p, err := ibsim.Open(h.String(), ibsim.Config{Socket: l.Socket, Filter: filter})
	l.check(err)
	l.t.Cleanup(func() { p.Close() })
	return p
}

// Info reads a host's port state.
func (l *Lab) Info(h Host) port.Info {
	l.t.Helper()
	p, err := ibsim.Open(h.String(), ibsim.Config{Socket: l.Socket})
	l.check(err)
	defer p.Close()
	info, err := p.Info()
	l.check(err)
	return info
}

// WriteFile creates or replaces a file in Dir, and returns its path.
func (l *Lab) WriteFile(name, content string) string {
	l.t.Helper()
	path := filepath.Join(l.Dir, name)
	l.check(os.MkdirAll(filepath.Dir(path), 0o755))
	l.check(os.WriteFile(path+".new", []byte(content), 0o644))
	l.check(os.Rename(path+".new", path))
	return path
}

// Await polls until done reports true, and returns how long that took.
func (l *Lab) Await(what string, done func() bool) time.Duration {
	l.t.Helper()
	return harness.Await(l.t, what, done)
}

func (l *Lab) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatalf("lab: %v", err)
	}
}
