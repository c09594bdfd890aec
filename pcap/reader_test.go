package pcap

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

const classicPacket = classicRecordSize + 306

// packetsOf returns the ERF records that carry the messages.
func packetsOf(t testing.TB, records []Record) (packets [][]byte) {
	r, err := NewPacketReader(bytes.NewReader(encode(t, Pcap, records)))
	for err == nil {
		var p []byte
		if p, _, err = r.ReadPacketData(); err == nil {
			packets = append(packets, p)
		}
	}
	return packets
}

// bigEndian writes a classic file as another kind of machine and tool would.
func bigEndian(link uint32, packets ...[]byte) []byte {
	b := be.AppendUint32(be.AppendUint32(nil, magicNano), 2<<16|4)
	b = be.AppendUint32(append(b, make([]byte, 12)...), link) // with a snapshot length of 0
	for _, p := range packets {
		b = be.AppendUint32(be.AppendUint32(b, 1000), 7)
		b = append(be.AppendUint32(be.AppendUint32(b, uint32(len(p))), uint32(len(p))), p...)
	}
	return b
}

func bigEndianBlock(kind uint32, body ...byte) []byte {
	body = pad(body, len(body))
	size := uint32(len(body) + 12)
	return be.AppendUint32(append(be.AppendUint32(be.AppendUint32(nil, kind), size), body...), size)
}

func bigEndianNG(resolution byte, packet []byte) []byte {
	size := be.AppendUint32(nil, uint32(len(packet)))
	return slices.Concat(
		bigEndianBlock(blockSection, 0x1a, 0x2b, 0x3c, 0x4d, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
		bigEndianBlock(blockInterface, 0, linkERF, 0, 0, 0, 0, 0, 0, 0, optionResolution, 0, 1, resolution, 0, 0, 0, 0, optionName, 0, 3, 'a', 0x1b, 'b'),
		bigEndianBlock(0xbad, 1, 2, 3),
		bigEndianBlock(blockEnhanced, slices.Concat([]byte{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 6, 0}, size, size, packet)...),
		bigEndianBlock(blockSimple, slices.Concat(size, packet)...),
	)
}

func gzipped(file []byte) []byte {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	z.Write(file)
	z.Close()
	return b.Bytes()
}

func TestForeignFiles(t *testing.T) {
	rec := exchange(1, 1, mad.Get, 1)[:1]
	p := packetsOf(t, rec)[0]
	extended := slices.Concat(p[:erfSize], []byte{erfMore, 0, 0, 0, 0, 0, 0, 0}, make([]byte, 8), p[erfSize:])
	extended[8] |= erfMore
	for name, c := range map[string]struct {
		file []byte
		time time.Time
		port string
		n    int
	}{
		"big-endian nanoseconds": {bigEndian(linkERF, p), time.Unix(1000, 7), "", 1},
		"padded record":          {bigEndian(linkERF, append(p, 0, 0, 0, 0, 0, 0)), time.Unix(1000, 7), "", 1},
		"ERF extension headers":  {bigEndian(linkERF, extended), time.Unix(1000, 7), "", 1},
		"link type 247":          {bigEndian(linkInfiniBand, p[erfSize:]), time.Unix(1000, 7), "", 1},
		"big-endian pcapng":      {bigEndianNG(0x80|10, p), time.Unix(1, 5e8), "a\ufffdb", 2},
		"two sections":           {append(bigEndianNG(3, p), encode(t, PcapNG, rec)...), time.Unix(1, 536e6), "a\ufffdb", 3},
		"gzip":                   {gzipped(encode(t, PcapNG, rec)), rec[0].Time, "mlx5_0:1", 1},
	} {
		got, _ := mustRead(t, c.file)
		if len(got) != c.n || !bytes.Equal(got[c.n-1].Message, rec[0].Message) || !got[0].Time.Equal(c.time) || got[0].Port != c.port {
			t.Errorf("%s: read %+v", name, got)
		}
	}
}

func TestHexFile(t *testing.T) {
	pair := exchange(1, 1, mad.GetTable, 7)
	pair[1].Message.SetTID(0xabcd<<32 | 1)
	table := hex.EncodeToString(pair[1].Message)
	got, _ := mustRead(t, fmt.Appendf(nil, "# a request\n% x\r\n\n\n# its answer\n%s\n# more\n%s", []byte(pair[0].Message), table[:64], table[64:]))
	if len(got) != 2 || !bytes.Equal(got[1].Message, pair[1].Message) || got[1].Query != 1 {
		t.Errorf("read %+v", got)
	}
}

func TestOtherTrafficIsCounted(t *testing.T) {
	p := packetsOf(t, exchange(1, 1, mad.Get, 1))
	changed := func(at int, v byte) []byte {
		b := bytes.Clone(p[0])
		b[at] = v
		return b
	}
	const bth, header = erfSize + lrhSize, erfSize + lrhSize + bthSize + dethSize
	_, stats := mustRead(t, bigEndian(linkERF, p[0], changed(8, 2), changed(bth, 0x04), changed(header+1, 0x01), p[0][:100], nil, p[1]))
	if want := (Stats{Packets: 7, Messages: 2, Other: 3, Damaged: 2}); stats != want {
		t.Errorf("%+v, want %+v", stats, want)
	}
}

func TestCutFile(t *testing.T) {
	var records []Record
	for tid := range mad.TID(2) {
		records = append(records, exchange(tid, 1, mad.Get, 1)...)
	}
	for _, format := range []Format{Pcap, PcapNG} {
		file := encode(t, format, records)
		for whole := 1; whole < len(records); whole++ {
			from, to := len(encode(t, format, records[:whole])), len(encode(t, format, records[:whole+1]))
			for size := from; size < to; size += 29 {
				got, _, err := readAll(file[:size])
				if len(got) != whole || errors.Is(err, ErrCut) != (size > from) {
					t.Fatalf("format %d cut at %d: %d messages and %v, want %d", format, size, len(got), err, whole)
				}
			}
		}
		zipped := gzipped(file)
		if got, _, err := readAll(zipped[:len(zipped)-4]); len(got) != len(records) || !errors.Is(err, ErrCut) {
			t.Errorf("cut gzip: %d messages and %v", len(got), err)
		}
	}
}

func TestCutTableKeepsItsWholeRecords(t *testing.T) {
	file := encode(t, Pcap, exchange(1, 1, mad.GetTable, 10))
	got, stats, err := readAll(file[:classicHeaderSize+3*classicPacket+10])
	if !errors.Is(err, ErrCut) || len(got) != 2 || !got[1].Incomplete || stats.Incomplete != 1 {
		t.Fatalf("read %+v, %v", got, err)
	}
	if n := len(slices.Collect(got[1].Message.Records())); n != 6 {
		t.Errorf("two segments gave %d paths, want 6", n)
	}
}

func TestTransfersOnALossyWire(t *testing.T) {
	a, b := exchange(1, 1, mad.GetTable, 10), exchange(2, 1, mad.GetTable, 7)
	pa, pb := packetsOf(t, a), packetsOf(t, b)
	control := func(request, m []byte) []byte {
		p := bytes.Clone(request)
		copy(p[erfSize+lrhSize+bthSize+dethSize:], m)
		return p
	}
	ack, stop := control(pa[0], rmpp.AppendAck(nil, a[1].Message, 1, 64)), control(pb[0], rmpp.AppendStop(nil, b[1].Message))
	got, stats := mustRead(t, bigEndian(linkERF, pa[0], pb[0], pa[1], ack, pb[1], pa[3], pa[1], stop, pa[2], pa[3], pa[4], pa[4], pb[2]))
	if want := (Stats{Packets: 13, Messages: 4, Control: 2, Incomplete: 1}); stats != want {
		t.Fatalf("%+v, want %+v", stats, want)
	}
	if !got[2].Incomplete || got[2].Query != 2 || got[3].Segments != 4 || !bytes.Equal(got[3].Message.Data(), a[1].Message.Data()) {
		t.Errorf("read %+v", got[2:])
	}
}

func TestPairing(t *testing.T) {
	retried, reused, late := exchange(1, 1, mad.Get, 1), exchange(2, 1, mad.Get, 1), exchange(3, 1, mad.Get, 1)
	other := exchange(2, 1, mad.GetTable, 1)
	late[1].Time = late[1].Time.Add(2 * answerLimit)
	r, err := NewReader(bytes.NewReader(encode(t, Pcap, []Record{
		retried[0], retried[0], retried[1], retried[1], reused[0], other[0], other[1], late[0], late[1], retried[0],
	})))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	r.Unanswered = func(rec *Record) { got = append(got, fmt.Sprint("unanswered ", rec.Query)) }
	for rec, err := r.Next(); err != io.EOF; rec, err = r.Next() {
		switch {
		case rec.Request != nil:
			got = append(got, fmt.Sprint("answer ", rec.Query, " in ", rec.Time.Sub(rec.Request.Time)))
		case rec.Repeat:
			got = append(got, fmt.Sprint("repeat ", rec.Query))
		default:
			got = append(got, fmt.Sprint(rec.Message.Method(), " ", rec.Query))
		}
	}
	want := []string{
		"Get 1", "repeat 1", "answer 1 in 40µs", "GetResp 0", "Get 2", "unanswered 2", "GetTable 3", "answer 3 in 40µs",
		"Get 4", "unanswered 4", "GetResp 0", "Get 5", "unanswered 5",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTablesAreBounded(t *testing.T) {
	var q queries
	var ts transfers
	gaveUp, broken := 0, 0
	q.init(func(*Record) { gaveUp++ })
	pair := exchange(1, 1, mad.GetTable, 10)
	for tid := range mad.TID(maxWaiting + 5) {
		pair[0].Message.SetTID(tid)
		q.track(&pair[0])
	}
	pair[1].Message = rmpp.AppendSegment(nil, pair[1].Message, 1)
	for tid := range mad.TID(maxTransfers + 5) {
		pair[1].Message.SetTID(tid)
		if ts.add(&pair[1]); ts.nextBroken(false) != nil {
			broken++
		}
	}
	if gaveUp != 5 || broken != 5 {
		t.Errorf("gave up on %d requests and %d transfers, want 5 of each", gaveUp, broken)
	}
}

func badFiles(t testing.TB) map[string][]byte {
	p := packetsOf(t, exchange(1, 1, mad.Get, 1))[0]
	patched := func(file []byte, at int, with ...byte) []byte {
		copy(file[at:], with)
		return file
	}
	const interfaceBlock, packetBlock = 28, 80 // in bigEndianNG
	return map[string][]byte{
		"the file is empty":                 nil,
		"not a capture":                     []byte("\x7fELF and so on"),
		"cut short":                         bigEndian(linkERF)[:10],
		"link type 1 (Ethernet)":            bigEndian(1, p),
		"link type 453":                     bigEndian(256+linkERF, p),
		"link type 113":                     patched(bigEndianNG(9, p), interfaceBlock+9, 113),
		"length of 4294967280 bytes":        patched(bigEndian(linkERF, p), 32, 0xff, 0xff, 0xff, 0xf0),
		"block claims a length of 21474836": patched(bigEndianNG(9, p), packetBlock+4, 0x80, 0, 0, 0),
		"and the most is":                   patched(bigEndianNG(9, p), packetBlock+4, 0, 0x80, 0, 0),
		"and ends with":                     patched(bigEndianNG(9, p), packetBlock+7, 0),
		"has room for":                      patched(bigEndianNG(9, p), packetBlock+20, 0x7f),
		"interface 9":                       patched(bigEndianNG(9, p), packetBlock+11, 9),
		"resolution 0x40":                   bigEndianNG(64, p),
		"resolution 0xc0":                   bigEndianNG(0x80|64, p),
		"byte-order mark":                   patched(bigEndianNG(9, p), 8, 0),
		"line 2 is neither":                 []byte("# text\nhello\n"),
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	for want, file := range badFiles(t) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := readAll(file)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 2*readBuffer {
			t.Errorf("%s: allocated %d bytes", want, used)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, file := range badFiles(f) {
		f.Add(file)
	}
	f.Add(encode(f, Pcap, session()))
	f.Add(encode(f, PcapNG, session()))
	f.Add(gzipped(encode(f, Pcap, session())))
	f.Add([]byte(hex.EncodeToString(session()[5].Message)))
	f.Add([]byte("send buf\n0000: 0103 0201 0000 0000  ..\n*\n0040: 0103\n"))
	f.Fuzz(func(t *testing.T, file []byte) {
		records, stats, _ := readAll(file)
		if uint64(len(records)) != stats.Messages {
			t.Fatalf("%d messages, and %+v", len(records), stats)
		}
		for _, rec := range records {
			if err := rec.Message.Check(); err != nil {
				t.Fatal(err)
			}
			Blank(rec.Message)
		}
		if len(records) > 0 {
			mustRead(t, encode(t, PcapNG, records))
		}
	})
}
