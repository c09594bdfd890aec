package shared

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
)

var local = port.Info{GID: mad.NewGID(mad.DefaultPrefix, 10), LID: 2, LMC: 1}

func orderFor(mask mad.Mask, q mad.PathRecord) order {
	var key cache.Key
	key.Set(mad.NewRequest(mad.Get, mad.AttrPathRecord, mask, q.Append(nil)))
	shape, _ := key.Shape()
	return order{store.TableID{Attr: mad.AttrPathRecord, Shape: shape}, cache.Class{ServiceID: 7}, local}
}

var srp = orderFor(mad.MaskSRP, mad.PathRecord{SGID: local.GID, PKey: mad.DefaultPKey, NumbPath: 1})

// answers returns a master's document with a path of each SL, and none for SL 0.
func answers(change func(*mad.PathRecord), sls ...mad.SL) []byte {
	var records []byte
	for _, sl := range sls {
		var p mad.PathRecord
		if prefix := mad.NewGID(mad.DefaultPrefix, 0); sl != 0 {
			p = mad.PathRecord{SGID: prefix, DGID: prefix, PKey: mad.DefaultPKey, SL: sl}
			change(&p)
		}
		records = p.Append(records)
	}
	return mad.PackRecords(records)
}

func unchanged(*mad.PathRecord) {}

var (
	// Port 10 is the local one, 12 has moved to LID 20, and 19 has taken the LID of 13.
	samplePorts  = mad.PortList{{GUID: 10, LID: 2}, {GUID: 11, LID: 4}, {GUID: 12, LID: 6}, {GUID: 13, LID: 8}, {GUID: 14, LID: 10}, {GUID: 15, LID: 12}, {GUID: 16, LID: 14}, {GUID: 17, LID: 16}, {GUID: 18, LID: 90}}.Pack()
	sampleLayout = mad.Layout{
		Added:   mad.PortList{{GUID: 12, LID: 20}, {GUID: 19, LID: 8}},
		Columns: []uint16{2: 1, 4: 1, 8: 3, 10: 2, 12: 9, 14: 1, 16: 3, 20: 1},
	}.Pack()
)

func TestATableHasOnlyTheRowsThatTheMasterVouchesFor(t *testing.T) {
	paths, err := srp.paths(samplePorts, sampleLayout, answers(unchanged, 4, 0, 5), []mad.LIDRange{{First: 15, Last: 15}, {First: 22, Last: 0xffff}})
	if err != nil {
		t.Fatal(err)
	}
	type row struct {
		lid mad.LID
		sl  mad.SL
	}
	got := map[mad.GUID]row{}
	for i := range paths.Len() {
		a := paths.Answer(i, new(replica.Record))
		p := a.Path(0)
		key := srp.id.Shape.To(p.DGID, 0)
		if at, ok := paths.Find(&key); !ok || at != i || p.SGID != local.GID || p.SLID != local.LID || p.DGID.Prefix() != mad.DefaultPrefix {
			t.Errorf("row %d is %+v, and is found as %d", i, p, at)
		}
		got[p.DGID.GUID()] = row{p.DLID, p.SL}
	}
	if want := (map[mad.GUID]row{11: {4, 4}, 12: {20, 4}, 17: {16, 5}, 19: {8, 5}}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnswersThatDoNotFitAreRefused(t *testing.T) {
	for want, document := range map[string][]byte{
		"cannot take 65 bytes": mad.PackRecords(make([]byte, 65)),
		"for the prefix 0x1":   answers(func(p *mad.PathRecord) { p.SGID = mad.NewGID(1, 0) }, 1),
		"not those asked for":  answers(func(p *mad.PathRecord) { p.PKey = 0x8010 }, 1),
		"unpack":               {0xff},
	} {
		if _, err := srp.paths(samplePorts, sampleLayout, document, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyPathsFromThePortsOwnGIDAreAskedFor(t *testing.T) {
	want := mad.TableShape{Attr: mad.AttrPathRecord, Mask: mad.MaskSRP, ServiceID: 7, PKey: mad.DefaultPKey, NumbPath: 1}
	if got, ok := srp.shape(); !ok || got != want {
		t.Errorf("got %+v, %v; want %+v", got, ok, want)
	}
	// OpenSM repeats the source's GID as it was asked for.
	other := orderFor(mad.MaskSRP, mad.PathRecord{SGID: mad.NewGID(1, local.GID.GUID())})
	if _, ok := other.shape(); ok {
		t.Error("a table from another prefix is asked for")
	}
}

func FuzzTable(f *testing.F) {
	unpacked := func(document []byte) []byte { b, _ := mad.UnpackRecords(document); return b }
	f.Add(unpacked(samplePorts), unpacked(sampleLayout), unpacked(answers(unchanged, 4, 0, 5)), uint16(4), uint16(9))
	f.Fuzz(func(t *testing.T, ports, layout, records []byte, first, last uint16) {
		nodes(mad.PackRecords(records))
		outdated := mad.LIDRange{First: mad.LID(first), Last: mad.LID(last)}
		paths, err := srp.paths(mad.PackRecords(ports), mad.PackRecords(layout), mad.PackRecords(records), []mad.LIDRange{outdated})
		var lids []mad.LID
		for i := 0; err == nil && i < paths.Len(); i++ {
			a := paths.Answer(i, new(replica.Record))
			p := a.Path(0)
			if outdated.Contains(p.DLID) || !p.DLID.IsUnicast() || slices.Contains(lids, p.DLID) || p.DGID.GUID() == local.GID.GUID() || p.SGID != local.GID {
				t.Fatalf("row %d is %+v", i, p)
			}
			lids = append(lids, p.DLID)
		}
	})
}
