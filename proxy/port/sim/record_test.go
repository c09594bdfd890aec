package sim_test

import (
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestNodeRecords(t *testing.T) {
	onFabric(t, sim.Config{Nodes: 4, LMC: 2}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(0))
		q := mad.NodeRecord{LID: f.LID(2) + 3, PortGUID: f.GID(2).GUID(), Description: "node2 HCA-1"}.Append(nil)
		for _, mask := range []mad.Mask{mad.NodeLID, mad.NodePortGUID, mad.NodeDescription} {
			got, _ := mad.ParseNodeRecord(c.expect(mad.NewRequest(mad.Get, mad.AttrNodeRecord, mask, q), mad.StatusOK).Data())
			if got.LID != f.LID(2) || got.PortGUID != f.GID(2).GUID() {
				t.Errorf("mask %v found %+v", mask, got)
			}
		}
		c.expect(mad.NewRequest(mad.Get, mad.AttrNodeRecord, 0, nil), mad.StatusTooManyRecords)
		f.SetPKeys(3, 0x8001)
		table := c.expect(mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil), mad.StatusOK)
		if n := len(slices.Collect(table.Records())); n != 5 || table.Stride() != 112 {
			t.Errorf("%d records of %d bytes, want the 5 in this partition, of 112", n, table.Stride())
		}
	})
}

func TestServices(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(0))
		r := mad.ServiceRecord{ID: 7, GID: f.GID(0), PKey: mad.DefaultPKey, Lease: 10, Name: "store", Key: [16]byte{1}}
		const id = mad.ServiceServiceID | mad.ServiceGID | mad.ServicePKey
		request := func(method mad.Method, mask mad.Mask) mad.Message {
			return mad.NewRequest(method, mad.AttrServiceRecord, mask, r.Append(nil))
		}
		byName := request(mad.Get, mad.ServiceName)

		f.Answer(0, request(mad.Set, id))
		c.expect(byName, mad.StatusNoRecords)
		c.expect(request(mad.Set, mad.ServiceName), mad.StatusInvalidRequest)

		c.expect(request(mad.Set, id|mad.ServiceLease), mad.StatusOK)
		time.Sleep(9 * time.Second)
		if got, _ := mad.ParseServiceRecord(c.expect(byName, mad.StatusOK).Data()); got.ID != 7 || got.Key != [16]byte{} {
			t.Errorf("found %+v, want service 7 without its key", got)
		}
		time.Sleep(time.Second)
		c.expect(byName, mad.StatusNoRecords)

		c.expect(request(mad.Set, id), mad.StatusOK)
		time.Sleep(time.Hour)
		c.expect(request(mad.Delete, id), mad.StatusOK)
		c.expect(request(mad.Delete, id), mad.StatusNoRecords)
	})
}

func TestRequestsThatAreDropped(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(0))
		wrongKey := getPath(f, 0, 1)
		wrongKey.SetSMKey(99)
		for _, req := range []mad.Message{wrongKey, mad.NewRequest(mad.Get, 0x77, 0, nil)} {
			if c.ask(req).Message != nil || f.Answer(0, req) != nil {
				t.Errorf("%v with key %d was answered", req.Attr(), req.SMKey())
			}
		}
		c.expect(mad.NewRequest(mad.Set, mad.AttrPathRecord, 0, nil), mad.StatusUnsupportedAttr)
		if got := f.Stats().Dropped; got != 2 {
			t.Errorf("%d dropped, want 2", got)
		}
	})
}
