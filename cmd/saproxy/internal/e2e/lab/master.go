package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
)

// Master is a running `saproxy master`.
type Master struct {
	*Process
	// Control is the path of its control socket, and Key that of its private key.
	Control, Key string

	host Host
	args []string
}

// StartMaster runs a master for sm on a host where nothing else serves, and waits until
// it watches. All masters of a Lab have one key, unless args name another.
func (l *Lab) StartMaster(h Host, sm *SM, args ...string) *Master {
	l.t.Helper()
	dir, err := os.MkdirTemp("", "saproxy") // Dir may be too long for a socket's path
	l.check(err)
	l.t.Cleanup(func() { os.RemoveAll(dir) })
	m := &Master{Control: filepath.Join(dir, "master.sock"), Key: l.MasterKey("master"), host: h}
	m.args = append([]string{"master", "--key", m.Key, "--port", "ibsim:" + h.String(), "--opensm-config", sm.ConfigFile(), "--control", m.Control}, args...)
	m.start(l)
	return m
}

// ConfigFile returns the path of the SM's opensm.conf. Its other files are beside it.
func (sm *SM) ConfigFile() string { return filepath.Join(sm.lab.Dir, sm.dir, "opensm.conf") }

// MasterKey returns the path of the private key with this name, and makes it if need be.
func (l *Lab) MasterKey(name string) string {
	l.t.Helper()
	path := filepath.Join(l.Dir, name)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	if output, status := l.Saproxy("keygen", path); status != 0 {
		l.t.Fatalf("keygen: %s", output)
	}
	return path
}

// NodeConfig returns the [master] table for the daemons of this master.
func (m *Master) NodeConfig() string {
	return fmt.Sprintf("[master]\npublic_key = %q\naddress = %q\n", m.Key+".pub", m.host.GID())
}

// Restart runs a master that has ended again, with further arguments for this once.
func (m *Master) Restart(args ...string) { m.lab.t.Helper(); m.start(m.lab, args...) }

func (m *Master) start(l *Lab, args ...string) {
	l.t.Helper()
	m.Process = l.StartSaproxy(append(m.args[:len(m.args):len(m.args)], args...)...)
	m.Await("it to watch the fabric", func() bool { return m.Status().Watching })
}

// Fleet runs a subcommand of `saproxy fleet` against the master.
func (m *Master) Fleet(args ...string) (output string, status int) {
	m.lab.t.Helper()
	return m.lab.Saproxy(append(append([]string{"fleet"}, args...), "--control", m.Control)...)
}

// Status returns the master's status, which is zero while it does not answer.
func (m *Master) Status() (s master.Status) {
	m.lab.t.Helper()
	if output, status := m.Fleet("status", "--json"); status == 0 {
		m.lab.check(json.Unmarshal([]byte(output), &s))
	}
	return s
}
