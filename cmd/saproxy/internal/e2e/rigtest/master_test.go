//go:build rig

package rigtest

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// masterProcess is a running "saproxy master" on an SM's port.
type masterProcess struct {
	*process
	client control.Client
}

func startMaster(t *testing.T, s *sm, key string, args ...string) *masterProcess {
	t.Helper()
	m := &masterProcess{client: control.Client{Path: fmt.Sprintf("/run/master%d.sock", s.node)}}
	m.process = start(t, exec.Command("saproxy", append([]string{"master", "--key", key, "--port", s.node.port(),
		"--opensm-config", filepath.Join(s.dir, "opensm.conf"), "--control", m.client.Path}, args...)...))
	m.Await(t, "it to watch", func() bool { return m.status(t).Watching })
	return m
}

func (m *masterProcess) status(t *testing.T) master.Status {
	s, _ := service.StatusCall.Do(t.Context(), m.client, control.None{})
	return s
}

func newMasterKey(t *testing.T) string {
	key := filepath.Join(t.TempDir(), "master")
	run(t, "saproxy", "keygen", key)
	return key
}

// ledNode is a daemon on the local node that only its master, or a notice, can bring up to date.
type ledNode struct {
	*daemon
	direct  *sa.Client
	queries []mad.Message
}

func startLedNode(t *testing.T, key string, queries ...mad.Message) *ledNode {
	t.Helper()
	config := fmt.Sprintf("[master]\npublic_key = %q\n[cache]\nttl = \"1h\"\nunsubscribed_ttl = \"1h\"\nnegative_ttl = \"1h\"\n%s", key+".pub", quiet)
	direct := must(sa.New(local.open(t), sa.Config{Timeout: time.Second, Window: 4, Queue: 4}))(t)
	t.Cleanup(func() { direct.Close() })
	return &ledNode{startProxy(t, config), direct, queries}
}

func pathInPartition(to mad.GID, pkey mad.PKey, id mad.ServiceID) mad.Message {
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathServiceID|mad.PathSGID|mad.PathDGID|mad.PathNumbPath|mad.PathPKey,
		mad.PathRecord{ServiceID: id, SGID: local.gid(), DGID: to, NumbPath: 1, PKey: pkey}.Append(nil))
}

// answers returns nil if any query goes unanswered.
func (n *ledNode) answers(t *testing.T, do sa.DoerFunc) (all []string) {
	for _, q := range n.queries {
		resp, err := do(t.Context(), q)
		if err != nil {
			return nil
		}
		all = append(all, fmt.Sprintf("%v %x", resp.Status(), slices.Collect(resp.Records())))
	}
	return all
}

func (n *ledNode) proxied(ctx context.Context, req mad.Message) (mad.Message, error) {
	return n.client.Ask(ctx, "", proxy.FromAny, req)
}

// hold makes every query a hit under a voucher, and returns the answers.
func (n *ledNode) hold(t *testing.T) (held []string) {
	t.Helper()
	waitFor(t, "the node to hold every answer under a voucher", func() bool {
		before := n.port(t, local)
		held = n.answers(t, n.proxied)
		return held != nil && before.Master.Vouched && !before.Subscribed && n.port(t, local).Hits == before.Hits+uint64(len(held))
	})
	return held
}

// follow makes a change, and logs how long after the SA showed it the node agreed. The times
// are not asserted: the model test holds the bounds on a fake clock.
func (n *ledNode) follow(t *testing.T, what string, change func()) {
	t.Helper()
	old := n.hold(t)
	change()
	shown, since := old, time.Now()
	waitFor(t, "the node to agree with the SA after "+what, func() bool {
		n.direct.SetSA(port.Addr{LID: local.smLID(t), QP: port.GSIQP})
		want := n.answers(t, n.direct.Do)
		if !slices.Equal(want, shown) {
			shown, since = want, time.Now()
		}
		return want != nil && !slices.Equal(want, old) && slices.Equal(n.answers(t, n.proxied), want)
	})
	t.Logf("%s: agreed %v after the SA", what, time.Since(since).Round(time.Millisecond))
}

// Limited members hear no notice about each other, and cannot reach themselves.
func limitedPartitions(job string) string {
	return "Default=0x7fff,ipoib: ALL=limited, SELF=full, " + standby.guid().String() + "=full, " + smNode.guid().String() + "=full;\njob=0x10" + job + ";"
}

func ulpPolicy(sl int) string {
	return fmt.Sprintf("qos-ulps\nany, service-id 0x10603dc : %d\ndefault : 0\nend-qos-ulps\n", sl)
}

func TestMasterKeepsLimitedMembersCoherent(t *testing.T) {
	const bystander, alias node = 5, 0x77
	const lustre = 0x10603dc
	options := smOptions{conf: "sm_priority 5\nconsole loopback\nconsole_port 10000", partitions: limitedPartitions(": ALL=full"), qos: ulpPolicy(2)}
	run(t, "ip", "link", "set", "lo", "up")
	s, key := newSubnet(t, options), newMasterKey(t)
	m := startMaster(t, s, key)
	m.Await(t, "full coverage, and classes", func() bool { return m.status(t).FullCoverage && m.status(t).Classes == 2 })
	kept := []mad.Message{pathInPartition(bystander.gid(), 0x8010, lustre)}
	n := startLedNode(t, key, pathInPartition(peer.gid(), 0x8010, lustre), pathInPartition(peer.gid(), 0x8010, 1), kept[0])
	n.hold(t)
	contains(t, run(t, "saproxy", "status"), "master")
	contains(t, run(t, "saproxy", "doctor", "--port", local.port()), "holds a public key", "vouches, with full coverage")

	// After a silence of the SA, the master does not wait for its next round.
	hurry := func() { s.freeze(); time.Sleep(2 * time.Second); s.thaw() }
	edit := func(name, text string) { writeFile(t, filepath.Join(s.dir, name), text+"\n") }

	edit("qos-policy.conf", ulpPolicy(6))
	m.Await(t, "the edit", func() bool { return m.status(t).EditPending != "" })
	old := n.hold(t)
	n.follow(t, "a reroute on the console", func() {
		console := must(net.Dial("tcp", "127.0.0.1:10000"))(t)
		defer console.Close()
		must(fmt.Fprintln(console, "reroute"))(t)
		waitFor(t, "the reroute", func() bool { return !slices.Equal(n.answers(t, n.direct.Do), old) })
		hurry()
	})
	s.heavySweep(t)
	m.Await(t, "the edit to be in force", func() bool { return m.status(t).FullCoverage && m.status(t).EditPending == "" })

	before := m.status(t).Changes
	n.follow(t, "a port leaves", func() { peer.unplug(t) })
	n.follow(t, "it returns", func() { peer.plug(t) })
	if changes := m.status(t).Changes; changes.Everything != before.Everything || changes.Recheck != before.Recheck {
		t.Errorf("a reboot gave %+v", changes)
	}
	for _, r := range newAsker(t, smNode).subscriptions(t, smNode) {
		if r.Subscriber != smNode.gid() {
			t.Errorf("the SA has a subscription of %v", r.Subscriber)
		}
	}

	n.follow(t, "a QoS edit and a SIGHUP", func() { edit("qos-policy.conf", ulpPolicy(3)); s.heavySweep(t) })
	n.follow(t, "a QoS edit and another port's reboot", func() { edit("qos-policy.conf", ulpPolicy(5)); node(9).unplug(t) })
	n.follow(t, "the removal of the policy", func() { os.Remove(filepath.Join(s.dir, "qos-policy.conf")); s.heavySweep(t) })
	n.follow(t, "a partition's new SL", func() { edit("partitions.conf", limitedPartitions(",sl=4: ALL=full")); s.heavySweep(t) })
	n.follow(t, "the peer's removal from it", func() {
		edit("partitions.conf", limitedPartitions(fmt.Sprintf(",sl=4: %v=full, %v=full", local.guid(), bystander.guid())))
		s.heavySweep(t)
	})

	n.queries = []mad.Message{pathInPartition(mad.NewGID(mad.DefaultPrefix, alias.guid()), 0x8010, 1)}
	n.follow(t, "an alias GUID", func() {
		const secondGUID = 3 | 0x10<<1
		record := binary.BigEndian.AppendUint64(make([]byte, 16), uint64(alias.guid()))
		binary.BigEndian.PutUint16(record, uint16(bystander.lid(t)))
		newAsker(t, bystander).set(t, smNode.addr(t), mad.AttrGUIDInfoRecord, secondGUID, record)
		hurry()
	})

	// The standby has the first files, and so gives other answers.
	options.conf, n.queries = "", kept
	second := startSM(t, standby, options)
	second.waitStandby(t)
	secondMaster := startMaster(t, second, key)
	if limit := secondMaster.status(t).Limits["files"]; !strings.Contains(limit, "active SM") {
		t.Errorf("the standby's master says of the files: %q", limit)
	}
	n.follow(t, "a handover", func() { s.kill(); second.waitUp(t) })
	waitFor(t, "the node to follow", func() bool {
		n.answers(t, n.proxied)
		status := n.port(t, local).Master
		return status.Vouched && status.FullCoverage && status.LID == standby.lid(t)
	})
	n.follow(t, "a restart of the SM with new LIDs", func() {
		options.lids = map[node]mad.LID{standby: standby.lid(t), local: local.lid(t), bystander: 200}
		second.kill()
		startSM(t, standby, options).waitUp(t)
	})
}

func TestNodeWorksBesideASubscriberAndOutlivesItsMaster(t *testing.T) {
	s, key := newSubnet(t, smOptions{}), newMasterKey(t)
	m := startMaster(t, s, key)
	n := startLedNode(t, key, pathInPartition(peer.gid(), mad.DefaultPKey, 1))
	n.hold(t)

	t.Run("a program takes Reports on QP1", func(t *testing.T) {
		program := newSubscriber(t, local)
		program.inform(t, smNode.addr(t), mad.TrapPortDown, true)
		n.follow(t, "a port leaves", func() { peer.unplug(t) })
		waitFor(t, "the program's Report", func() bool { return slices.Contains(program.subjects(), peer.gid()) })
		n.follow(t, "it returns", func() { peer.plug(t) })
		program.inform(t, smNode.addr(t), mad.TrapPortDown, false)
	})

	alone := func(what string, done func(control.PortStatus) bool, fault func()) {
		held := n.hold(t)
		fault()
		began, longest := time.Now(), time.Duration(0)
		waitFor(t, "the node to do without "+what, func() bool {
			asked := time.Now()
			if got := n.answers(t, n.proxied); !slices.Equal(got, held) {
				t.Fatalf("with %s: got %v, want %v", what, got, held)
			}
			longest = max(longest, time.Since(asked))
			return done(n.port(t, local))
		})
		t.Logf("%s: alone after %v; the longest lookup took %v", what, time.Since(began).Round(time.Millisecond), longest.Round(time.Millisecond))
	}
	subscribed := func(p control.PortStatus) bool { return p.Subscribed }
	alone("a frozen master", subscribed, func() { m.Freeze(t) })
	m.Thaw()
	alone("a killed master", subscribed, m.kill)
	m = startMaster(t, s, key)
	n.hold(t)
	failures := n.port(t, local).Master.Failures
	alone("a dead SM host", func(p control.PortStatus) bool { return p.Master.Failures > failures+2 }, func() { m.kill(); s.kill(); smNode.unplug(t) })
}
