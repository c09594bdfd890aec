package lab

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/mad"
)

// SMConfig configures OpenSM. The zero value runs it on host 0 with its defaults.
type SMConfig struct {
	Host     Host
	Priority int
	LMC      int
	// Partitions and QoSPolicy are the contents of OpenSM's files. A policy switches QoS on.
	Partitions string
	QoSPolicy  string
	// LIDs makes the SM forget the LIDs that ports have, and give these base LIDs.
	LIDs map[Host]mad.LID
	// Options are further lines of opensm.conf.
	Options []string
	// CutTables leaves OpenSM without RMPP, as it is under a plain ibsim: a table ends with its first MAD.
	CutTables bool
	// OddPorts shows OpenSM an MTU of 1,024 bytes on 12x ports, and no 2X or HDR rates on 8x ports.
	OddPorts bool
	// Timeouts makes a lost SMP stall a sweep for 1.5 s.
	Timeouts bool
	// Renames lets Rename work.
	Renames bool
	// Container gives OpenSM an /etc/opensm of its own, where it finds its files by their usual names.
	Container bool
}

// SM is a running OpenSM.
type SM struct {
	*Process
	dir string // within Lab.Dir
}

// StartSM starts OpenSM, and waits until it has brought the subnet up or become a standby.
func (l *Lab) StartSM(cfg SMConfig) *SM {
	l.t.Helper()
	dir, err := os.MkdirTemp(l.Dir, "opensm")
	l.check(err)
	var lids strings.Builder
	for h, lid := range cfg.LIDs {
		fmt.Fprintf(&lids, "%v %#04x %#04x\n\n", h.GUID(), uint16(lid), uint16(lid)+1<<cfg.LMC-1)
	}
	l.WriteFile(filepath.Base(dir)+"/guid2lid", lids.String())

	cmd := l.command(dir, Program(l.t, "opensm"), "--config", l.configure(filepath.Base(dir), cfg))
	preload := "LD_PRELOAD="
	if cfg.Container {
		if out, err := l.command(dir, Program(l.t, "unshare"), "-Urm", "true").CombinedOutput(); err != nil {
			harness.GiveUp(l.t, "a container takes user namespaces: %v: %s", err, out)
		}
		cmd = l.command(dir, Program(l.t, "unshare"), "-Urm", "sh", "-c", `mount --bind . /etc/opensm && LD_PRELOAD="$SM_PRELOAD" exec "$0"`, cmd.Path)
		preload = "SM_PRELOAD="
	}
	cmd.Env = append(append(cmd.Env, l.Env(cfg.Host)...), "OSM_TMP_DIR="+dir, "OSM_CACHE_DIR="+dir)
	cmd.Env = append(cmd.Env, "LD_PRELOAD=", preload+l.preload(cfg)) // the last value counts
	sm := &SM{Process: l.start(cmd), dir: filepath.Base(dir)}
	sm.EndWith = os.Kill // a clean exit takes it seconds
	sm.Await("the subnet", func() bool { return sm.Sweeps() > 0 || strings.Contains(sm.Output(), "Entering STANDBY state") })
	return sm
}

// configure writes OpenSM's files, and returns the path of the main one.
func (l *Lab) configure(dir string, cfg SMConfig) string {
	l.t.Helper()
	lines := append([]string{
		"log_file stdout",
		"force_log_flush TRUE",
		fmt.Sprint("sm_priority ", cfg.Priority),
		fmt.Sprint("lmc ", cfg.LMC),
		"qos " + strings.ToUpper(fmt.Sprint(cfg.QoSPolicy != "")),
		"honor_guid2lid_file TRUE",
		"qos_policy_file " + l.WriteFile(dir+"/qos-policy.conf", cfg.QoSPolicy),
		"partition_config_file " + l.WriteFile(dir+"/partitions.conf", cmp.Or(cfg.Partitions, "Default=0x7fff, ipoib : ALL=full;\n")),
		// ibsim reports a lost packet at once, so a timeout only ever means a loaded machine.
		"transaction_timeout 5000",
		"long_transaction_timeout 5000",
	}, cfg.Options...)
	if cfg.Container {
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, l.Dir) })
	}
	return l.WriteFile(dir+"/opensm.conf", strings.Join(lines, "\n")+"\n")
}

// Sweeps returns how many heavy sweeps have ended with the subnet up.
func (sm *SM) Sweeps() int { return strings.Count(sm.Output(), "SUBNET UP") }

// Reconfigure gives the running SM new partitions, QoS policy and options, and waits for
// the heavy sweep that applies them.
func (sm *SM) Reconfigure(cfg SMConfig) {
	sm.lab.t.Helper()
	sm.lab.configure(sm.dir, cfg)
	sm.Sweep()
}

// Sweep makes the SM reread its files and sweep the subnet, and waits for that.
func (sm *SM) Sweep() {
	sm.lab.t.Helper()
	before := sm.Sweeps()
	sm.Signal(syscall.SIGHUP)
	sm.Await("a heavy sweep", func() bool { return sm.Sweeps() > before })
}

// Rename gives a host the description that the SM will find when it next asks.
func (sm *SM) Rename(h Host, name string) { sm.lab.WriteFile(sm.dir+"/"+h.String()+".name", name) }

// Crash kills the SM and frees its place in ibsim, which also clears its port's IsSM bit.
func (sm *SM) Crash() {
	l := sm.lab
	l.t.Helper()
	sm.Stop()
	seen := len(l.ibsim.Output())
	l.Console("Attached")
	for line := range strings.Lines(strings.ReplaceAll(l.ibsim.Output()[seen:], "sim> ", "")) {
		var client, pid int
		if n, _ := fmt.Sscanf(line, "Client %d: pid %d", &client, &pid); n == 2 && pid == sm.Cmd.Process.Pid {
			l.Console("X %d", client)
		}
	}
}
