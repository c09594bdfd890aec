package master_test

import (
	"cmp"
	"crypto/ed25519"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// setup describes a fabric with a master.
type setup struct {
	faults sim.Faults
	nodes  int // 48 if zero
	lmc    uint8
	policy string
	rules  []sim.QoSRule
	remote bool // the master runs on node 1, not on the SM's
	// prepare may change the site and the master's configuration before the master starts.
	prepare func(*world, *master.Config)
}

// world is that fabric, with a client on node 0 that speaks the protocol by hand.
type world struct {
	*testing.T
	*sim.Fabric
	site    *simmaster.Site
	master  *master.Master
	client  *client
	history *history.History
}

// run gives a test a world on a fake clock, whose master has settled.
func run(t *testing.T, s setup, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		cfg := sim.DefaultConfig()
		cfg.Nodes, cfg.Switches, cfg.LMC = cmp.Or(s.nodes, 48), true, s.lmc
		f := sim.New(cfg)
		defer f.Close()
		f.SetFaults(s.faults)
		w := &world{T: t, Fabric: f, site: simmaster.New(f, s.policy, s.rules...)}
		node := f.SM()
		if s.remote {
			node = 1
		}
		var err error
		own := w.site.Config(node)
		w.history = history.New(slog.New(slog.DiscardHandler))
		if own.History = w.history; s.prepare != nil {
			s.prepare(w, &own)
		}
		if w.master, err = master.Start(f.Port(node), own); err != nil {
			t.Fatal(err)
		}
		defer func() { w.master.Close() }()
		w.client = newClient(t, f.Port(0), f.LID(node), w.site.PublicKey)
		time.Sleep(25 * time.Second)
		w.client.voucher()
		test(w)
	})
}

// after returns what has changed since the last voucher, once d has passed.
func (w *world) after(d time.Duration) mad.Voucher {
	w.Helper()
	time.Sleep(d)
	return w.client.voucher()
}

// reading is after for the form of a voucher that has the digests of readings.
func (w *world) reading(d time.Duration) mad.Voucher {
	w.Helper()
	time.Sleep(d)
	v, err := mad.ParseVoucher(w.client.exchange(mad.CheckIn{Since: w.client.since}.Message()), w.client.key)
	if err != nil {
		w.Fatalf("no voucher: %v", err)
	}
	w.client.since = v.Now
	return v
}

type client struct {
	t       testing.TB
	agent   port.Agent
	to      port.Addr
	key     ed25519.PublicKey
	replies chan mad.Message
	tid     mad.TID
	since   mad.Position
}

func newClient(t testing.TB, p port.Port, master mad.LID, key ed25519.PublicKey) *client {
	c := &client{t: t, to: port.Addr{LID: master, QP: port.GSIQP}, key: key, replies: make(chan mad.Message, 1)}
	class := port.Class{Number: mad.ClassMaster, Version: mad.MasterVersion, OUI: mad.MasterOUI}
	var err error
	c.agent, err = p.(port.ClassPort).RegisterClass(class, func(p port.Packet) {
		select {
		case c.replies <- append(mad.Message(nil), p.Message...):
		default:
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (c *client) send(m mad.Message) {
	c.tid++
	m.SetTID(c.tid)
	c.agent.Send(m, c.to, time.Second)
}

// exchange returns the reply to m, or nil after a second.
func (c *client) exchange(m mad.Message) mad.Message {
	c.send(m)
	select {
	case reply := <-c.replies:
		return reply
	case <-time.After(time.Second):
		return nil
	}
}

func (c *client) voucher() mad.Voucher {
	c.t.Helper()
	reply := c.exchange(mad.VoucherRequest{Since: c.since, Name: "n0", GUID: 1}.Message())
	v, err := mad.ParseVoucher(reply, c.key)
	if err != nil {
		c.t.Fatalf("no voucher: %v", err)
	}
	c.since = v.Now
	return v
}

func (c *client) classes(v mad.Voucher) *mad.Classes {
	c.t.Helper()
	d, err := mad.ParseDocument(c.exchange(mad.Document{Digest: v.Classes}.Message(mad.Get)))
	if err != nil {
		c.t.Fatal(err)
	}
	classes, err := mad.ParseClasses(d.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	return classes
}
