package lab_test

import (
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

var eventCount = flag.Int("events", 0, "run the TestWatcher tests, and apply so many random events in the one that does that")

const (
	watchedHosts = 16
	// followBound is the manual's 5 s, and room for a loaded machine. It is short of the master's own round.
	followBound = 20 * time.Second

	policyName, partitionsName, configName = "qos-policy.conf", "partitions.conf", "opensm.conf"
)

// watched is an uneven fat tree with a master, and a node whose paths nothing else ends.
type watched struct {
	*lab.Lab
	*watch
	t       *testing.T
	tree    lab.Tree
	sm      *lab.SM
	master  *lab.Master
	console string // OpenSM's address, if it has one
}

func newWatched(t *testing.T) *watched {
	if *eventCount == 0 {
		t.Skip("it takes -events")
	}
	t.Parallel()
	tree := lab.FatTree(watchedHosts)
	return &watched{Lab: lab.NewTree(t, tree), t: t, tree: tree}
}

// withConsole returns OpenSM's options for a console on a free port of the loopback.
func (w *watched) withConsole() []string {
	free := must(net.Listen("tcp", "127.0.0.1:0"))(w.t)
	defer free.Close()
	w.console = free.Addr().String()
	return []string{"console loopback", fmt.Sprint("console_port ", free.Addr().(*net.TCPAddr).Port)}
}

func (w *watched) startSM(cfg lab.SMConfig) {
	cfg.Options = append(cfg.Options, "log_flags 0x02") // not an error for each query outside a partition
	w.sm = w.StartSM(cfg)
}

// start starts the master and the node, which asks for every host in three partitions.
func (w *watched) start(args ...string) {
	w.master = w.StartMaster(masterHost, w.sm, args...)
	cfg := proxy.DefaultConfig()
	cfg.Cache.TTL, cfg.Cache.UnsubscribedTTL, cfg.Cache.NegativeTTL, cfg.Notices.Heartbeat = time.Hour, time.Hour, time.Second, time.Hour
	cfg.Master = &proxy.MasterConfig{
		PublicKey: must(keyfile.ReadPublic(w.master.Key + ".pub"))(w.t)[0], Addresses: []proxy.MasterAddress{{GID: masterHost.GID()}},
	}
	w.watch = &watch{bench: newBench(w.t, w.Lab, cfg, nil), t: w.t}
	for h := range lab.Host(watchedHosts) {
		w.queries = append(w.queries, rdmaCM(h, 988), rdmaCM(h, 4420), rdmaCM(h, 5000), ipoib(h, 0x8010), ipoib(h, 0x8020))
	}
}

// startFull is start, up to full coverage and a node that holds all paths.
func (w *watched) startFull(args ...string) {
	w.start(args...)
	w.awaitFull()
	w.agree("at first", followBound)
}

func (w *watched) status() master.Status {
	s, _ := service.StatusCall.Do(w.t.Context(), control.Client{Path: w.master.Control}, control.None{})
	return s
}

func (w *watched) awaitFull() {
	w.t.Helper()
	w.awaitStatus("full coverage", func(s master.Status) bool { return s.FullCoverage })
	w.Await("the node to hear of it", func() bool { w.answers(w.proxied); return w.Status().Master.FullCoverage })
}

func (w *watched) awaitStatus(what string, holds func(master.Status) bool) {
	w.t.Helper()
	for start := time.Now(); !holds(w.status()); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > lab.Patience {
			w.t.Fatalf("waited for %s: %+v", what, w.status())
		}
	}
}

// disagreement waits until the node gives all of the SA's answers twice in a row under a new voucher.
// It returns how long it differed after the SA's last change, and what still did past the bound.
func (w *watched) disagreement(bound time.Duration) (time.Duration, string) {
	var shown []answer
	var lasted time.Duration
	since, vouchers := time.Now(), w.Status().Master.Vouchers
	for agreed := 0; agreed < 2; time.Sleep(200 * time.Millisecond) {
		want, got := w.answers(w.direct), w.answers(w.proxied)
		if want == nil || !slices.Equal(want, shown) {
			shown, since, agreed, lasted = want, time.Now(), 0, 0
		}
		if want != nil && slices.Equal(got, want) {
			if s := w.Status().Master; s.Vouched && s.Vouchers > vouchers {
				agreed++
			}
			continue
		}
		if agreed, lasted = 0, time.Since(since); lasted > bound && got != nil {
			i := 0
			for got[i] == want[i] {
				i++
			}
			return lasted, fmt.Sprintf("query %d for host %d\nOpenSM: %v\nnode:   %v", i%5, i/5, want[i], got[i])
		}
	}
	return lasted, ""
}

func (w *watched) agree(when string, bound time.Duration) {
	w.t.Helper()
	lasted, wrong := w.disagreement(bound)
	if wrong != "" {
		w.t.Fatalf("%s, for %v: %s\nthe master: %+v", when, bound, wrong, w.status())
	}
	w.t.Logf("%s: the node differed for %v", when, lasted.Round(100*time.Millisecond))
}

// follow makes a change that alters the SA's answers, and holds the node to the bound.
func (w *watched) follow(what string, bound time.Duration, change func()) {
	w.t.Helper()
	old := w.answers(w.direct)
	change()
	w.Await("the SA to show "+what, func() bool { now := w.answers(w.direct); return now != nil && !slices.Equal(now, old) })
	w.agree(what, bound)
}

// settle lets the master finish with what has happened, and the node fetch anew what it dropped.
func (w *watched) settle() {
	w.t.Helper()
	time.Sleep(2 * time.Second)
	w.agree("meanwhile", followBound)
}

func (w *watched) path(name string) string {
	return filepath.Join(filepath.Dir(w.sm.ConfigFile()), name)
}

func (w *watched) write(name, text string) {
	check(w.t, os.WriteFile(w.path(name), []byte(text), 0o644))
}

// link makes one of OpenSM's files a link to another in its directory.
func (w *watched) link(name, target string) {
	check(w.t, os.Symlink(target, w.path("link")))
	check(w.t, os.Rename(w.path("link"), w.path(name)))
}

// sweepBy does what causes a heavy sweep, and waits for its end, with errors or without.
func (w *watched) sweepBy(cause func()) {
	ended := func() int { return w.sm.Sweeps() + strings.Count(w.sm.Output(), "Errors during initialization") }
	before := ended()
	cause()
	w.sm.Await("a heavy sweep", func() bool { return ended() > before })
}

// command runs a command on OpenSM's console.
func (w *watched) command(line string) {
	conn := must(net.Dial("tcp", w.console))(w.t)
	defer conn.Close()
	for _, line := range []string{line, "quit"} {
		time.Sleep(200 * time.Millisecond) // it takes one line for each wake-up
		must(fmt.Fprintln(conn, line))(w.t)
	}
	for buf := make([]byte, 4096); ; {
		if _, err := conn.Read(buf); err != nil {
			return
		}
	}
}

// rename gives a host another description, which OpenSM reads with no sweep.
func (w *watched) rename(h lab.Host, name string) {
	w.sm.Rename(h, name)
	w.command("update_desc")
}

// hurry wakes the master, unless -slow is set. It returns the bound for a change without a sweep.
func (w *watched) hurry() time.Duration {
	if *slow {
		return 55*time.Second + followBound
	}
	wake(w.master)
	return followBound
}

// members returns a partitions file with these full members of 0x10 and 0x20.
func members(first, second []lab.Host) string {
	text := "Default=0x7fff, ipoib : ALL=full;\n"
	for i, hosts := range [][]lab.Host{first, second} {
		var guids []string
		for _, h := range hosts {
			guids = append(guids, h.GUID().String()+"=full")
		}
		text += fmt.Sprintf("p%d=0x%[1]d0 : %s;\n", i+1, strings.Join(guids, ", "))
	}
	return text
}

func ulps(defaultSL int, rules ...string) string {
	return fmt.Sprintf("qos-ulps\ndefault : %d\n%s\nend-qos-ulps\n", defaultSL, strings.Join(rules, "\n"))
}

func serviceRule(port uint16, sl int) string {
	return fmt.Sprintf("any, service-id %v : %d", mad.TCPService(port), sl)
}

// groupRule returns the part of a policy that gives a level to paths to a group, under a further condition.
func groupRule(group, condition, level string) string {
	return fmt.Sprintf("port-groups\nport-group\nname: g\n%s\nend-port-group\nend-port-groups\nqos-levels\nqos-level\nname: l\n%s\nend-qos-level\nend-qos-levels\n"+
		"qos-match-rules\nqos-match-rule\ndestination: g\n%s\nqos-level-name: l\nend-qos-match-rule\nend-qos-match-rules\n", group, level, condition)
}
