package master_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// sharingSite is a fabric with a few slow hosts, a master that shares tables, and an engine on node 0.
type sharingSite struct {
	*testing.T
	*sim.Fabric
	site   *simmaster.Site
	master *master.Master
	engine *proxy.Engine

	records, pieces atomic.Int64 // that the SA has sent the engine, and packets of the master's documents
}

func slPolicy(sl mad.SL) (string, sim.QoSRule) {
	return fmt.Sprintf("qos-ulps\ndefault : %d\nend-qos-ulps\n", sl), sim.QoSRule{SL: sl}
}

func runSharing(t *testing.T, fabric sim.Config, configure func(*sim.Fabric, *proxy.Config), test func(*sharingSite)) {
	synctest.Test(t, func(t *testing.T) {
		fabric.Switches, fabric.Sweep = true, sim.DefaultConfig().Sweep
		s := &sharingSite{T: t, Fabric: sim.New(fabric)}
		defer s.Fabric.Close()
		s.SetLink(sim.Link{Rate: 7}, 5, 40)
		text, rule := slPolicy(1)
		s.site = simmaster.New(s.Fabric, text, rule)
		node := proxy.DefaultConfig()
		node.Master = &proxy.MasterConfig{PublicKey: s.site.PublicKey}
		if configure != nil {
			configure(s.Fabric, &node)
		}
		cfg := s.site.Config(s.SM())
		cfg.ShareTables = true
		var err error
		if s.master, err = master.Start(s.Port(s.SM()), cfg); err != nil {
			t.Fatal(err)
		}
		defer s.master.Close()
		if s.engine, err = proxy.New(s.Port(0), node); err != nil {
			t.Fatal(err)
		}
		defer s.engine.Close()
		s.count()
		time.Sleep(3 * time.Minute)
		test(s)
	})
}

func (s *sharingSite) count() {
	s.engine.SetTap(func(e proxy.Event) {
		if e.Upstream && !e.Sent && e.Message.Check() == nil {
			s.records.Add(int64(len(slices.Collect(e.Message.Records()))))
		}
	})
	node := s.LID(0)
	s.SetFilter(func(p sim.Packet) sim.Fate {
		if p.DLID == node && p.MAD.Attr() == mad.AttrPiece {
			s.pieces.Add(1)
		}
		return sim.Fate{}
	})
}

func (s *sharingSite) request(to mad.GID, port uint16) mad.Message {
	return bench.RDMACM.Request(bench.Peer{GID: s.GID(0)}, bench.Peer{GID: to}, mad.TCPService(port))
}

func (s *sharingSite) lookUp(req mad.Message) {
	s.Helper()
	got, err := s.engine.Ask(s.Context(), policy.RDMACM, req)
	if want := s.Answer(0, req); err != nil || !bench.Same(got, want) {
		s.Fatalf("got %s, %v; want %s", bench.Describe(got), err, bench.Describe(want))
	}
}

// lookUpAll compares the path to every node with the SA's. It returns the records that this cost
// the SA, and the packets of documents that it took.
func (s *sharingSite) lookUpAll() (records, pieces int64) {
	s.Helper()
	s.records.Store(0)
	s.pieces.Store(0)
	for node := range s.Nodes() {
		s.lookUp(s.request(s.GID(node), uint16(1000+node)))
	}
	return s.records.Load(), s.pieces.Load()
}

func (s *sharingSite) holdsShared() bool {
	return slices.ContainsFunc(s.engine.Entries(), func(e proxy.Entry) bool { return e.Shared })
}

// expectCheap allows for the first lookup, the node's path to itself, and a few rechecks; and for
// about a kilobyte of documents.
func (s *sharingSite) expectCheap(when string) {
	s.Helper()
	if records, pieces := s.lookUpAll(); records > 8 || pieces > 5 || !s.holdsShared() {
		s.Errorf("%s, all lookups took %d records and %d packets of documents; the master: %+v", when, records, pieces, *s.master.Status().Sharing)
	}
}

func TestASharedTableGivesTheSAsAnswers(t *testing.T) {
	for name, fabric := range map[string]sim.Config{"plain": {Nodes: 100}, "LMC": {Nodes: 100, LMC: 2}, "an SA that echoes": {Nodes: 100, Echo: true}} {
		t.Run(name, func(t *testing.T) {
			runSharing(t, fabric, nil, func(s *sharingSite) { s.expectCheap("from cold") })
		})
	}
}

func TestARebootOrAnEditCostsANodeAKilobyte(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 2000}, func(f *sim.Fabric, _ *proxy.Config) { f.ReassignLIDs() }, func(s *sharingSite) {
		if list := s.pieces.Load(); list < 10 {
			s.Fatalf("the list of ports took only %d packets while the node was idle", list)
		}
		s.expectCheap("from cold")
		var rack []int
		for node := 100; node < 140; node++ {
			rack = append(rack, node)
			s.Down(node)
		}
		time.Sleep(2 * time.Second)
		s.lookUpAll()
		for _, node := range rack[1:] {
			s.Up(node)
		}
		s.UpWithNewLID(rack[0])
		time.Sleep(2 * time.Second)
		s.lookUp(s.request(s.GID(rack[0]), 1))
		time.Sleep(time.Minute)
		s.expectCheap("after a reboot")

		text, rule := slPolicy(2)
		s.site.EditPolicy(text, rule)
		s.Sweep()
		time.Sleep(10 * time.Second)
		s.expectCheap("after an edit")
	})
}

// The port leaves after the master made its offer, while the documents are on their way.
func TestAChangeOvertakesASharedTable(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 100}, nil, func(s *sharingSite) {
		s.SetFilter(func(p sim.Packet) sim.Fate {
			return map[bool]sim.Fate{true: {Delay: 2 * time.Second}}[p.MAD.Attr() == mad.AttrPiece && p.SLID == s.LID(s.SM())]
		})
		start := time.Now()
		s.lookUp(s.request(s.GID(1), 1))
		s.lookUp(s.request(s.GID(2), 1))
		if waited := time.Since(start); waited > 300*time.Millisecond || s.holdsShared() {
			s.Fatalf("the lookups waited %v for the documents", waited)
		}
		s.Down(9)
		for range 30 { // which keeps the vouchers coming
			time.Sleep(100 * time.Millisecond)
			s.lookUp(s.request(s.GID(1), 1))
		}
		if !s.holdsShared() {
			s.Fatal("the table has not come")
		}
		s.lookUp(s.request(s.GID(9), 1))
	})
}

// Nobody tells of the changes between the last voucher and the node's own subscription.
func TestATableOnItsWayIsOfNoUseOnceTheMasterHasGone(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 100}, nil, func(s *sharingSite) {
		s.expectCheap("from cold")
		s.FlapLink(sim.Link{Rate: 7}, 9)
		time.Sleep(2 * time.Minute)
		var gone atomic.Bool
		s.SetFilter(func(p sim.Packet) sim.Fate {
			if p.MAD.Attr() == mad.AttrPiece && p.DLID == s.LID(0) {
				gone.Store(true)
				return sim.Fate{Delay: 3 * time.Second}
			}
			return sim.Fate{Drop: gone.Load() && p.MAD.IsMaster() && p.MAD.Attr() != mad.AttrPiece}
		})
		s.lookUp(s.request(s.GID(9), 1))
		for range 50 {
			time.Sleep(100 * time.Millisecond)
			s.lookUp(s.request(s.GID(1), 1))
		}
		if !gone.Load() || slices.ContainsFunc(s.engine.Entries(), func(e proxy.Entry) bool { return e.Shared && e.Age < 10 }) {
			s.Errorf("no document was fetched, or the node took its table: %+v", s.engine.Entries())
		}
	})
}

// The port has left before the node asks, and after the master read the tables.
func TestASharedTableLeavesOutWhatWasNamedSinceItsReading(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 100}, nil, func(s *sharingSite) {
		editions := s.master.Status().Sharing.Editions
		s.Down(9)
		for s.master.Status().Changes.Ports == 0 {
			time.Sleep(time.Millisecond)
		}
		if s.lookUpAll(); !s.holdsShared() || s.master.Status().Sharing.Editions != editions {
			s.Errorf("the table is not of the edition from before: %+v", *s.master.Status().Sharing)
		}
	})
}

func TestWhoAsksTheSAAsBefore(t *testing.T) {
	for name, configure := range map[string]func(*sim.Fabric, *proxy.Config){
		"a limited member":   func(f *sim.Fabric, _ *proxy.Config) { f.SetPKeys(0, 0x7fff) },
		"a short master.ttl": func(_ *sim.Fabric, c *proxy.Config) { c.Master.TTL = 20 * time.Minute },
		"a rule with a short TTL": func(_ *sim.Fabric, c *proxy.Config) {
			c.Policy, _ = policy.NewRules(policy.Rule{TTL: time.Minute})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runSharing(t, sim.Config{Nodes: 100}, configure, func(s *sharingSite) {
				if s.lookUpAll(); s.holdsShared() || s.engine.Status().Tables != 1 {
					s.Errorf("the node holds %+v", s.engine.Entries()[0])
				}
			})
		})
	}
}

func TestANodeWithoutDocumentsGetsTheSAsTable(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 100}, nil, func(s *sharingSite) {
		s.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Attr() == mad.AttrPiece} })
		if err := s.engine.Preload(s.Context(), []string{"rdma_cm"}, nil); err != nil || s.holdsShared() || s.engine.Status().Tables != 1 {
			s.Errorf("%v, and the node holds %+v", err, s.engine.Entries())
		}
	})
}

func TestMissesEarnTheSAsTableWhileDocumentsAreLate(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 100}, nil, func(s *sharingSite) {
		s.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Attr() == mad.AttrPiece} })
		start := time.Now()
		s.lookUpAll()
		if status := s.engine.Status(); status.Tables != 1 || status.Misses > 20 || time.Since(start) > 300*time.Millisecond {
			s.Errorf("after %v, %d tables and %d misses", time.Since(start), status.Tables, status.Misses)
		}
	})
}

// slowDocuments is a master's port that takes a second for each piece.
type slowDocuments struct{ port.Port }

type slowDocumentsAgent struct{ port.Agent }

func (p slowDocuments) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	agent, err := p.Port.(port.ClassPort).RegisterClass(c, h, methods...)
	return slowDocumentsAgent{agent}, err
}

func (a slowDocumentsAgent) Send(m mad.Message, to port.Addr, timeout time.Duration) error {
	if m.Attr() == mad.AttrPiece {
		time.Sleep(time.Second)
	}
	return a.Agent.Send(m, to, timeout)
}

func TestDocumentsNeverStarveVouchers(t *testing.T) {
	run(t, setup{nodes: 100}, func(w *world) {
		w.master.Close()
		cfg := w.site.Config(w.SM())
		cfg.ShareTables = true
		var err error
		if w.master, err = master.Start(slowDocuments{w.Port(w.SM())}, cfg); err != nil {
			w.Fatal(err)
		}
		time.Sleep(time.Minute)
		v, _ := mad.ParseVoucher(w.client.exchange(mad.CheckIn{GUID: w.GID(0).GUID()}.Message()), w.client.key)
		for node := 1; node < w.Nodes(); node++ {
			other := newClient(w, w.Port(node), w.LID(w.SM()), nil)
			for range 100 { // more in all than may wait
				other.send(mad.Piece{Digest: v.PortList}.Message(mad.Get))
			}
		}
		start := time.Now()
		w.after(time.Millisecond)
		if r := w.master.Status().Requests; time.Since(start) > 10*time.Millisecond || r.Documents == 0 || r.Overload == 0 {
			w.Errorf("a voucher took %v; %+v", time.Since(start), r)
		}
	})
}

func TestLookupsOfAliasesEarnTheSAsTable(t *testing.T) {
	const firstAlias = 0x0002c90400000000
	runSharing(t, sim.Config{Nodes: 100}, func(f *sim.Fabric, _ *proxy.Config) {
		for node := range f.Nodes() {
			f.SetAlias(node, 1, firstAlias+mad.GUID(node))
		}
	}, func(s *sharingSite) {
		s.expectCheap("for the ports' own GUIDs")
		before := s.engine.Status().Misses
		for node := range s.Nodes() {
			s.lookUp(s.request(mad.NewGID(mad.DefaultPrefix, firstAlias+mad.GUID(node)), 1))
		}
		if misses := s.engine.Status().Misses - before; misses > 20 || s.holdsShared() {
			s.Errorf("%d lookups of aliases missed", misses)
		}
	})
}

// The SA's SL changes with no sweep and no edit, so the master has yet to find out.
func TestVerifyChecksSharedRowsAndAFlushAsksTheSA(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 100}, nil, func(s *sharingSite) {
		s.expectCheap("from cold")
		s.SetQoS(true, sim.QoSRule{SL: 7})
		differing := 0
		err := s.engine.Verify(s.Context(), proxy.Selection{}, false, func(v proxy.Verified) {
			if v.Entry.Shared && len(v.Differences) > 0 {
				differing++
			}
		})
		if err != nil || differing < s.Nodes()-1 {
			s.Errorf("verify found %d shared paths to differ: %v", differing, err)
		}
		s.engine.Flush()
		if s.lookUpAll(); s.holdsShared() {
			s.Error("after a flush, the node took the same edition again")
		}
	})
}

func TestShadowModeChecksSharedRows(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 100}, func(_ *sim.Fabric, c *proxy.Config) { c.Cache.Shadow = true }, func(s *sharingSite) {
		s.lookUpAll()
		time.Sleep(time.Second)
		s.lookUpAll()
		if shadow := s.engine.Status().Shadow; !s.holdsShared() || shadow.WouldHit < 99 || shadow.WouldDiffer > 0 {
			s.Fatalf("%+v", shadow)
		}
		s.SetQoS(true, sim.QoSRule{SL: 7})
		s.lookUp(s.request(s.GID(50), 1))
		time.Sleep(2 * time.Second)
		if latest := s.engine.Status().Shadow.Latest; len(latest) != 1 || latest[0].Entry.Source != "replica" || latest[0].Differences[0].Field != "sl" {
			s.Errorf("the differences are %+v", latest)
		}
	})
}

func TestNodeRecordsAreSharedToo(t *testing.T) {
	runSharing(t, sim.Config{Nodes: 100}, nil, func(s *sharingSite) {
		s.records.Store(0)
		if err := s.engine.Preload(s.Context(), []string{"nodes"}, nil); err != nil || !s.holdsShared() {
			s.Fatalf("%v, and the node holds %+v", err, s.engine.Entries())
		}
		s.lookUp(mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil))
		s.lookUp(mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: s.LID(7)}.Append(nil)))
		if records := s.records.Load(); records > 0 {
			s.Errorf("the SA sent %d records", records)
		}
	})
}
