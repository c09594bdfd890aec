package lab_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/mad"
)

// mischief draws what people and hardware do to a fabric.
type mischief struct {
	*watched
	r        *rand.Rand
	config   string              // as OpenSM started with it
	down     map[string]bool     // hosts and links
	versions map[string][]string // the names of each file's older versions
	story    []string            // of the present event
	unswept  bool                // it may change paths with no sweep
}

func (m *mischief) tell(format string, args ...any) {
	m.story = append(m.story, fmt.Sprintf(format, args...))
}

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

// host draws one that runs nothing.
func (m *mischief) host() lab.Host { return oneOf[lab.Host](m.r, 2, 3, 4, 5, 7, 8, 9, 12, 13) }

func (m *mischief) partitions() string {
	text := members([]lab.Host{local, m.host(), m.host(), m.host()}, []lab.Host{local, m.host()})
	return strings.Replace(strings.Replace(text, "0x10 ", fmt.Sprintf("0x10,sl=%d ", m.r.IntN(4)), 1), "=full,", oneOf(m.r, "=full,", "=limited,"), 1)
}

func (m *mischief) policy() string {
	r, text := m.r, ""
	if r.IntN(2) == 0 {
		group := oneOf(r, fmt.Sprintf("port-name: %v/P1, storage/P1", m.host()), fmt.Sprint("port-guid: ", m.host().GUID()), "pkey: 0x10", "partition: p2")
		condition := oneOf(r, "", fmt.Sprint("service-id: ", mad.TCPService(988)), "pkey: 0x10")
		text = groupRule(group, condition, fmt.Sprintf("sl: %d\n%s", r.IntN(4), oneOf(r, "", "mtu-limit: 2", "packet-life: 9")))
	}
	var rules []string
	for range r.IntN(4) {
		sl := r.IntN(4)
		rules = append(rules, oneOf(r, serviceRule(988, sl), serviceRule(4420, sl), serviceRule(5000, sl), fmt.Sprint("any, pkey 0x10 : ", sl), fmt.Sprint("ipoib, pkey 0x20 : ", sl)))
	}
	if r.IntN(6) == 0 {
		rules = append(rules, "oops")
	}
	return text + ulps(r.IntN(2), rules...)
}

// toggle takes a host or a link down, or brings it back.
func (m *mischief) toggle(what string) {
	command := map[bool]string{false: "Unlink", true: "ReLink"}[m.down[what]]
	m.down[what] = !m.down[what]
	m.tell("%s %s", command, what)
	m.sweepBy(func() { m.Console("%s %s", command, what) })
}

func (m *mischief) reboot() { m.toggle(fmt.Sprintf("%q", m.host())) }

// cable leaves each leaf its links to two spines.
func (m *mischief) cable() { m.toggle(m.tree.UplinkPort(m.r.IntN(m.tree.Leaves()), m.r.IntN(2))) }

func (m *mischief) sighup() { m.tell("SIGHUP"); m.sweepBy(func() { m.sm.Signal(syscall.SIGHUP) }) }

func (m *mischief) resweep() { m.tell("resweep"); m.sweepBy(func() { m.command("resweep heavy") }) }

func (m *mischief) reroute() { m.tell("reroute"); m.command("reroute"); m.unswept = true }

func (m *mischief) renameHost() {
	h := m.host()
	name := oneOf(m.r, h.String(), "storage", "renamed")
	m.tell("%v becomes %s", h, name)
	m.rename(h, name)
	m.unswept = true
}

func (m *mischief) edit() {
	name, text := policyName, m.policy()
	switch m.r.IntN(5) {
	case 0:
		name, text = configName, m.config+fmt.Sprintf("subnet_timeout %d\nqos %s\n", 17+m.r.IntN(2), oneOf(m.r, "TRUE", "TRUE", "TRUE", "FALSE"))
	case 1, 2:
		name, text = partitionsName, m.partitions()
	}
	version := fmt.Sprint(name, ".", len(m.versions[name]))
	m.write(version, text)
	m.versions[name] = append(m.versions[name], version)
	way := oneOf(m.r, "in place", "in place", "in two writes", "by a rename", "with an old time", "by a link", "by a link to an older file", "by removal")
	switch {
	case way == "in two writes":
		m.write(name, text[:len(text)/2])
		time.Sleep(300 * time.Millisecond)
		m.write(name, text)
	case way == "by a rename", way == "with an old time":
		m.write("new", text)
		if way == "with an old time" {
			check(m.t, os.Chtimes(m.path("new"), time.Time{}, time.Now().Add(-24*time.Hour)))
		}
		check(m.t, os.Rename(m.path("new"), m.path(name)))
	case way == "by a link":
		m.link(name, version)
	case way == "by a link to an older file":
		version = oneOf(m.r, m.versions[name]...)
		m.link(name, version)
	case way == "by removal" && name != configName:
		os.Remove(m.path(name))
	default:
		m.write(name, text)
	}
	m.tell("%s %s", version, way)
	os.ReadFile(m.path(name)) // as cat would
	time.Sleep(oneOf(m.r, 0, 0, 600*time.Millisecond))
	oneOf(m.r, m.sighup, m.sighup, m.reboot, m.resweep, m.reroute, m.edit, func() {})()
}

// event does one thing, with the master running, frozen, stopped or just started.
func (m *mischief) event() {
	m.story, m.unswept = nil, false
	happen := oneOf(m.r, m.reboot, m.reboot, m.cable, m.cable, m.renameHost, m.sighup, m.sighup, m.reroute, m.edit, m.edit, m.edit, m.edit)
	switch m.r.IntN(12) {
	case 0:
		m.tell("the master is frozen")
		m.master.Freeze()
		happen()
		time.Sleep(oneOf(m.r, 1500*time.Millisecond, 3500*time.Millisecond))
		m.master.Thaw()
		m.unswept = false // it surveys after a gap
	case 1:
		m.tell("the master is stopped")
		m.master.Stop()
		happen()
		m.master.Restart()
		m.unswept = false
	case 2:
		m.tell("the master has just started")
		m.master.Stop()
		m.master.Restart()
		fallthrough
	default:
		happen()
	}
}

func TestWatcherUnderRandomEvents(t *testing.T) {
	m := &mischief{watched: newWatched(t), r: rand.New(rand.NewPCG(*differentialSeed, 2)), down: map[string]bool{}, versions: map[string][]string{}}
	m.startSM(lab.SMConfig{Partitions: m.partitions(), QoSPolicy: ulps(0), Options: m.withConsole(), Renames: true})
	m.config = string(must(os.ReadFile(m.path(configName)))(t))
	m.startFull()

	var longest time.Duration
	partial, expired := 0, 0
	for i := range *eventCount {
		m.event()
		bound := followBound
		if m.unswept {
			bound = m.hurry()
		}
		lasted, wrong := m.disagreement(bound)
		s := m.status()
		t.Logf("%d: %s: differed for %v; %d flushes, limits %q", i, strings.Join(m.story, ", "), lasted.Round(100*time.Millisecond), s.Changes.Everything, s.Limits)
		switch {
		case s.Contrary > 0:
			t.Fatalf("contrary evidence: %+v", s)
		case wrong != "" && s.FullCoverage:
			text, _ := os.ReadFile(m.path(policyName))
			t.Fatalf("%s\nthe master: %+v\nthe policy:\n%s", wrong, s, text)
		case wrong != "": // the bound is then cache.ttl
			expired++
			m.Flush()
		default:
			longest = max(longest, lasted)
		}
		if !s.FullCoverage {
			partial++
			for !m.status().FullCoverage && m.r.IntN(4) > 0 { // an operator takes the advice, sooner or later
				sweeps := m.status().Sweeps
				m.sighup()
				m.awaitStatus("the sweep", func(s master.Status) bool { return s.Sweeps > sweeps })
				time.Sleep(500 * time.Millisecond)
			}
			m.disagreement(time.Second)
		}
	}
	t.Logf("the node differed for %v at most; coverage was partial after %d events, and %d of those were left to the TTL", longest, partial, expired)
	if partial > *eventCount/2 {
		t.Errorf("coverage was partial after %d of %d events", partial, *eventCount)
	}
}
