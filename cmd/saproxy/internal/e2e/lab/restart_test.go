package lab_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/proxy"
)

// The node is idle throughout each story, and its very first answers afterwards must be the SA's.
func TestAnIdleNodeMissesNothingWhileItsMasterRestarts(t *testing.T) {
	t.Parallel()
	peerLeaves := func(l *led) { l.Unlink(peer); l.sm.Sweep() }
	peerMoves := func(l *led) { l.replaceSM(lab.SMConfig{LIDs: lids{smHost: 10, local: 11, peer: 22, spare: 13}}) }
	for name, story := range map[string]func(*led){
		"a peer leaves under the new master": func(l *led) {
			l.master.Restart()
			peerLeaves(l)
			l.master.Fleet("flush", "--gid", peer.GID().String())
		},
		"a peer leaves while it is down": func(l *led) { peerLeaves(l); l.master.Restart() },
		"the SM's host reboots":          func(l *led) { peerMoves(l); l.master = l.StartMaster(masterHost, l.sm) },
		"the SM returns without it": func(l *led) {
			peerMoves(l)
			time.Sleep(2 * time.Second) // no host reboots faster
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLed(t, scenario{sm: firstLIDs}, lab.New(t, 8))
			old := l.hold()
			time.Sleep(time.Second) // the life of its voucher
			l.master.Kill()
			story(l)
			var got, want []answer
			l.Await("answers from the SA", func() bool { want = l.answers(l.direct); return want != nil })
			for _, q := range l.queries {
				got = append(got, ask(t, l.proxied, q))
			}
			if slices.Equal(want, old) || !slices.Equal(got, want) {
				t.Errorf("before: %v\nOpenSM: %v\nproxy:  %v", old, want, got)
			}
		})
	}
}

// The new master must come to the same reading of OpenSM as the old, and tell all it has seen since.
func TestAMastersRestartCostsAnIdleNodeOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	l := newLed(t, scenario{}, lab.New(t, 8))
	old := l.hold()
	time.Sleep(time.Second) // the life of its voucher
	l.master.Kill()
	l.master.Restart()
	l.Unlink(peer)
	l.sm.Sweep()
	l.master.Await("it to name the peer", func() bool { return l.master.Status().Changes.Ports > 0 })

	before := l.Status().Invalidations["master"]
	if got, want := ask(t, l.proxied, l.queries[0]), ask(t, l.direct, l.queries[0]); got != want || got == old[0] {
		t.Errorf("the path to the peer is %v, and OpenSM's %v", got, want)
	}
	l.Await("the new master's voucher", func() bool { return l.Status().Invalidations["master"] > before })
	if !slices.ContainsFunc(l.Entries(), func(e proxy.Entry) bool { return e.Path != nil && e.Path.DGID == spare.GID() && e.Age < e.TTL }) {
		t.Errorf("the path to another port is gone too: %+v", l.Entries())
	}
}

func TestTheRulesOfAFormerKeyEnd(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 8)
	sm := l.StartSM(lab.SMConfig{})
	m := l.StartMaster(masterHost, sm, "--rules", l.WriteFile("fleet.toml", "[[rule]]\naction = \"deny\"\n"))
	key := l.WriteFile("trusted.pub", string(must(os.ReadFile(m.Key+".pub"))(t)))
	config := l.WriteFile("node.toml", strings.Replace(m.NodeConfig(), m.Key+".pub", key, 1))
	d := l.StartDaemon(local, "", "--config", config)
	denied := func() bool {
		output, _ := d.Command("query", "path", "--gid", peer.GID().String())
		return strings.Contains(output, "denied")
	}
	d.Await("the rule", denied)

	m.Stop()
	l.StartMaster(masterHost, sm, "--key", l.MasterKey("other"))
	l.WriteFile("trusted.pub", string(must(os.ReadFile(l.MasterKey("other")+".pub"))(t)))
	if output, status := d.Command("reload"); status != 0 {
		t.Fatal(output)
	}
	d.Await("the new master's voucher", func() bool {
		denied()
		output, _ := d.Command("status", "--json")
		return strings.Contains(output, `"vouched": true`)
	})
	if denied() {
		t.Error("the former master's rule still binds")
	}
}
