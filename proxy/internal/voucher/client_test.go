package voucher_test

import (
	"context"
	"crypto/ed25519"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

var (
	key      = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	otherKey = ed25519.NewKeyFromSeed(slices.Repeat([]byte{1}, ed25519.SeedSize))
	spareKey = ed25519.NewKeyFromSeed(slices.Repeat([]byte{2}, ed25519.SeedSize)) // which nodes know too
)

func public(keys ...ed25519.PrivateKey) (public []ed25519.PublicKey) {
	for _, key := range keys {
		public = append(public, key.Public().(ed25519.PublicKey))
	}
	return public
}

// scriptedMaster signs whatever a test tells it to.
type scriptedMaster struct {
	agent port.Agent

	mu        sync.Mutex
	voucher   mad.Voucher
	documents map[mad.Digest][]byte
	tamper    func(mad.Voucher) mad.Message // replaces signing; may return nil
	firstForm bool                          // it knows only the first form of request, as the release before check-ins
	requests  []mad.CheckIn
	ignored   int // requests of the other form
}

func startMaster(t *testing.T, p port.Port) *scriptedMaster {
	m := &scriptedMaster{voucher: mad.Voucher{Now: mad.Position{Incarnation: 1}, SM: 1}, documents: map[mad.Digest][]byte{}}
	m.mu.Lock()
	defer m.mu.Unlock()
	var err error
	m.agent, err = p.(port.ClassPort).RegisterClass(port.Class{Number: mad.ClassMaster, Version: mad.MasterVersion, OUI: mad.MasterOUI}, m.serve, mad.Get)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func (m *scriptedMaster) serve(p port.Packet) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var reply mad.Message
	if d, err := mad.ParseDocument(p.Message); err == nil && m.documents[d.Digest] != nil {
		reply = mad.Document{Digest: d.Digest, Body: m.documents[d.Digest]}.Message(mad.GetResp)
	}
	if piece, err := mad.ParsePiece(p.Message); err == nil {
		body := m.documents[piece.Digest]
		piece.Total, piece.Body = uint32(len(body)), body[piece.Offset:min(int(piece.Offset)+1000, len(body))]
		if reply = piece.Message(mad.GetResp); body == nil {
			reply.SetStatus(mad.StatusInvalidField)
		}
	}
	vouch := func(c mad.CheckIn, sign func(mad.Voucher, ed25519.PrivateKey) mad.Message) {
		m.requests = append(m.requests, c)
		v := m.voucher
		v.Nonce, v.Since = c.Nonce, c.Since
		if reply = sign(v, key); m.tamper != nil {
			reply = m.tamper(v)
		}
	}
	checkIn, checkInErr := mad.ParseCheckIn(p.Message)
	first, firstErr := mad.ParseVoucherRequest(p.Message)
	switch {
	case checkInErr == nil && !m.firstForm:
		vouch(checkIn, mad.Voucher.CheckInMessage)
	case firstErr == nil && (m.firstForm || !first.Fallback):
		vouch(mad.CheckIn{Nonce: first.Nonce, Since: first.Since, Report: &mad.NodeReport{Host: first.Name}}, mad.Voucher.Message)
	case checkInErr == nil || firstErr == nil:
		m.ignored++
	}
	if reply != nil {
		reply.SetTID(p.Message.TID())
		m.agent.Send(reply, p.From, 0)
	}
}

func (m *scriptedMaster) set(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (m *scriptedMaster) asked() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.requests)
}

type node struct {
	*voucher.Client
	port      port.Port
	delivered chan *voucher.Voucher
	rules     chan string
	report    *atomic.Pointer[mad.NodeReport]
	stall     chan time.Duration // keeps the client from running, before its next request
}

func startNode(t *testing.T, f *sim.Fabric, addresses ...voucher.Address) node {
	n := node{port: f.Port(0), delivered: make(chan *voucher.Voucher, 1000), rules: make(chan string, 10), report: new(atomic.Pointer[mad.NodeReport])}
	n.report.Store(&mad.NodeReport{Host: "n0"})
	n.stall = make(chan time.Duration, 1)
	client, err := sa.New(n.port, sa.DefaultConfig())
	if err != nil {
		t.Fatal(err)
	}
	n.Client, err = voucher.New(n.port, voucher.Config{
		Master: voucher.Master{Keys: public(spareKey, key), Addresses: addresses}, SA: client,
		Rules:   func(text string) { n.rules <- text },
		Deliver: func(v *voucher.Voucher) { n.delivered <- v },
		Report: func() mad.NodeReport {
			if len(n.stall) > 0 {
				time.Sleep(<-n.stall)
			}
			return *n.report.Load()
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.Close(); client.Close() })
	n.readPort()
	return n
}

func (n node) readPort() {
	info, _ := n.port.Info()
	n.SetPort(info)
}

func (n node) renew() *voucher.Voucher {
	n.Renew()
	return <-n.delivered
}

// withMaster runs a test on a node that has had its first voucher from the SM's port.
func withMaster(t *testing.T, test func(*testing.T, *sim.Fabric, *scriptedMaster, node)) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(sim.Config{})
		t.Cleanup(func() { f.Close() })
		m := startMaster(t, f.Port(f.SM()))
		n := startNode(t, f)
		if v := <-n.delivered; v == nil || !v.Restarted || v.Everything {
			t.Fatalf("first voucher: %+v, %+v", v, n.Status())
		}
		test(t, f, m, n)
	})
}

func TestChangesAndRestarts(t *testing.T) {
	withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, n node) {
		if v := n.renew(); v.Changed || v.Restarted || v.FullCoverage || v.Recheck {
			t.Errorf("with no change: %+v", v)
		}
		m.set(func() { m.voucher.Now.Number, m.voucher.LIDs = 1, []mad.LIDRange{{First: 4, Last: 4}} })
		if v := n.renew(); !v.Changed || len(v.LIDs) != 1 {
			t.Errorf("with a change: %+v", v)
		}
		m.set(func() { m.voucher.Now.Incarnation = 2 })
		if v := n.renew(); !v.Restarted || v.Everything {
			t.Errorf("after the master's restart: %+v", v)
		}
		m.set(func() {
			m.voucher.SM, m.voucher.Recheck, m.voucher.FullCoverage, m.voucher.Reading = 2, true, true, mad.Digest{3}
		})
		if v := n.renew(); v.SM != 2 || !v.Recheck || !v.FullCoverage || v.Reading != (mad.Digest{3}) {
			t.Errorf("with more to tell: %+v", v)
		}
	})
}

func TestBadVouchersAreCountedAndNotDelivered(t *testing.T) {
	signed := func(v mad.Voucher) mad.Message { return v.CheckInMessage(key) }
	for name, c := range map[string]struct {
		tamper func(mad.Voucher) mad.Message
		count  func(voucher.Status) uint64
	}{
		"other key":      {func(v mad.Voucher) mad.Message { return v.CheckInMessage(otherKey) }, func(s voucher.Status) uint64 { return s.Forged }},
		"other nonce":    {func(v mad.Voucher) mad.Message { v.Nonce[0]++; return signed(v) }, func(s voucher.Status) uint64 { return s.Replayed }},
		"other position": {func(v mad.Voucher) mad.Message { v.Since.Number++; return signed(v) }, func(s voucher.Status) uint64 { return s.Replayed }},
		"wrong length":   {func(v mad.Voucher) mad.Message { m := signed(v); m[161] = 127; return m }, func(s voucher.Status) uint64 { return s.Malformed }},
	} {
		t.Run(name, func(t *testing.T) {
			withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, n node) {
				time.Sleep(voucher.Life)
				m.set(func() { m.tamper = c.tamper })
				start := time.Now()
				if v := n.renew(); v != nil || time.Since(start) > voucher.Patience || c.count(n.Status()) != uint64(m.asked()-1) {
					t.Errorf("after %v and %d requests: %+v, %+v", time.Since(start), m.asked(), v, n.Status())
				}
			})
		})
	}
}

func TestAShortStallGoesUnnoticedAndALongOneEnds(t *testing.T) {
	withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, n node) {
		stall := func(d time.Duration) {
			m.set(func() { m.tamper = func(mad.Voucher) mad.Message { return nil } })
			time.AfterFunc(d, func() { m.set(func() { m.tamper = nil }) })
		}
		time.Sleep(voucher.RenewAfter)
		stall(300 * time.Millisecond)
		if n.renew() == nil {
			t.Fatal("gave up while the last voucher was still good")
		}
		stall(time.Minute)
		start := time.Now()
		if v := n.renew(); v != nil || time.Since(start) > voucher.Life {
			t.Fatalf("after %v: %+v", time.Since(start), v)
		}
		for len(n.delivered) == 0 {
			n.Renew()
			time.Sleep(10 * time.Millisecond)
		}
		if v := <-n.delivered; v == nil || time.Since(start) > 71*time.Second || m.asked() > 100 {
			t.Errorf("after %v and %d requests: %+v", time.Since(start), m.asked(), v)
		}
	})
}

func TestAnIdleNodeChecksInOnceAMinute(t *testing.T) {
	withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, _ node) {
		time.Sleep(time.Hour)
		if n := m.asked(); n < 50 || n > 70 {
			t.Errorf("%d requests in an hour", n)
		}
	})
}

func TestDocuments(t *testing.T) {
	withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, n node) {
		classes, _ := mad.NewClasses([]mad.ClassRange{{StandIn: 7}}, []mad.ClassRange{{}})
		rules, encoded := []byte(strings.Repeat("# rule\n", 999)), classes.Append(nil)
		m.set(func() {
			m.voucher.Rules, m.voucher.Classes = mad.DigestOf(rules), mad.DigestOf(encoded)
			m.documents[m.voucher.Rules], m.documents[m.voucher.Classes] = rules, encoded
		})
		if v := n.renew(); len(n.rules) != 1 || <-n.rules != string(rules) || v.Classes.ServiceID(9) != 7 {
			t.Fatalf("with new documents: %+v", v)
		}
		if v := n.renew(); len(n.rules) != 0 || v.Classes == nil {
			t.Fatalf("with the same documents: %+v", v)
		}
		m.set(func() {
			m.voucher.Rules, m.voucher.Classes = mad.Digest{1}, mad.Digest{2}
			m.documents[m.voucher.Rules] = []byte("forged")
		})
		if v := n.renew(); len(n.rules) != 0 || v.Classes != nil || n.Status().Forged != 1 {
			t.Fatalf("with forged rules and missing classes: %+v, %+v", v, n.Status())
		}
		m.set(func() { m.voucher.Rules = mad.Digest{} })
		if n.renew(); len(n.rules) != 1 || <-n.rules != "" || n.Status().Rules != (mad.Digest{}) {
			t.Fatalf("the rules outlive their withdrawal: %+v", n.Status())
		}
	})
}

func TestNodeFollowsTheSM(t *testing.T) {
	withMaster(t, func(t *testing.T, f *sim.Fabric, _ *scriptedMaster, n node) {
		f.Failover()
		n.readPort()
		if v := <-n.delivered; v != nil || !strings.Contains(n.Status().Problem, "no master runs") {
			t.Fatalf("with no master at the new SM: %+v, %+v", v, n.Status())
		}
		startMaster(t, f.Port(f.SM()))
		if v := <-n.delivered; v == nil || n.Status().LID != f.LID(f.SM()) {
			t.Fatalf("with one: %+v, %+v", v, n.Status())
		}
	})
}

func TestAddresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(sim.Config{})
		t.Cleanup(func() { f.Close() })
		first := startMaster(t, f.Port(3))
		n := startNode(t, f, voucher.Address{GID: mad.NewGID(mad.DefaultPrefix, 99)}, voucher.Address{LID: f.LID(2)}, voucher.Address{GID: f.GID(3)})
		if v := <-n.delivered; v == nil || n.Status().LID != f.LID(3) {
			t.Fatalf("%+v, %+v", v, n.Status())
		}
		startMaster(t, f.Port(2))
		first.agent.Close()
		if v := n.renew(); v == nil || n.Status().LID != f.LID(2) {
			t.Fatalf("once the first master is gone: %+v, %+v", v, n.Status())
		}
		info, _ := n.port.Info()
		_, err := voucher.Probe(context.Background(), f.Port(0), info, voucher.Config{
			Master: voucher.Master{Keys: public(otherKey), Addresses: []voucher.Address{{LID: f.LID(2)}}},
		})
		if err == nil || !strings.Contains(err.Error(), "another key") {
			t.Errorf("probe with a wrong key: %v", err)
		}
	})
}
