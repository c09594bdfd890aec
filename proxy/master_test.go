package proxy

import (
	"crypto/ed25519"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// fakeMaster vouches on the SM's port for what a test tells it.
type fakeMaster struct {
	agent port.Agent

	mu    sync.Mutex
	key   ed25519.PrivateKey
	named []mad.LIDRange // the journal
	rules string
	delay time.Duration // of each answer
}

func (m *fakeMaster) set(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (m *fakeMaster) name(lid mad.LID) {
	m.set(func() { m.named = append(m.named, mad.LIDRange{First: lid, Last: lid}) })
}

// newKey has the master sign with another key, and returns the public one.
func (m *fakeMaster) newKey() (public ed25519.PublicKey) {
	m.set(func() { public, m.key, _ = ed25519.GenerateKey(nil) })
	return public
}

func (m *fakeMaster) serve(p port.Packet) {
	m.mu.Lock()
	defer m.mu.Unlock()
	rules := mad.Document{Digest: mad.DigestOf([]byte(m.rules)), Body: []byte(m.rules)}
	reply := rules.Message(mad.GetResp)
	if c, err := mad.ParseCheckIn(p.Message); err == nil {
		reply = mad.Voucher{
			Nonce: c.Nonce, Since: c.Since, Now: mad.Position{Incarnation: 1, Number: uint64(len(m.named))}, LIDs: m.named[c.Since.Number:],
			SM: 1, Ports: 64, FullCoverage: true, QoSKnown: true, Rules: rules.Digest,
		}.CheckInMessage(m.key)
	} else if p.Message.Attr() != mad.AttrDocument {
		return
	}
	reply.SetTID(p.Message.TID())
	time.AfterFunc(m.delay, func() { m.agent.Send(reply, p.From, 0) })
}

// follow has the engine follow a master with these keys, whose rules, if it has any, deny all.
func (n *node) follow(keys ...ed25519.PublicKey) {
	n.t.Helper()
	cfg := n.cfg
	cfg.Master = &MasterConfig{PublicKey: keys[0], OtherKeys: keys[1:], ParseRules: func(text string) (policy.Policy, error) {
		if text == "" {
			return nil, nil
		}
		return always(policy.Decision{Action: policy.Deny}), nil
	}}
	if err := n.Reconfigure(cfg); err != nil {
		n.t.Fatal(err)
	}
	pass(time.Second)
}

// underMaster runs a test on a node that holds the paths to nodes 1 to 44, and has been idle since.
func underMaster(t *testing.T, test func(*testing.T, *node, *fakeMaster)) {
	onFabric(t, setup{fabric: sim.Config{Nodes: 64}, engine: noReplica}, func(t *testing.T, n *node) {
		m := new(fakeMaster)
		key, class := m.newKey(), port.Class{Number: mad.ClassMaster, Version: mad.MasterVersion, OUI: mad.MasterOUI}
		var err error
		m.set(func() {
			m.agent, err = n.fabric.Port(n.fabric.SM()).(port.ClassPort).RegisterClass(class, m.serve, mad.Get)
		})
		if err != nil {
			t.Fatal(err)
		}
		n.follow(key)
		n.wake()
		n.checkEach(n.paths(plainMask, 1, 45)...)
		pass(20 * time.Second)
		test(t, n, m)
	})
}

func TestADifferenceEmptiesTheCacheOnlyIfTheMasterHasNotAnnouncedIt(t *testing.T) {
	for announced, refetched := range map[bool]int{true: 0, false: 42} {
		for _, busy := range []bool{false, true} {
			underMaster(t, func(t *testing.T, n *node, m *fakeMaster) {
				n.check(n.path(ipoibMask, 1))
				pass(time.Millisecond) // for the voucher that this has asked for
				if !busy {
					pass(20 * time.Second)
				}
				m.set(func() { m.delay = 10 * time.Millisecond })
				if n.fabric.SetLink(slowLink, 1); announced {
					m.name(n.fabric.LID(1))
				} else {
					n.fabric.SetLink(slowLink, 2)
				}
				start := time.Now()
				if n.check(n.path(ipoibMask, 1)); time.Since(start) > time.Millisecond {
					t.Errorf("IPoIB waited for %v", time.Since(start))
				}
				n.check(n.path(plainMask, 2))
				n.wantPathQueries(refetched, n.paths(plainMask, 3, 45)...)
			})
		}
	}
}

func TestABusySAGetsNoPathServedWhileADifferenceAwaitsTheMaster(t *testing.T) {
	underMaster(t, func(t *testing.T, n *node, m *fakeMaster) {
		n.check(n.path(ipoibMask, 1))
		pass(time.Millisecond)
		m.set(func() { m.delay = 900 * time.Millisecond })
		n.fabric.SetLink(slowLink, 1, 2)
		n.check(n.path(ipoibMask, 1))
		n.fabric.SetFaults(sim.Faults{Status: mad.StatusBusy})
		if resp, _ := n.send(n.path(plainMask, 2)); resp.Status() != mad.StatusBusy {
			t.Errorf("status %v", resp.Status())
		}
	})
}

// starve has the next voucher applied late, as on a starved CPU. A slow reader of the rules stands in for that.
func (n *node) starve(m *fakeMaster, late time.Duration) {
	n.t.Helper()
	cfg := n.cfg
	cfg.Master = new(*n.master.cfg.Load())
	cfg.Master.ParseRules = func(string) (policy.Policy, error) {
		time.Sleep(late)
		return nil, nil
	}
	if err := n.Reconfigure(cfg); err != nil {
		n.t.Fatal(err)
	}
	m.set(func() { m.rules = "slow to read" })
}

func TestASlowSAGetsNoPathServedThatALateVoucherDrops(t *testing.T) {
	underMaster(t, func(t *testing.T, n *node, m *fakeMaster) {
		n.starve(m, maxHold+stalePatience+50*time.Millisecond)
		n.fabric.SetLink(slowLink, 1)
		m.name(n.fabric.LID(1))
		n.fabric.SetFaults(sim.Faults{Latency: 500 * time.Millisecond})
		n.check(n.path(plainMask, 1))
	})
}

func TestTheWaitForAVoucherIsNotTakenFromTheSAsTime(t *testing.T) {
	underMaster(t, func(t *testing.T, n *node, m *fakeMaster) {
		m.set(func() { m.delay = time.Minute })
		n.fabric.SetLink(slowLink, 1)
		n.fabric.SetFaults(sim.Faults{Latency: 200 * time.Millisecond})
		n.check(n.path(plainMask, 1))
	})
}

func TestAnExpiredPathIsServedOnceALateVoucherHasCome(t *testing.T) {
	underMaster(t, func(t *testing.T, n *node, m *fakeMaster) {
		pass(DefaultMasterTTL)
		n.starve(m, maxHold+stalePatience+50*time.Millisecond)
		n.fabric.SetFaults(sim.Faults{Silent: true})
		start := time.Now()
		if resp, err := n.send(n.path(plainMask, 1)); err != nil || resp.Status() != mad.StatusOK || time.Since(start) > 700*time.Millisecond {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestAPathThatOnlyAwaitsAVoucherIsAHitAndNotStale(t *testing.T) {
	underMaster(t, func(t *testing.T, n *node, m *fakeMaster) {
		n.starve(m, stalePatience+50*time.Millisecond)
		n.fabric.SetFaults(sim.Faults{Latency: 200 * time.Millisecond})
		n.checkAtOnce(n.paths(plainMask, 1, 4)...)
		if stale, hits := n.outcomes(OutcomeStale), n.outcomes(OutcomeHit); stale != 0 || hits != 3 {
			t.Errorf("%d stale answers and %d hits", stale, hits)
		}
	})
}

func TestAMastersRulesEndWithItsKey(t *testing.T) {
	underMaster(t, func(t *testing.T, n *node, m *fakeMaster) {
		wantDenied := func(want bool) {
			t.Helper()
			resp, _ := n.send(n.path(plainMask, 1))
			if denied, listed := resp.Status() == mad.StatusDenied, n.Status().Master.Rules != (mad.Digest{}); denied != want || listed != want {
				t.Errorf("denied: %v, and the status lists rules: %v; want %v", denied, listed, want)
			}
		}
		deny := func() {
			m.set(func() { m.rules = "deny" })
			pass(2 * time.Minute)
			wantDenied(true)
		}
		deny()
		m.set(func() { m.rules = "" })
		n.follow(m.newKey())
		wantDenied(false)

		deny()
		unused, _, _ := ed25519.GenerateKey(nil)
		n.follow(unused)
		wantDenied(false)
	})
}

func TestAKeyRotationKeepsWhatIsHeld(t *testing.T) {
	underMaster(t, func(t *testing.T, n *node, m *fakeMaster) {
		old := m.key.Public().(ed25519.PublicKey)
		public, private, _ := ed25519.GenerateKey(nil)
		n.follow(old, public)
		m.set(func() { m.key = private })
		pass(2 * time.Minute)
		n.follow(public)
		n.wantPathQueries(0, n.paths(plainMask, 1, 45)...)
		if s := n.Status().Master; s.Failures != 0 {
			t.Errorf("%+v", s)
		}
	})
}
