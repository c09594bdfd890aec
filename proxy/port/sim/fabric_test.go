package sim_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestRealTime(t *testing.T) {
	f := sim.New(sim.DefaultConfig())
	defer f.Close()
	if n := len(paths(newClient(t, f.Port(0)).expect(pathTable(f, 0), mad.StatusOK))); n != f.Nodes()+2 {
		t.Errorf("%d paths among %d nodes and 2 SMs", n, f.Nodes())
	}
}

func TestServiceRateAndQueue(t *testing.T) {
	cfg := sim.Config{Nodes: 98, TransactionCost: time.Millisecond, RecordCost: time.Microsecond, Queue: 10}
	onFabric(t, cfg, func(t *testing.T, f *sim.Fabric) {
		c, start := newClient(t, f.Port(0)), time.Now()
		c.send(pathTable(f, 0))
		synctest.Wait()
		for range 15 {
			c.send(getPath(f, 0, 1))
		}
		for range 11 {
			<-c.replies
		}
		const want = 11*time.Millisecond + 100*time.Microsecond
		s := f.ResetStats()
		if took := time.Since(start); took != want || s.Busy != want {
			t.Errorf("took %v and was busy for %v, want %v", took, s.Busy, want)
		}
		gets := s.Requests[sim.Request{Attr: mad.AttrPathRecord, Method: mad.Get}]
		if s.Dropped != 5 || s.Records != 110 || gets != 15 || s.Transactions() != 16 || s.Transactions(mad.AttrNodeRecord) != 0 {
			t.Errorf("counted %+v", s)
		}
		f.Answer(0, getPath(f, 0, 1))
		c.ask(getPath(f, 0, 1))
		if s := f.Stats(); s.Transactions() != 1 || s.Packets != 2 {
			t.Errorf("one Get and one Answer counted as %+v", s)
		}
	})
}

func TestFaults(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(0))
		for _, faults := range []sim.Faults{{Silent: true}, {Loss: 1}, {Tables: sim.TablesIgnored}} {
			if f.SetFaults(faults); c.ask(pathTable(f, 0)).Message != nil {
				t.Errorf("answered despite %+v", faults)
			}
		}
		c.expect(getPath(f, 0, 1), mad.StatusOK)
		f.SetFaults(sim.Faults{Busy: true})
		c.expect(getPath(f, 0, 1), mad.StatusBusy)
		f.SetFaults(sim.Faults{Tables: sim.TablesRefused})
		c.expect(pathTable(f, 0), mad.StatusNoResources)
		f.SetFaults(sim.Faults{Tables: sim.TablesCut})
		if p := c.ask(pathTable(f, 0)); !p.Cut || len(paths(p.Message)) != 3 {
			t.Errorf("cut is %v with %d paths, want true with 3", p.Cut, len(paths(p.Message)))
		}
	})
}

func TestLossFollowsTheSeed(t *testing.T) {
	answered := func(seed uint64) (bits uint64) {
		onFabric(t, sim.Config{Seed: seed}, func(t *testing.T, f *sim.Fabric) {
			f.SetFaults(sim.Faults{Loss: 0.3})
			c := newClient(t, f.Port(0))
			for i := range 64 {
				if c.ask(getPath(f, 0, 1)).Message != nil {
					bits |= 1 << i
				}
			}
		})
		return bits
	}
	if a, again, b := answered(1), answered(1), answered(2); a != again || a == b {
		t.Errorf("seed 1 gave %x and %x, seed 2 gave %x", a, again, b)
	}
}

func TestFilter(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(0))
		c.expect(inform(interest(mad.TrapAny)), mad.StatusOK)
		held := make(chan sim.Packet, 1)
		f.SetFilter(func(p sim.Packet) sim.Fate {
			switch p.MAD.Method() {
			case mad.Report:
				return sim.Fate{Delay: 10 * time.Millisecond, Copies: 1}
			case mad.GetResp:
				held <- p
				return sim.Fate{Drop: true}
			}
			return sim.Fate{}
		})
		f.Notify(mad.Notice{Generic: true, Trap: mad.TrapPortChanged})
		c.expectTraps()
		time.Sleep(10 * time.Millisecond)
		c.expectTraps(mad.TrapPortChanged, mad.TrapPortChanged)
		time.Sleep(time.Minute)
		c.expectTraps()

		c.send(getPath(f, 0, 1))
		reply := <-held
		if synctest.Wait(); len(c.replies) != 0 {
			t.Fatal("a dropped reply arrived")
		}
		f.Inject(reply)
		<-c.replies
	})
}

func TestLoopbackAndHandles(t *testing.T) {
	onFabric(t, sim.Config{LMC: 1}, func(t *testing.T, f *sim.Fabric) {
		f.SetPKeys(0, mad.DefaultPKey, 0x8001)
		got := make(chan port.Addr, 1)
		listen := func(p port.Packet) { got <- p.From }
		server := f.Port(0)
		if _, err := server.Register(listen, mad.Get); err != nil {
			t.Fatal(err)
		}
		to := port.Addr{LID: f.LID(0) + 1, QP: port.GSIQP, SL: 4, PKeyIndex: 1}
		if err := newClient(t, f.QP(0, 9)).agent.Send(getPath(f, 0, 1), to, time.Second); err != nil {
			t.Fatal(err)
		}
		if from, want := <-got, (port.Addr{LID: f.LID(0), QP: 9, SL: 4, PKeyIndex: 1, PathBits: 1}); from != want || f.Stats().Packets != 0 {
			t.Errorf("came from %+v in %d packets on the wire, want %+v in none", from, f.Stats().Packets, want)
		}
		for _, node := range []int{0, f.SM()} {
			if _, err := f.Port(node).Register(listen, mad.Get); !errors.Is(err, port.ErrMethodInUse) {
				t.Errorf("taking Get twice on node %d: %v", node, err)
			}
		}
		server.Close()
		if _, err := f.Port(0).Register(listen, mad.Get); err != nil {
			t.Errorf("taking Get after its owner closed: %v", err)
		}
		f.Close()
		if _, err := f.Port(1).Info(); !errors.Is(err, port.ErrClosed) {
			t.Errorf("Info on a closed fabric: %v", err)
		}
	})
}

func TestConfigCheck(t *testing.T) {
	for _, cfg := range []sim.Config{{Nodes: -1}, {Nodes: 50_000}, {Nodes: 400, LMC: 7}, {LMC: 8}, {Queue: -1}} {
		if cfg.Check() == nil {
			t.Errorf("%+v passed", cfg)
		}
	}
}
