package lab

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

const mainPackage = "github.com/saproxy/saproxy/cmd/saproxy"

var binary struct {
	once sync.Once
	dir  string
	err  error
}

// Binary builds saproxy, once in a process, and returns its path. Whoever uses it calls
// RemoveBinary before exiting, in tests from TestMain.
func Binary(t T) string {
	t.Helper()
	binary.once.Do(func() { binary.err = build() })
	if binary.err != nil {
		t.Fatalf("build saproxy: %v", binary.err)
	}
	return filepath.Join(binary.dir, "saproxy")
}

// RemoveBinary removes what Binary built.
func RemoveBinary() { os.RemoveAll(binary.dir) }

func build() (err error) {
	if binary.dir, err = os.MkdirTemp("", "saproxy-lab"); err != nil {
		return err
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary.dir, mainPackage)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0") // as it is released
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	// go test reuses a result unless a file that the test looked at has changed.
	root, err := exec.Command("go", "list", "-f", "{{.Module.Dir}}", mainPackage).Output()
	if err != nil {
		return err
	}
	return filepath.WalkDir(strings.TrimSpace(string(root)), func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, ".go") {
			os.Stat(path)
		}
		return nil
	})
}

// Daemon is a running `saproxy run`.
type Daemon struct {
	*Process
	// Control is the path of its control socket.
	Control string

	args []string
}

// StartDaemon runs saproxy on a host with this configuration file and further arguments,
// and waits until it answers on its control socket.
func (l *Lab) StartDaemon(h Host, config string, args ...string) *Daemon {
	l.t.Helper()
	// A socket's path takes 107 bytes at most, which Dir may exceed.
	dir, err := os.MkdirTemp("", "saproxy")
	l.check(err)
	l.t.Cleanup(func() { os.RemoveAll(dir) })
	d := &Daemon{Control: filepath.Join(dir, "control.sock")}
	file := l.WriteFile(fmt.Sprintf("saproxy-%08x.toml", rand.Uint32()), config)
	d.args = append([]string{"run", "--port", "ibsim:" + h.String(), "--config", file, "--control", d.Control}, args...)
	d.start(l)
	return d
}

// Restart runs a daemon that has ended again, as it was started.
func (d *Daemon) Restart() { d.lab.t.Helper(); d.start(d.lab) }

func (d *Daemon) start(l *Lab) {
	l.t.Helper()
	d.Process = l.StartSaproxy(d.args...)
	d.Await("its control socket", func() bool {
		if _, err := os.Stat(d.Control); err != nil {
			return false
		}
		_, status := d.Command("status")
		return status == 0
	})
}

// Command runs a subcommand of saproxy against the daemon.
func (d *Daemon) Command(args ...string) (output string, status int) {
	d.lab.t.Helper()
	return d.lab.Saproxy(append(args, "--control", d.Control)...)
}

// StartSaproxy starts the saproxy binary with the fabric's IBSIM_SOCKNAME.
func (l *Lab) StartSaproxy(args ...string) *Process {
	l.t.Helper()
	path := l.binary
	if path == "" {
		path = Binary(l.t)
	}
	return l.start(l.command(l.Dir, path, args...))
}

// WithBinary returns the same lab, in which another build is the saproxy that is started.
func (l *Lab) WithBinary(path string) *Lab {
	other := *l
	other.binary = path
	return &other
}

// Saproxy runs the saproxy binary to its end, and returns its output and exit status.
func (l *Lab) Saproxy(args ...string) (output string, status int) {
	l.t.Helper()
	p := l.StartSaproxy(args...)
	status = p.Wait()
	return p.Output(), status
}
