package lab_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
)

var (
	tenantHosts, pairHosts = []lab.Host{local, peer, 8, 9}, []lab.Host{12, 13}
	withPeer, withoutPeer  = members(tenantHosts, pairHosts), members([]lab.Host{local, 8, 9}, pairHosts)
)

const pkeyTable = 22 // the attribute

func guidOption(h lab.Host) string { return fmt.Sprint("guid ", h.GUID()) }

func TestWatcherWithAnotherRailsSMOnTheSameFiles(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{Partitions: withPeer, QoSPolicy: ulps(0, serviceRule(988, 1)), Options: []string{guidOption(smHost)}})
	rail := lab.New(t, 4).StartSM(lab.SMConfig{Host: spare, QoSPolicy: "\n", Options: []string{
		guidOption(spare), "dump_files_dir " + w.path(""), "partition_config_file " + w.path(partitionsName), "qos_policy_file " + w.path(policyName),
	}})
	w.startFull()
	if s := w.status(); s.Classes != 2 || s.Standby {
		t.Errorf("after the other rail's dump: %+v", s)
	}
	for name, text := range map[string]string{partitionsName: withoutPeer, policyName: ulps(0, serviceRule(988, 1), "any, pkey 0x10 : 5")} {
		w.write(name, text)
		time.Sleep(time.Second)
		rail.Sweep()
		w.settle()
		w.follow("this rail's load of "+name, followBound, w.sm.Sweep)
	}
}

func TestWatcherWithAnSMInAContainer(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{Partitions: withPeer, QoSPolicy: ulps(0, serviceRule(988, 1)), Container: true})
	w.startFull()
	if s := w.status(); s.Classes != 2 {
		t.Errorf("%+v", s)
	}
	w.follow("the peer's removal", followBound, func() { w.write(partitionsName, withoutPeer); w.sm.Sweep() })
	w.follow("a new rule", followBound, func() { w.write(policyName, ulps(0, serviceRule(988, 1), serviceRule(4420, 2))); w.sm.Sweep() })
}

func TestWatcherWhenAnotherProgramReadsAnEditFirst(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{Partitions: withPeer, QoSPolicy: ulps(0)})
	w.startFull()
	for name, text := range map[string]string{partitionsName: withoutPeer, policyName: ulps(0, serviceRule(4420, 2))} {
		w.master.Stop() // so that it has only the files' times to go by
		w.write(name, text)
		must(os.ReadFile(w.path(name)))(t)
		check(t, os.Chtimes(w.path("opensm-subnet.lst"), time.Now(), time.Now()))
		w.master.Restart()
		w.awaitFull()
		w.settle()
		w.follow("the load of "+name, followBound, w.sm.Sweep)
	}
}

func TestWatcherWhenALinkTurnsBackWhileAPortIgnoresSMPs(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{Partitions: withPeer, QoSPolicy: ulps(0), Timeouts: true})
	w.write("older partitions", withoutPeer)
	w.write("older policy", ulps(0, serviceRule(4420, 2)))
	w.startFull()
	w.Console(`Error "host15" 100 %d`, pkeyTable)
	for name, older := range map[string]string{partitionsName: "older partitions", policyName: "older policy"} {
		w.settle()
		w.follow("the load of "+name, followBound, func() {
			sweeps := w.status().Sweeps
			w.link(name, older)
			w.sm.Signal(syscall.SIGHUP)
			w.awaitStatus("the lull", func(s master.Status) bool { return s.Sweeps > sweeps })
			w.answers(w.proxied) // so that the node holds the old paths again
		})
	}
}

func TestWatcherWhenARebootMakesOpenSMRejectItsPolicy(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{Partitions: withPeer, QoSPolicy: ulps(0, "ipoib, pkey 0x20 : 2", "any, pkey 0x10 : 5")})
	w.startFull()
	w.follow("a member's departure", followBound, func() { w.Unlink(pairHosts[0]) })
	w.follow("its return", followBound, func() { w.Relink(pairHosts[0]) })
	if s := w.status(); s.Changes.Everything != 2 || s.Contrary != 0 {
		t.Errorf("%+v", s)
	}
}

func TestWatcherWhenAGroupTakesInARenamedHost(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{QoSPolicy: groupRule("port-name: storage/P1, host9/P1", "", "sl: 3") + ulps(0), Options: w.withConsole(), Renames: true})
	w.start()
	w.sm.Sweep() // the master cannot know of renames before its start
	w.awaitFull()
	flushes := w.status().Changes.Everything
	for _, name := range []string{"storage", "compute"} {
		w.rename(peer, name)
		w.hurry()
		w.settle()
		w.follow("the sweep after it became "+name, followBound, w.sm.Sweep)
	}
	if s := w.status(); s.Changes.Everything != flushes {
		t.Errorf("%+v", s)
	}
}

func TestWatcherAfterAPolicyWasRejectedBeforeItsStart(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{QoSPolicy: ulps(0)})
	for _, text := range []string{ulps(0, serviceRule(5000, 1), "oops"), ulps(3)} {
		w.write(policyName, text)
		w.sm.Sweep()
	}
	w.startFull()
	w.follow("the sweep that drops the rule", followBound, w.sm.Sweep)
	w.sm.Sweep()
	w.awaitStatus("classes", func(s master.Status) bool { return s.Classes == 1 })
	w.agree("under classes", followBound)
}

func TestWatcherWhileAPortFailsEverySweep(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{Partitions: withPeer, QoSPolicy: ulps(0), Options: []string{"sweep_interval 1"}})
	w.startFull()
	w.Console(`Error "host8" 100 %d`, pkeyTable)
	w.follow("two edits", followBound, func() {
		w.write(partitionsName, members([]lab.Host{local, 9}, pairHosts))
		w.write(policyName, ulps(2))
		w.sm.Signal(syscall.SIGHUP)
	})
	before, ended := w.status(), w.sm.Sweeps()
	w.awaitStatus("five more sweeps", func(s master.Status) bool { return s.Sweeps >= before.Sweeps+5 })
	if s := w.status(); s.Changes.Everything != before.Changes.Everything || !s.FullCoverage || w.sm.Sweeps() != ended {
		t.Errorf("%d of the sweeps succeeded: %+v", w.sm.Sweeps()-ended, s)
	}
}

// The first is the published configuration of a large site with NVIDIA's SM. OpenSM falls back to minhop.
func TestWatcherCoversSitesWithLittleToGoBy(t *testing.T) {
	for name, c := range map[string]struct {
		options []string
		flags   bool
	}{
		"no policy, no dump, ar_updn": {options: []string{"qos TRUE", "qos_policy_file (null)", "dump_files_dir /nonexistent", "routing_engine ar_updn", guidOption(smHost)}},
		"an absent policy":            {options: []string{"qos TRUE", "routing_engine ar_ftree"}},
		"an SM out of reach":          {options: []string{"sa_key 0x5a"}, flags: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWatched(t)
			absent := "qos_policy_file " + t.TempDir() + "/" + policyName
			w.startSM(lab.SMConfig{Partitions: withPeer, Options: append([]string{absent}, c.options...)})
			if c.flags {
				w.startFull("--opensm-config", w.WriteFile("key.conf", "sa_key 0x5a\n"), "--routing-engine", "minhop")
			} else {
				w.startFull()
			}
			before := w.Status()
			for i := range 300 {
				ask(t, w.proxied, rdmaCM(lab.Host(2+i%10), uint16(30000+i)))
			}
			if s, misses := w.status(), w.Status().Misses-before.Misses; misses > 10 || s.Standby || s.QoS != (s.Classes == 1) {
				t.Errorf("300 lookups of 10 peers missed %d times: %+v", misses, s)
			}
			w.follow("the peer's removal", followBound, func() { w.write(partitionsName, withoutPeer); w.sm.Sweep() })
			w.follow("a cut link", followBound, func() { w.Console("Unlink %s", w.tree.UplinkPort(1, 0)); w.Unlink(5) })
		})
	}
}

func TestWatcherChecksTheEngineThatItIsTold(t *testing.T) {
	w := newWatched(t)
	w.Lab = newRing(t)
	w.startSM(lab.SMConfig{Options: []string{"routing_engine lash"}})
	w.start("--opensm-config", w.WriteFile("key.conf", ""), "--routing-engine", "minhop")
	w.awaitStatus("the doubt", func(s master.Status) bool { return strings.Contains(s.Limits["routing engine"], "different SLs") })
}

// The master reads files that the SM does not: OpenSM takes their paths only when it starts.
func TestWatcherBlind(t *testing.T) {
	w := newWatched(t)
	decoys := fmt.Sprintf("qos_policy_file %s\npartition_config_file %s\n", w.WriteFile("decoy policy", ulps(0)), w.WriteFile("decoy partitions", withPeer))
	w.startSM(lab.SMConfig{Partitions: withPeer, QoSPolicy: ulps(0), Options: w.withConsole()})
	w.write(configName, string(must(os.ReadFile(w.path(configName)))(t))+decoys)
	w.startFull()
	w.sm.Sweep()
	w.settle()

	flushes := w.status().Changes.Everything
	w.follow("a host's departure", followBound, func() { w.Unlink(9) })
	w.follow("its return", followBound, func() { w.Relink(9) })
	w.follow("the loss of the narrow link", followBound, func() { w.Console("Unlink %s", w.tree.UplinkPort(1, 0)) })
	w.follow("the peer's removal", followBound, func() { w.write(partitionsName, withoutPeer); w.sm.Sweep() })
	w.sweepBy(func() { w.Console("ReLink %s", w.tree.UplinkPort(1, 0)) })
	w.settle()
	w.command("reroute")
	w.agree("a reroute", w.hurry())
	if s := w.status(); s.Changes.Everything != flushes {
		t.Errorf("the tables did not suffice: %+v", s)
	}
	w.follow("a new default SL", followBound, func() { w.write(policyName, ulps(1)); w.sm.Sweep() })
	w.settle()
	if s := w.status(); s.Contrary != 0 || !s.FullCoverage {
		t.Errorf("before any contrary evidence: %+v", s)
	}

	w.write(policyName, ulps(2))
	w.command("reroute")
	w.agree("an edit that a reroute loads", w.hurry())
	w.awaitStatus("contrary evidence", func(s master.Status) bool { return s.Contrary == 1 && !s.FullCoverage })
}
