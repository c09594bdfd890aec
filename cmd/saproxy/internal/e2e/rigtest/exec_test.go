//go:build rig

package rigtest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// shell is a shell that stays under "saproxy exec" while a test goes on.
type shell struct {
	*process
	in  io.Writer
	out *bufio.Reader
}

func startShell(t *testing.T, argv ...string) shell {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	in, out := must(cmd.StdinPipe())(t), must(cmd.StdoutPipe())(t)
	s := shell{start(t, cmd), in, bufio.NewReader(out)}
	s.run(t, "true")
	return s
}

func (s shell) run(t *testing.T, argv ...string) string {
	t.Helper()
	fmt.Fprintf(s.in, "%s 2>&1; printf '\\0'\n", strings.Join(argv, " "))
	return strings.TrimSuffix(must(s.out.ReadString(0))(t), "\x00")
}

func (s shell) smLID(t *testing.T) mad.LID {
	t.Helper()
	return parseLID(t, s.run(t, "cat", local.sysfs("ports/1/sm_lid")))
}

// tablesTo returns the data of the RMPP segments that one node sent to the local node's clients.
func (all packets) tablesTo(from node) (data []byte, segments int) {
	for _, p := range all {
		if p.from == from && p.to == local && p.mad.Method().IsTable() && p.mad.RMPP().Type == mad.RMPPData {
			data, segments = append(data, p.mad[44:]...), segments+1
		}
	}
	return data, segments
}

func TestExecTablesAreTheSAs(t *testing.T) {
	newSubnet(t, smOptions{conf: "lmc 1"})
	startProxy(t, quiet)
	for _, args := range [][]string{
		{"-p"},
		{"PR", "--slid", fmt.Sprint(local.lid(t))},
		{"PR", "--sgid", local.gid().String(), "--numb_path", "1"},
		{"NR"},
		{"PIR"},
		{"LR"},
	} {
		wire(t)
		want := run(t, local.saquery(args...)...)
		wantData, segments := wire(t).tablesTo(smNode)
		if segments < 2 {
			t.Fatalf("saquery %v gets only %d segments", args, segments)
		}
		for _, state := range []string{"cold", "warm"} {
			got := run(t, proxied(local.saquery(args...)...)...)
			gotData, _ := wire(t).tablesTo(local)
			if got != want || string(gotData) != string(wantData) {
				t.Errorf("saquery %v, %s: printed %d bytes from %d on the wire, want %d from %d",
					args, state, len(got), len(gotData), len(want), len(wantData))
			}
		}
	}
}

func TestExecOsmtest(t *testing.T) {
	newSubnet(t, smOptions{})
	startProxy(t, quiet)
	t.Chdir(t.TempDir()) // for osmtest's inventory
	seen := map[string]bool{}
	// Flow a is validation, the wrong SM_Key and services. Flows e and t do nothing over
	// libibumad, and f sends 100,000 queries.
	for _, flow := range []string{"c", "a", "m", "q"} {
		argv := []string{"osmtest", "-g", local.guid().String(), "-t", "1000", "-m", "20", "-f", flow}
		wire(t)
		out, status := try(t, proxied(argv...)...)
		for _, p := range wire(t) {
			if p.from == local && p.to == local {
				seen[fmt.Sprintf("%v(%v)", p.mad.Method(), p.mad.Attr())] = true
			}
		}
		if status != 0 || !strings.Contains(out, "PASS") {
			_, directly := try(t, argv...)
			t.Errorf("flow %s ends with status %d, and directly with %d:\n%s", flow, status, directly, out[max(0, len(out)-3000):])
		}
	}
	for _, want := range []string{
		"GetMultiResp(PathRecord)", "Set(ServiceRecord)", "DeleteResp(ServiceRecord)", "Set(MCMemberRecord)", "GetTableResp(PathRecord)",
	} {
		if !seen[want] {
			t.Errorf("no %s passed through the proxy, only %v", want, seen)
		}
	}
}

func TestExecKeepsTheProgramItself(t *testing.T) {
	newSubnet(t, smOptions{})
	local.openToAll(t)
	smLID := "cat " + local.sysfs("ports/1/sm_lid")

	out, status := try(t, proxied("sh", "-c", smLID+"; exit 7")...)
	if contains(t, out, "warning", "no daemon", "\n0x1\n"); status != 7 {
		t.Errorf("without a daemon the exit status is %d", status)
	}

	d := startProxy(t, quiet)
	for who, as := range map[string]func(...string) []string{"root": func(argv ...string) []string { return argv }, "user": asUser} {
		t.Run(who, func(t *testing.T) {
			const identity = "id; grep -E '^Cap(Inh|Prm|Eff|Amb)|^Sig(Blk|Ign)' /proc/self/status; pwd; env | sort; ls /proc/self/fd"
			if got, want := run(t, as(proxied("sh", "-c", identity)...)...), run(t, as("sh", "-c", identity)...); got != want {
				t.Errorf("under exec:\n%s\nwithout:\n%s", got, want)
			}

			s := startShell(t, as(proxied("sh")...)...)
			before := d.port(t, local)
			contains(t, s.run(t, local.saquery("--src-to-dst", "2:3")...), "PathRecord dump")
			if after := d.port(t, local); after.Hits+after.Misses != before.Hits+before.Misses+1 {
				t.Error("the query did not go through the daemon")
			}
			if local.smLID(t) != smNode.lid(t) || strings.Contains(readFile(t, "/proc/mounts"), "sm_lid") {
				t.Error("the mount shows outside the namespace")
			}
			s.run(t, "trap 'exit 42' USR1")
			fmt.Fprintln(s.in, "echo to stderr >&2; while :; do sleep 0.1; done")
			s.waitOutput(t, "to stderr")
			if s.signal(syscall.SIGUSR1); s.wait(t) != 42 {
				t.Errorf("after a trapped signal: %v", s.cmd.ProcessState)
			}

			for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
				s = startShell(t, as(proxied("sh")...)...)
				pid := strings.TrimSpace(s.run(t, "echo $$"))
				fmt.Fprintln(s.in, "echo asleep >&2; exec sleep 600")
				s.waitOutput(t, "asleep")
				s.signal(signal)
				if s.wait(t); s.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != signal {
					t.Errorf("after %v: %v", signal, s.cmd.ProcessState)
				}
				waitFor(t, "the program to end too", func() bool {
					argv, _ := os.ReadFile("/proc/" + pid + "/cmdline")
					return len(argv) == 0
				})
			}
		})
	}

	// What the manual says of MPI ranks in sibling user namespaces.
	rank := strings.TrimSpace(startShell(t, asUser(proxied("sh")...)...).run(t, "echo $$"))
	if out, status := try(t, asUser(proxied("readlink", "/proc/"+rank+"/fd/0")...)...); status == 0 {
		t.Errorf("one user namespace can look into its sibling: %s", out)
	}
	run(t, asUser(proxied("sh", "-c", "sleep 600 & readlink /proc/$!/fd/0; seen=$?; kill $!; exit $seen")...)...)

	for program, want := range map[string]int{"nonesuch": 127, "/etc/passwd": 126} {
		if out, status := try(t, proxied(program)...); status != want || !strings.Contains(out, program) {
			t.Errorf("%s: exit status %d, want %d\n%s", program, status, want, out)
		}
	}

	const limit = "/proc/sys/user/max_user_namespaces"
	defer writeFile(t, limit, readFile(t, limit))
	writeFile(t, limit, "0")
	contains(t, run(t, asUser(proxied("sh", "-c", smLID)...)...), "warning", "max_user_namespaces", "\n0x1\n")
}

func TestExecAlwaysLeadsToALiveSA(t *testing.T) {
	master := newSubnet(t, smOptions{})
	d := startProxy(t, quiet)
	s := startShell(t, proxied("sh")...)
	expect := func(when string, answerer node) {
		t.Helper()
		waitFor(t, "the SM's LID to follow "+when, func() bool { return s.smLID(t) == answerer.lid(t) })
		wire(t)
		contains(t, s.run(t, local.saquery("--sgid-to-dgid", local.gid().String()+"-"+peer.gid().String())...), "PathRecord dump")
		if len(wire(t).requests(local, answerer, mad.AttrPathRecord)) == 0 {
			t.Errorf("after %s the query did not go to node %d", when, answerer)
		}
	}
	expect("the start", local)
	d.kill()
	expect("kill -9", smNode)
	s.waitOutput(t, "warning: the command now asks the SA directly: the daemon went away")
	d = startProxy(t, quiet)
	expect("a new daemon", local)
	s.waitOutput(t, "asks the daemon again")
	d.signal(syscall.SIGSTOP)
	expect("a hung daemon", smNode)
	s.waitOutput(t, "directly: the daemon does not answer")
	d.signal(syscall.SIGCONT)
	expect("its recovery", local)

	master.kill()
	startSM(t, standby, smOptions{lids: map[node]mad.LID{local: 100, standby: 101}}).waitUp(t)
	if local.lid(t) != 100 {
		t.Fatalf("the new SM gave the port LID %d", local.lid(t))
	}
	expect("a new LID", local)
}

func TestExecReports(t *testing.T) {
	newSubnet(t, smOptions{})
	startProxy(t, quiet)
	run(t, proxied(local.saquery("--src-to-dst", "2:3")...)...) // the first entry brings a subscription
	p := local.open(t)
	held := func() bool {
		agent, err := p.Register(func(port.Packet) {}, mad.Report)
		if err == nil {
			agent.Close()
		}
		return errors.Is(err, port.ErrMethodInUse)
	}
	waitFor(t, "the daemon to take Report", held)

	s := startShell(t, "saproxy", "exec", "--reports", "--", "sh")
	if held() {
		t.Error("the daemon holds Report under --reports")
	}
	s.kill()
	waitFor(t, "the daemon to take Report back", held)

	if out, status := try(t, asUser("saproxy", "exec", "--reports", "--", "true")...); status != 1 {
		t.Errorf("for an unprivileged user the exit status is %d:\n%s", status, out)
	}
}

func TestExecSendsOnlyTheScansOfSRPDaemonToTheProxy(t *testing.T) {
	newSubnet(t, smOptions{})
	startProxy(t, quiet)
	argv := proxied("srp_daemon", "-c", "-R", "600", "-i", local.device(), "-p", "1")
	start(t, exec.Command(argv[0], argv[1:]...))
	var seen packets
	waitFor(t, "a scan", func() bool {
		seen = append(seen, wire(t)...)
		return len(seen.requests(local, local, mad.AttrPortInfoRecord)) > 0
	})
	direct := seen.requests(local, smNode, mad.AttrInformInfo).where(func(p packet) bool { return p.srcQP != 1 })
	if looped := seen.requests(local, local, mad.AttrInformInfo); len(direct) < 2 || len(looped) > 0 {
		t.Errorf("it subscribed %d times at the SM, and %d times at the daemon", len(direct), len(looped))
	}
}
