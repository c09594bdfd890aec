//go:build rig

package rigtest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// smOptions are the contents of OpenSM's files. The zero value is its defaults.
type smOptions struct {
	conf       string           // lines of opensm.conf, such as "lmc 2" or "sm_priority 5"
	partitions string           // partitions.conf
	qos        string           // qos-policy.conf; turns QoS on
	lids       map[node]mad.LID // assigns these LIDs, whatever the ports hold
}

// sm is a running OpenSM.
type sm struct {
	*process
	node node
	dir  string // holds its files, for tests that edit them before a sweep
}

// startSM does not wait: see waitUp and waitStandby.
func startSM(t *testing.T, n node, o smOptions) *sm {
	t.Helper()
	dir := t.TempDir()
	file := func(name, text string) string {
		writeFile(t, filepath.Join(dir, name), text+"\n")
		return filepath.Join(dir, name)
	}
	conf := []string{
		"guid " + n.guid().String(),
		"log_file stdout",
		"force_log_flush TRUE",
		"dump_files_dir " + dir,
		// Emulation on a busy host is slow, and a standby should notice a dead master soon.
		"transaction_timeout 500",
		"transaction_retries 7",
		"sminfo_polling_timeout 500",
		"polling_retry_number 3",
		"partition_config_file " + file("partitions.conf", cmp.Or(o.partitions, "Default=0x7fff,ipoib: ALL=full;")),
	}
	if o.qos != "" {
		conf = append(conf, "qos TRUE", "qos_policy_file "+file("qos-policy.conf", o.qos))
	}
	var lids strings.Builder
	for n, lid := range o.lids {
		fmt.Fprintf(&lids, "%v %#04x %#04[2]x\n\n", n.guid(), uint16(lid))
	}
	file("guid2lid", lids.String())

	cmd := exec.Command("opensm", "-F", file("opensm.conf", strings.Join(append(conf, o.conf), "\n")))
	cmd.Env = append(os.Environ(), "OSM_CACHE_DIR="+dir)
	return &sm{start(t, cmd), n, dir}
}

const sweepDone = "SUBNET UP"

// waitUp waits until this SM is master and has brought the subnet up.
func (s *sm) waitUp(t *testing.T) {
	t.Helper()
	s.waitOutput(t, sweepDone)
}

func (s *sm) waitStandby(t *testing.T) {
	t.Helper()
	s.waitOutput(t, "Entering STANDBY state")
}

// heavySweep has the SM read its files and sweep the subnet, and waits for the end of it.
func (s *sm) heavySweep(t *testing.T) {
	t.Helper()
	before := strings.Count(s.output(t), sweepDone)
	s.signal(syscall.SIGHUP)
	waitFor(t, "a heavy sweep", func() bool { return strings.Count(s.output(t), sweepDone) > before })
}

// freeze stops the SM, and so the SA, until thaw.
func (s *sm) freeze() { s.signal(syscall.SIGSTOP) }
func (s *sm) thaw()   { s.signal(syscall.SIGCONT) }
