package sim_test

import (
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

const sweep = 50 * time.Millisecond

func (c *client) expectTraps(want ...mad.Trap) []mad.Notice {
	c.t.Helper()
	notices := c.notices()
	if !slices.EqualFunc(notices, want, func(n mad.Notice, trap mad.Trap) bool { return n.Trap == trap }) {
		c.t.Fatalf("got notices %+v, want traps %v", notices, want)
	}
	return notices
}

func TestNodeLeavesAndReturns(t *testing.T) {
	onFabric(t, sim.Config{Sweep: sweep}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.QP(0, 77))
		c.expect(inform(interest(mad.TrapAny)), mad.StatusOK)
		old := f.LID(1)

		f.Down(1)
		c.expectTraps(mad.TrapLinkChanged)
		c.expect(getPath(f, 0, 1), mad.StatusOK)
		time.Sleep(sweep)
		if gid, _ := c.expectTraps(mad.TrapPortDown)[0].Subject(); gid != f.GID(1) {
			t.Errorf("trap 65 is about %v, want %v", gid, f.GID(1))
		}
		c.expect(getPath(f, 0, 1), mad.StatusNoRecords)

		f.UpWithNewLID(1)
		c.expectTraps(mad.TrapLinkChanged)
		c.expect(getPath(f, 0, 1), mad.StatusNoRecords)
		time.Sleep(sweep)
		c.expectTraps(mad.TrapPortUp)
		if lid := paths(c.expect(getPath(f, 0, 1), mad.StatusOK))[0].DLID; lid == old || lid != f.LID(1) {
			t.Errorf("DLID %d; the port had %d and has %d", lid, old, f.LID(1))
		}
		newClient(t, f.Port(1)).expect(getPath(f, 1, 0), mad.StatusOK)
	})
}

func TestFlapIsReportedBeforeRerouting(t *testing.T) {
	onFabric(t, sim.Config{Sweep: sweep}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(0))
		c.expect(inform(interest(mad.TrapLinkChanged)), mad.StatusOK)
		f.FlapLink(sim.Link{MTU: 3}, 1)
		c.expectTraps(mad.TrapLinkChanged)
		mtu := func(to int) mad.MTU { return paths(c.expect(getPath(f, 0, to), mad.StatusOK))[0].MTU }
		before := mtu(1)
		time.Sleep(2 * sweep)
		if before != 5 || mtu(1) != 3 || mtu(2) != 5 {
			t.Errorf("MTU codes %d, then %d, and %d elsewhere; want 5, 3, 5", before, mtu(1), mtu(2))
		}
	})
}

func TestSubscriptions(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		c, info := newClient(t, f.QP(0, 77)), interest(mad.TrapPortDown)
		c.expect(inform(info), mad.StatusOK)
		c.expect(inform(info), mad.StatusOK)
		c.expect(inform(interest(256)), mad.StatusInvalidRequest)

		own := mad.InformInfoRecord{Subscriber: f.GID(0)}
		held := c.expect(mad.NewRequest(mad.Get, mad.AttrInformInfoRecord, mad.InformSubscriberGID, own.Append(nil)), mad.StatusOK)
		if got, _ := mad.ParseInformInfoRecord(held.Data()); got.Info != info {
			t.Errorf("the SA holds %+v, want %+v", got.Info, info)
		}

		f.SetPKeys(2, 0x8001)
		f.Down(2)
		c.expectTraps()
		f.Down(1)
		time.Sleep(time.Minute)
		if s := f.Stats(); len(c.reports) != 4 || s.Reports != 1 || s.ReportRetries != 3 {
			t.Errorf("%d copies of a Report that nobody acknowledged, want 4: %+v", len(c.reports), s)
		}

		info.Subscribe = false
		c.expect(inform(info), mad.StatusInvalidRequest)
		info.QPN = 77
		c.expect(inform(info), mad.StatusOK)
		if n := f.Stats().Subscriptions; n != 0 {
			t.Errorf("%d subscriptions are left", n)
		}
	})
}

func TestNewSM(t *testing.T) {
	for name, tc := range map[string]struct {
		start         func(*sim.Fabric)
		subscriptions int
		sameLID       bool
	}{
		"restart":  {func(f *sim.Fabric) { f.RestartSM(false) }, 0, true},
		"restore":  {func(f *sim.Fabric) { f.RestartSM(true) }, 1, true},
		"failover": {(*sim.Fabric).Failover, 0, false},
	} {
		onFabric(t, sim.Config{Sweep: sweep}, func(t *testing.T, f *sim.Fabric) {
			c := newClient(t, f.Port(0))
			c.expect(inform(interest(mad.TrapAny)), mad.StatusOK)
			before, _ := c.port.Info()
			tc.start(f)
			if c.ask(getPath(f, 0, 1)).Message != nil {
				t.Errorf("%s: answered during the first sweep", name)
			}
			c.expect(getPath(f, 0, 1), mad.StatusOK)
			after, _ := c.port.Info()
			if n := f.Stats().Subscriptions; n != tc.subscriptions || (after.SMLID == before.SMLID) != tc.sameLID || after.SMLID != f.LID(f.SM()) {
				t.Errorf("%s: %d subscriptions, SM LID %d then %d", name, n, before.SMLID, after.SMLID)
			}
		})
	}
}

func TestReassignLIDs(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(3))
		before := paths(c.expect(pathTable(f, 3), mad.StatusOK))
		f.ReassignLIDs(0)
		for i, p := range paths(c.expect(pathTable(f, 3), mad.StatusOK)) {
			if kept := i == 0 || i >= f.Nodes(); (p.DLID == before[i].DLID) != kept || p.DLID != f.LID(i) {
				t.Errorf("node %d went from LID %d to %d", i, before[i].DLID, p.DLID)
			}
		}
	})
}
