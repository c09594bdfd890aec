package pcap

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

var epoch = time.Unix(1_700_000_000, 123_456_789)

func gidOf(n int) mad.GID { return mad.NewGID(mad.DefaultPrefix, mad.GUID(0x100000+n)) }

func pathTo(n int) []byte {
	return mad.PathRecord{
		DGID: gidOf(n), SGID: gidOf(5), DLID: mad.LID(n), SLID: 5, Reversible: true, PKey: mad.DefaultPKey,
		MTUSelector: mad.Exactly, MTU: 4, RateSelector: mad.Exactly, Rate: 16,
	}.Append(nil)
}

// exchange returns a request from LID 5 to LID to, and its answer of so many paths.
func exchange(tid mad.TID, to mad.LID, method mad.Method, paths int) []Record {
	req := mad.NewRequest(method, mad.AttrPathRecord, mad.PathDGID|mad.PathSGID, mad.PathRecord{DGID: gidOf(9), SGID: gidOf(5)}.Append(nil))
	req.SetTID(tid)
	var data []byte
	for i := range paths {
		data = append(data, pathTo(9+i)...)
	}
	at := epoch.Add(time.Duration(tid) * time.Millisecond)
	ask := Record{Time: at, Src: Endpoint{LID: 5, QP: 1}, Dst: Endpoint{LID: to, QP: 1}, PKey: mad.DefaultPKey, Message: req, Port: "mlx5_0:1", Direction: Inbound}
	answer := ask
	answer.Time, answer.Src, answer.Dst, answer.Direction = at.Add(40*time.Microsecond), ask.Dst, ask.Src, Outbound
	answer.Message = req.AppendReply(nil, mad.PathRecordSize, data)
	return []Record{ask, answer}
}

// session is a miss with its upstream query, a table of 7 paths with a GRH on a second
// port, an empty table, and a query without an answer. It takes 11 packets.
func session() []Record {
	miss, upstream, table := exchange(1, 5, mad.Get, 1), exchange(1, 1, mad.Get, 1), exchange(2, 5, mad.GetTable, 7)
	miss[0].Note, miss[1].Note = Note{Client: "ipoib"}, Note{Client: "ipoib", Outcome: "miss", Rule: "my rule=1"}
	upstream[0].Direction, upstream[1].Direction = Outbound, Inbound
	for i := range 2 {
		upstream[i].Upstream = true
		table[i].Port, table[i].SL = "mlx5_1:1", 3
		table[i].Route = Route{Global: true, TClass: 7, HopLimit: 2, FlowLabel: 0x12345}
		table[i].Src.GID, table[i].Dst.GID = gidOf(5+i), gidOf(6-i)
	}
	table[0].Lost = 3
	records := append([]Record{miss[0], upstream[0], upstream[1], miss[1]}, table...)
	return append(append(records, exchange(3, 5, mad.GetTable, 0)...), exchange(4, 5, mad.Get, 1)[0])
}

func encode(t testing.TB, format Format, records []Record) []byte {
	t.Helper()
	var file bytes.Buffer
	w := NewWriter(&file, format)
	for i := range records {
		w.Add(&records[i])
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// readAll returns a nil error at a clean end.
func readAll(file []byte) (records []Record, stats Stats, err error) {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, Stats{}, err
	}
	for {
		rec, err := r.Next()
		if errors.Is(err, io.EOF) {
			return records, r.Stats(), nil
		} else if err != nil {
			return records, r.Stats(), err
		}
		kept := *rec
		kept.Message, kept.Request = bytes.Clone(rec.Message), nil
		records = append(records, kept)
	}
}

func mustRead(t testing.TB, file []byte) ([]Record, Stats) {
	t.Helper()
	records, stats, err := readAll(file)
	if err != nil {
		t.Fatal(err)
	}
	return records, stats
}
