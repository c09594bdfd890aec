package sim_test

import (
	"slices"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestPathQueries(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		f.SetLink(sim.Link{MTU: 4, Rate: 7}, 1)
		f.SetPKeys(0, 0x7fff, 0x8010, 0x0020)
		f.SetPKeys(1, 0xffff, 0x0010, 0x0020)
		f.SetPKeys(2, 0x7fff)
		f.SetQoS(true, sim.QoSRule{FirstID: 100, LastID: 199, SL: 3, Limit: sim.Link{MTU: 3}}, sim.QoSRule{Class: 7, SL: 5})
		const mtu, rate = mad.PathMTUSelector | mad.PathMTU, mad.PathRateSelector | mad.PathRate
		type record = mad.PathRecord
		c := newClient(t, f.Port(0))
		for _, tc := range []struct {
			name   string
			mask   mad.Mask
			query  record
			status mad.Status
			change func(*record)
		}{
			{name: "plain"},
			{name: "matching LID", mask: mad.PathDLID, query: record{DLID: f.LID(1)}},
			{name: "other port's LID", mask: mad.PathDLID, query: record{DLID: f.LID(3)}, status: mad.StatusInvalidRequest},
			{name: "unknown LID", mask: mad.PathDLID, query: record{DLID: 999}, status: mad.StatusNoRecords},
			{name: "unknown GID", query: record{DGID: mad.NewGID(mad.DefaultPrefix, 5)}, status: mad.StatusNoRecords},
			{name: "two limited members", query: record{DGID: f.GID(2)}, status: mad.StatusNoRecords},
			{name: "half a ServiceID", mask: 1, status: mad.StatusInsufficientComponent},
			{name: "shared partition", mask: mad.PathPKey, query: record{PKey: 0xffff}, change: func(p *record) { p.PKey = 0xffff }},
			{name: "limited partition", mask: mad.PathPKey, query: record{PKey: 0x8020}, status: mad.StatusNoRecords},
			{name: "lower MTU", mask: mtu, query: record{MTUSelector: mad.LessThan, MTU: 3}, change: func(p *record) { p.MTU = 2 }},
			{name: "exact MTU", mask: mtu, query: record{MTUSelector: mad.Exactly, MTU: 3}, change: func(p *record) { p.MTU = 3 }},
			{name: "higher MTU", mask: mtu, query: record{MTU: 4}, status: mad.StatusNoRecords},
			{name: "no such MTU", mask: mtu, query: record{MTU: 9}, status: mad.StatusInvalidRequest},
			{name: "lower rate", mask: rate, query: record{RateSelector: mad.LessThan, Rate: 7}, change: func(p *record) { p.Rate = 4 }},
			{name: "exact lower rate", mask: rate, query: record{RateSelector: mad.Exactly, Rate: 3}, status: mad.StatusNoRecords},
			{name: "ruled ServiceID", mask: mad.PathServiceID, query: record{ServiceID: 150}, change: func(p *record) { p.SL, p.MTU = 3, 3 }},
			{name: "other ServiceID", mask: mad.PathServiceID, query: record{ServiceID: 200}},
			{name: "unmasked ServiceID", query: record{ServiceID: 150}},
			{name: "ruled class", mask: mad.PathQoSClass, query: record{QoSClass: 7}, change: func(p *record) { p.SL = 5 }},
			{name: "SL against the rule", mask: mad.PathQoSClass | mad.PathSL, query: record{QoSClass: 7, SL: 1}, status: mad.StatusNoRecords},
		} {
			if tc.query.SGID = f.GID(0); tc.query.DGID == (mad.GID{}) {
				tc.query.DGID = f.GID(1)
			}
			req := mad.NewRequest(mad.Get, mad.AttrPathRecord, tc.mask|mad.PathSGID|mad.PathDGID, tc.query.Append(nil))
			got := c.ask(req).Message
			want := record{
				SGID: f.GID(0), DGID: f.GID(1), SLID: f.LID(0), DLID: f.LID(1), Reversible: true, PKey: 0x8010,
				MTUSelector: mad.Exactly, MTU: 4, RateSelector: mad.Exactly, Rate: 7, LifeSelector: mad.Exactly, Life: 18,
			}
			if tc.change != nil {
				tc.change(&want)
			}
			if got.Status() != tc.status || tc.status == mad.StatusOK && paths(got)[0] != want {
				t.Errorf("%s: got %v %+v, want %v %+v", tc.name, got.Status(), paths(got), tc.status, want)
			}
			oracle := f.Answer(0, req)
			if oracle.SetTID(got.TID()); !slices.Equal(oracle, got) {
				t.Errorf("%s: Answer differs from what came over the wire", tc.name)
			}
		}
	})
}

func TestTableHoldsWhatGetsGive(t *testing.T) {
	onFabric(t, sim.Config{Nodes: 48_000}, func(t *testing.T, f *sim.Fabric) {
		f.SetLink(sim.Link{Rate: 3}, 47_000)
		table := paths(newClient(t, f.Port(5)).expect(pathTable(f, 5), mad.StatusOK))
		if len(table) != 48_002 {
			t.Fatalf("%d paths, want one for each node and SM", len(table))
		}
		for i := 0; i < len(table); i += 50 {
			if want := paths(f.Answer(5, getPath(f, 5, i)))[0]; table[i] != want {
				t.Fatalf("path %d is %+v, want %+v", i, table[i], want)
			}
		}
	})
}

func TestLMCPathsComeInOrderOfPreference(t *testing.T) {
	onFabric(t, sim.Config{LMC: 1}, func(t *testing.T, f *sim.Fabric) {
		req := getPath(f, 0, 1)
		req.SetMethod(mad.GetTable)
		var got [][3]int
		for _, p := range paths(f.Answer(0, req)) {
			got = append(got, [3]int{int(p.SLID - f.LID(0)), int(p.DLID - f.LID(1)), int(p.Preference)})
		}
		if want := [][3]int{{0, 0, 0}, {1, 1, 0}, {0, 1, 2}, {1, 0, 2}}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestEchoAndQoSCapability(t *testing.T) {
	onFabric(t, sim.Config{Echo: true}, func(t *testing.T, f *sim.Fabric) {
		q := mad.PathRecord{SGID: f.GID(0), DGID: f.GID(1), ServiceID: 9, QoSClass: 4}
		mask := mad.PathSGID | mad.PathDGID | mad.PathServiceID | mad.PathQoSClass
		for _, on := range []bool{false, true} {
			f.SetQoS(on, sim.QoSRule{FirstID: 9, SL: 2})
			p := paths(f.Answer(0, mad.NewRequest(mad.Get, mad.AttrPathRecord, mask, q.Append(nil))))[0]
			info, _ := mad.ParseClassPortInfo(f.Answer(0, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)).Data())
			if p.ServiceID != 9 || p.QoSClass != 4 || (p.SL == 2) != on || info.QoS() != on {
				t.Errorf("QoS %v: path %+v, capability %v", on, p, info.QoS())
			}
		}
	})
}
