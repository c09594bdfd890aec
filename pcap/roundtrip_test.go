package pcap

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/saproxy/saproxy/mad"
)

// asWritten compares what a file must keep: not the RMPP header, nor a MAD's padding.
var asWritten = cmp.Options{
	cmpopts.IgnoreFields(Record{}, "Packet", "Segments", "Query"),
	cmp.Transformer("wire", func(m mad.Message) []byte {
		m = bytes.Clone(m)
		if m.IsRMPP() {
			m.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
			return m
		}
		return append(m, padding[len(m):]...)
	}),
}

func inFormat(format Format, records []Record) []Record {
	records = slices.Clone(records)
	for i := range records {
		if format == Pcap {
			records[i].Port, records[i].Direction, records[i].Note = "", 0, Note{}
		}
	}
	return records
}

// The fixtures were written by the first release. They must stay readable.
func TestFixtures(t *testing.T) {
	for format, name := range map[Format]string{Pcap: "testdata/session.pcap", PcapNG: "testdata/session.pcapng"} {
		file, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		got, stats := mustRead(t, file)
		if diff := cmp.Diff(inFormat(format, session()), got, asWritten); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		if want := (Stats{Packets: 11, Messages: 9, Lost: 3}); stats != want {
			t.Errorf("%s: %+v, want %+v", name, stats, want)
		}
		var queries []uint64
		for _, r := range got {
			queries = append(queries, r.Query)
		}
		if want := []uint64{1, 2, 2, 1, 3, 3, 4, 4, 5}; !slices.Equal(queries, want) {
			t.Errorf("%s pairs the messages as %v, want %v", name, queries, want)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		format := rapid.SampledFrom([]Format{Pcap, PcapNG}).Draw(rt, "format")
		want := session()
		for tid := range mad.TID(rapid.IntRange(0, 4).Draw(rt, "tables")) {
			pair := exchange(10+tid, 1, mad.GetTable, rapid.IntRange(0, 30).Draw(rt, "paths"))
			pair[1].Time = pair[1].Time.Add(1 << rapid.IntRange(0, 33).Draw(rt, "delay"))
			pair[1].Note.Rule = rapid.StringMatching(`[a-z =]{0,9}`).Draw(rt, "rule")
			want = append(want, pair...)
		}
		got, _ := mustRead(t, encode(t, format, want))
		if diff := cmp.Diff(inFormat(format, want), got, asWritten); diff != "" {
			rt.Fatal(diff)
		}
	})
}

func TestPcapIsLaidOutAsByIbdump(t *testing.T) {
	file := encode(t, Pcap, exchange(1, 1, mad.Get, 1)[:1])
	if len(file) != 24+16+306 {
		t.Fatalf("a file of one packet has %d bytes", len(file))
	}
	if got, want := file[48:64], []byte{0x15, 0x04, 1, 50, 0, 0, 1, 34, 0, 2, 0, 1, 0, 72, 0, 5}; !bytes.Equal(got, want) {
		t.Errorf("ERF and LRH are % x, want % x", got, want)
	}
}

func TestLargeLossIsSpreadOverPackets(t *testing.T) {
	records := exchange(1, 1, mad.Get, 1)
	records[0].Lost = 100_000
	if _, stats := mustRead(t, encode(t, Pcap, records)); stats.Lost != 100_000 {
		t.Errorf("lost %d", stats.Lost)
	}
}

type flakyFile struct {
	bytes.Buffer
	full bool
}

func (f *flakyFile) Write(p []byte) (int, error) {
	if f.full {
		return 0, errors.New("disk full")
	}
	return f.Buffer.Write(p)
}

func TestFailedFlushLeavesAValidFile(t *testing.T) {
	var file flakyFile
	w := NewWriter(&file, PcapNG)
	for i, port := range []string{"a", "a", "b", "b"} {
		rec := exchange(mad.TID(i), 1, mad.Get, 1)[0]
		rec.Port, file.full = port, i%2 == 0
		w.Add(&rec)
		if err := w.Flush(); (err != nil) != file.full {
			t.Fatalf("flush %d: %v", i, err)
		}
	}
	if got, _ := mustRead(t, file.Bytes()); len(got) != 2 || got[0].Port != "a" || got[1].Port != "b" {
		t.Errorf("read %+v", got)
	}
}

// slowCRC is a reflected CRC, a bit at a time.
func slowCRC(polynomial, ones uint32, p []byte) uint32 {
	crc := ones
	for _, b := range p {
		crc ^= uint32(b)
		for range 8 {
			crc = crc>>1 ^ polynomial*(crc&1)
		}
	}
	return crc ^ ones
}

func TestCRCs(t *testing.T) {
	for _, rec := range session() {
		rec.Message = rec.Message[:min(len(rec.Message), mad.Size)]
		packet := encode(t, Pcap, []Record{rec})[24+16+erfSize:]
		end := len(packet) - icrcSize - vcrcSize
		invariant := bytes.Clone(packet[:end])
		if invariant[0] |= 0xf0; rec.Route.Global {
			copy(invariant, bytes.Repeat([]byte{0xff}, 12))
			invariant[8], invariant[15], invariant[52] = 0x6f, 0xff, 0xff
		} else {
			invariant[12] = 0xff
		}
		if got, want := le.Uint32(packet[end:]), slowCRC(0xedb88320, 0xffffffff, invariant); got != want {
			t.Errorf("ICRC %#x, want %#x", got, want)
		}
		if got, want := le.Uint16(packet[end+4:]), slowCRC(0xd008, 0xffff, packet[:end+4]); uint32(got) != want {
			t.Errorf("VCRC %#x, want %#x", got, want)
		}
	}
}

func TestWriterDoesNotAllocate(t *testing.T) {
	var file flakyFile
	w, records := NewWriter(&file, PcapNG), session()
	allocs := testing.AllocsPerRun(10, func() {
		file.Reset()
		for i := range records {
			w.Add(&records[i])
		}
		w.Flush()
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
