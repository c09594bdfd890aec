package lab_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

var slow = flag.Bool("slow", false, "let a master find changes without a sweep in its own time, up to a minute")

const masterHost lab.Host = 6

// led is a fabric whose node on the local host has a master, and no other way to learn of a change.
type led struct {
	*fabric
	*watch
	master *lab.Master
}

func newLed(t *testing.T, s scenario, l *lab.Lab) *led {
	f := &fabric{Lab: l}
	f.sm = f.StartSM(s.sm)
	if s.prepare != nil {
		s.prepare(f)
	}
	m := f.StartMaster(masterHost, f.sm)
	m.Await("all that it can see", func() bool { return len(m.Status().Limits) <= 2 && m.Status().Limits["files"] == "" })

	cfg := proxy.DefaultConfig()
	cfg.Cache.TTL, cfg.Cache.UnsubscribedTTL, cfg.Cache.NegativeTTL, cfg.Notices.Heartbeat = time.Hour, time.Hour, time.Hour, time.Hour
	cfg.Master = &proxy.MasterConfig{
		PublicKey: must(keyfile.ReadPublic(m.Key + ".pub"))(t)[0], Addresses: []proxy.MasterAddress{{GID: masterHost.GID()}},
	}
	return &led{f, &watch{bench: newBench(t, f.Lab, cfg, nil), t: t, queries: []mad.Message{
		ipoib(peer, mad.DefaultPKey), ipoib(peer, 0x8010), ipoib(spare, mad.DefaultPKey), rdmaCM(peer, 988), rdmaCM(peer, 4420),
	}}, m}
}

// hold makes every query a hit under a voucher, and returns the answers.
func (l *led) hold() (held []answer) {
	l.Await("the node to hold every answer under a voucher", func() bool {
		before := l.Status()
		held = l.answers(l.proxied)
		return held != nil && before.Master.Vouched && before.Subscriptions == 0 && l.Status().Hits == before.Hits+uint64(len(held))
	})
	return held
}

// follow makes a change, and returns how long after the SA showed it the node agreed.
func (l *led) follow(change func()) time.Duration {
	old := l.hold()
	shown := old
	change()
	since := time.Now()
	l.Await("the node to agree with the SA", func() bool {
		want, got := l.answers(l.direct), l.answers(l.proxied)
		if !slices.Equal(want, shown) {
			shown, since = want, time.Now()
		}
		return want != nil && !slices.Equal(want, old) && slices.Equal(got, want)
	})
	return time.Since(since)
}

// subscriptionsOf returns the SA's records of a host's subscriptions, if it has any.
func (l *led) subscriptionsOf(h lab.Host) string {
	record := mad.InformInfoRecord{Subscriber: h.GID()}.Append(nil)
	return ask(l.t, l.direct, mad.NewRequest(mad.GetTable, mad.AttrInformInfoRecord, mad.InformSubscriberGID, record)).data
}

// editPolicy rewrites the running SM's QoS policy, and tells it nothing.
func (f *fabric) editPolicy(t testing.TB, policy string) {
	check(t, os.WriteFile(filepath.Join(filepath.Dir(f.sm.ConfigFile()), "qos-policy.conf"), []byte(policy), 0o644))
}

var editedPolicy = strings.Replace(qosPolicy, "sl: 4", "sl: 7", 1)

const ringHosts = 32

// newRing starts a fabric whose leaves form a ring. In a tree, LASH needs only one SL.
// The SM must start afterwards: OpenSM's LASH can crash when cables move during a sweep.
func newRing(t *testing.T) *lab.Lab {
	const leaves = ringHosts / 4
	l := lab.New(t, ringHosts)
	for leaf := range leaves {
		l.Console("Unlink \"leaf%d\"[5]\nUnlink \"leaf%[1]d\"[6]", leaf)
	}
	for leaf := range leaves {
		l.Console(`Link "leaf%d"[5] "leaf%d"[6]`, leaf, (leaf+1)%leaves)
	}
	return l
}

// The times are logged, not asserted: TestModelWithMasters holds the bounds on a fake clock.
func TestNodeFollowsOpenSMUnderAMaster(t *testing.T) {
	t.Parallel()
	withQoS := lab.SMConfig{Partitions: partitions, QoSPolicy: qosPolicy}
	for _, s := range append(slices.Clone(scenarios),
		scenario{
			name: "a partition's SL changes", sm: withQoS,
			change: reconfigure(lab.SMConfig{Partitions: strings.Replace(partitions, "sl=1", "sl=6", 1), QoSPolicy: "\n"}),
		},
		scenario{
			name: "a reboot applies a QoS edit", sm: withQoS,
			change: func(f *fabric) { f.editPolicy(t, editedPolicy); f.Unlink(7) },
		},
	) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			l := newLed(t, s, lab.New(t, 8))
			first := l.sm
			t.Logf("agreed %v after the SA", l.follow(func() { s.change(l.fabric) }).Round(time.Millisecond))
			if l.sm == first {
				return
			}
			l.master.Await("it to subscribe at the new SM", func() bool { return l.subscriptionsOf(masterHost) != "" })
			notices := l.master.Status().Notices
			l.queries = []mad.Message{ipoib(5, mad.DefaultPKey)}
			t.Logf("followed the next notice after %v", l.follow(func() { l.Unlink(5) }).Round(time.Millisecond))
			l.master.Await("a notice", func() bool { return l.master.Status().Notices > notices })
		})
	}

	t.Run("LASH", func(t *testing.T) {
		t.Parallel()
		l := newLed(t, scenario{sm: lab.SMConfig{QoSPolicy: "\n", Options: []string{"routing_engine lash"}}}, newRing(t))
		l.queries = nil
		for h := lab.Host(0); h < ringHosts; h += 4 {
			l.queries = append(l.queries, ipoib(h, mad.DefaultPKey))
		}
		old := l.hold()
		t.Logf("agreed %v after the SA", l.follow(func() {
			l.Await("LASH to deal other SLs", func() bool { l.sm.Sweep(); return !slices.Equal(l.answers(l.direct), old) })
		}).Round(time.Millisecond))
	})
}

// wake makes a master look at everything now, as it does after any gap. Freezing OpenSM
// would not do, as it sweeps on SIGCONT.
func wake(m *lab.Master) {
	m.Freeze()
	time.Sleep(1500 * time.Millisecond)
	m.Thaw()
}

// hurry wakes the master once the SA shows a change.
func (l *led) hurry(old []answer) {
	if *slow {
		return
	}
	l.Await("the SA to show the change", func() bool { return !slices.Equal(l.answers(l.direct), old) })
	wake(l.master)
}

// Neither change causes a sweep, so the master meets it in its next round.
func TestNodeFollowsChangesWithoutASweep(t *testing.T) {
	t.Parallel()
	t.Run("a port gets an alias GUID", func(t *testing.T) {
		t.Parallel()
		const alias = 0x0002c903000000aa
		l := newLed(t, scenario{}, lab.New(t, 8))
		l.queries = []mad.Message{mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID,
			mad.PathRecord{SGID: local.GID(), DGID: mad.NewGID(mad.DefaultPrefix, alias)}.Append(nil))}
		old := l.hold()
		t.Logf("agreed %v after the SA", l.follow(func() {
			const secondGUID = 3 | 0x10<<1
			record := binary.BigEndian.AppendUint64(make([]byte, 16), alias)
			binary.BigEndian.PutUint16(record, uint16(l.Info(peer).LID))
			ask(t, newClient(t, l.Port(peer)), mad.NewRequest(mad.Set, mad.AttrGUIDInfoRecord, secondGUID, record))
			l.hurry(old)
		}).Round(time.Millisecond))
	})
	t.Run("a reroute on the console applies a QoS edit", func(t *testing.T) {
		t.Parallel()
		free := must(net.Listen("tcp", "127.0.0.1:0"))(t)
		console := free.Addr().(*net.TCPAddr)
		free.Close()
		l := newLed(t, scenario{sm: lab.SMConfig{QoSPolicy: qosPolicy, Options: []string{"console loopback", fmt.Sprint("console_port ", console.Port)}}}, lab.New(t, 8))
		l.editPolicy(t, editedPolicy)
		l.master.Await("the edit", func() bool { return l.master.Status().EditPending != "" })
		old := l.hold()
		t.Logf("agreed %v after the SA", l.follow(func() {
			conn := must(net.DialTCP("tcp", nil, console))(t)
			t.Cleanup(func() { conn.Close() })
			must(fmt.Fprintln(conn, "reroute"))(t)
			l.hurry(old)
		}).Round(time.Millisecond))
	})
}

func TestRebootsDropOnlyTheirOwnPaths(t *testing.T) {
	t.Parallel()
	l := newLed(t, scenario{sm: lab.SMConfig{CutTables: true}}, lab.New(t, 16))
	l.queries = nil
	for h := lab.Host(8); h < 16; h++ {
		l.queries = append(l.queries, ipoib(h, mad.DefaultPKey))
	}
	for _, rebooting := range []lab.Host{8, 15} {
		l.follow(func() { l.Unlink(rebooting) })
		l.follow(func() { l.Relink(rebooting) })
	}
	// A flush of an unused LID shows when all that came before it has reached the node.
	l.master.Fleet("flush", "--lid", "999")
	asked := l.Status().Master.Vouchers
	l.queries = l.queries[2:7]
	misses := l.Status().Misses
	l.Await("two more vouchers", func() bool { l.answers(l.proxied); return l.Status().Master.Vouchers > asked+1 })
	if s := l.master.Status(); s.Changes.Everything != 0 || l.Status().Misses != misses || s.Limits["routes"] == "" {
		t.Errorf("the node missed %d more times; the master: %+v", l.Status().Misses-misses, s)
	}
	l.hold()
	if a := l.subscriptionsOf(local); a != "" {
		t.Errorf("the node has subscriptions at the SA: %v", a)
	}
}

func TestNodeOutlivesItsMaster(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*led) }{
		"killed": {func(l *led) { l.master.Kill() }, func(l *led) { l.master.Restart() }},
		"frozen": {func(l *led) { l.master.Freeze() }, func(l *led) { l.master.Thaw() }},
		"another key": {
			func(l *led) { l.master.Stop(); l.master.Restart("--key", l.MasterKey("other")) },
			func(l *led) {
				l.Await("a forged voucher", func() bool { l.answers(l.proxied); return l.Status().Master.Forged > 0 })
				l.master.Stop()
				l.master.Restart()
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLed(t, scenario{}, lab.New(t, 8))
			held := l.hold()
			fault.begin(l)
			var longest time.Duration
			took := l.Await("the node to subscribe", func() bool {
				start := time.Now()
				if got := ask(t, l.proxied, l.queries[0]); got != held[0] {
					t.Fatalf("got %v, want %v", got, held[0])
				}
				longest = max(longest, time.Since(start))
				return l.Status().Subscribed
			})
			t.Logf("subscribed after %v; the longest lookup took %v", took.Round(time.Millisecond), longest.Round(time.Millisecond))
			fault.end(l)
			l.follow(func() { l.Unlink(peer) })
		})
	}
}

func TestDoctorChecksTheKeyAndTheWayToTheMaster(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 8)
	m := l.StartMaster(masterHost, l.StartSM(lab.SMConfig{}))
	expect := func(config string, wantStatus int, want string) {
		t.Helper()
		file := l.WriteFile("node.toml", config)
		output, status := l.Saproxy("doctor", "--port", "ibsim:"+local.String(), "--config", file, "--control", m.Control+".none")
		if status != wantStatus || !regexp.MustCompile(want).MatchString(output) {
			t.Errorf("status %d, want %d and %q:\n%s", status, wantStatus, want, output)
		}
	}
	expect(m.NodeConfig(), 0, `ok +master key.*\n(.*\n)*ok .* master +the master at LID \d+ vouches`)
	expect(strings.Replace(m.NodeConfig(), m.Key, l.MasterKey("other"), 1), 0, `warn .* master .*\n +fix: set master.public_key`)
	expect(strings.Replace(m.NodeConfig(), ".pub", ".gone", 1), 1, `fail +master key .*master.gone`)
	expect("[master\n", 0, `warn +master key +not checked: .*line`)
	if nodes := m.Status().Nodes; len(nodes) != 0 {
		t.Errorf("doctor is listed as a node: %+v", nodes)
	}
	m.Kill()
	expect(m.NodeConfig(), 0, `warn .* master .*did not answer`)
}

func TestFleetCommandsReachADaemon(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 8)
	rules := l.WriteFile("fleet.toml", "")
	m := l.StartMaster(masterHost, l.StartSM(lab.SMConfig{QoSPolicy: qosPolicy}), "--rules", rules)
	d := l.StartDaemon(local, m.NodeConfig())
	query := func() string {
		output, _ := d.Command("query", "path", "--gid", peer.GID().String())
		return output
	}
	holdsPath := func() bool {
		output, _ := d.Command("cache")
		return strings.Contains(output, peer.GID().String())
	}
	m.Await("the node, and classes", func() bool {
		query()
		s := m.Status()
		return s.Classes > 1 && len(s.Nodes) == 1 && s.Nodes[0].GUID == local.GUID() && s.Nodes[0].Hits > 0 && holdsPath()
	})
	if output, _ := m.Fleet("status"); !strings.Contains(output, must(os.Hostname())(t)) {
		t.Errorf("the node is not listed by name:\n%s", output)
	}

	m.Fleet("flush", peer.String())
	d.Await("the flush", func() bool { d.Command("query", "path", "--gid", spare.GID().String()); return !holdsPath() })

	l.WriteFile("fleet.toml", "[[rule]]\naction = \"deny\"\n")
	if output, status := m.Fleet("reload"); status != 0 {
		t.Fatal(output)
	}
	d.Await("the rule", func() bool { return strings.Contains(query(), "denied") })
	m.Kill()
	d.Await("it to miss the master", func() bool {
		if output := query(); !strings.Contains(output, "denied") {
			t.Fatalf("without its master, the node lost the rules: %s", output)
		}
		output, _ := d.Command("status", "--json")
		return strings.Contains(output, `"vouched": false`)
	})
}
