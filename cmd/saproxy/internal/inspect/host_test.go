package inspect

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy"
)

// hostFile is a capture of OpenSM's port, in which LID 4 asks most often, and LID 5 for all 289 paths.
const hostFile = root + "pcap/testdata/host.pcapng.gz"

func eachRecord(t *testing.T, file []byte, f func(*pcap.Record)) {
	r, err := pcap.NewReader(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	r.AllClasses = true
	for rec, err := r.Next(); err == nil; rec, err = r.Next() {
		f(rec)
	}
}

func TestRankingByRecords(t *testing.T) {
	_, _, s := inspect(readFile(t, hostFile), proxy.DefaultConfig())
	expect(t, s.Clients.Requesters.Top[0], Rank{"LID 4 sib0:1", 5})
	expect(t, s.Clients.Records.Top, []Rank{{"LID 5 sib0:1", 290}, {"LID 3 sib0:1", 18}, {"LID 4 sib0:1", 4}})
	page, _ := s.Report("", "", nil)
	if !bytes.Contains(page, []byte("<td>LID 5 sib0:1</td><td>290</td><td>89.0%</td>")) {
		t.Error("the report lacks the ranking by records")
	}
}

func TestATableThatLacksSegmentsCountsItsAnnouncedRecords(t *testing.T) {
	eachRecord(t, readFile(t, hostFile), func(r *pcap.Record) {
		if whole := recordsIn(r); r.Segments > 1 {
			r.Message, r.Incomplete = r.Message[:mad.HeaderSize], true
			expect(t, recordsIn(r), whole)
		}
	})
}

func TestNamesComeFromTheCaptureAndTheMapAndStayText(t *testing.T) {
	const node3 = 0x0002c90300100030
	n := Names{names.NewDirectory(names.Map{node3: "io\x1b[2J\"1"})}
	eachRecord(t, readFile(t, hostFile), n.Learn)
	p, s := Printer{Names: n}, NewSummarizer(proxy.DefaultConfig(), 1, n)
	var lines, objects []byte
	eachRecord(t, readFile(t, hostFile), func(r *pcap.Record) {
		if s.Add(r); r.Packet == 49 {
			lines, objects = p.AppendLine(nil, r), p.AppendJSON(nil, r)
		}
	})
	const shown = `io\x1b[2J"1`
	for _, want := range []string{" 1(node0) > 4(node2) GetResp ", " about=(" + shown + ") program=opensm[160]\n"} {
		if !bytes.Contains(lines, []byte(want)) {
			t.Errorf("%q lacks %q", lines, want)
		}
	}
	var object struct {
		Dst            struct{ Name string }
		About, Program string
	}
	json.Unmarshal(objects, &object)
	expect(t, []string{object.Dst.Name, object.About, object.Program}, []string{"node2", shown, "opensm[160]"})
	expect(t, s.Summary(pcap.Stats{}).Clients.Records.Top[0].Name, "LID 5 sib0:1 ("+shown+")")
}

func TestTopGoesByTheLastInterval(t *testing.T) {
	start := time.Unix(1000, 0)
	live := NewLive(start, Names{}, false)
	eachRecord(t, readFile(t, hostFile), live.Add)
	f := live.Frame(start.Add(2*time.Second), 1)
	expect(t, []Figure{f.Queries, f.ByQueries[0], f.ByRecords[0], f.Statuses[0]},
		[]Figure{{"", 11.5, 23}, {"LID 4 sib0:1", 2.5, 5}, {"LID 5 sib0:1", 145, 290}, {"ok", 11, 22}})

	live.Add(&pcap.Record{Src: pcap.Endpoint{LID: 77}, Message: mad.NewRequest(mad.Get, mad.AttrPathRecord, 0, nil), Lost: 3})
	f = live.Frame(start.Add(3*time.Second), 100)
	expect(t, f.ByQueries[:2], []Figure{{"LID 77", 1, 1}, {"LID 4 sib0:1", 0, 5}})
	expect(t, []uint64{f.Unanswered, f.Dropped, f.Latency.Count, f.TotalLatency.Count}, []uint64{1, 3, 0, 23})

	for _, size := range []view.Terminal{{Width: 80, Height: 24}, {Width: 120, Height: 24}, {Width: 300, Height: 40}, {Width: 20, Height: 9}} {
		text := f.Text("this host", size)
		if rows := strings.Count(text, "\n"); rows >= size.Height || size.Height == 24 && (rows < 23 || !strings.Contains(text, "STATUSES")) {
			t.Errorf("%d rows on %+v:\n%s", rows, size, text)
		}
		for line := range strings.Lines(text) {
			if utf8.RuneCountInString(line) > size.Width {
				t.Errorf("too long for %+v: %s", size, line)
			}
		}
	}
}

// printed returns each message from its method on, as a line, with -v, and as JSON.
func printed(t *testing.T, file []byte) (lines, verbose, objects []string) {
	eachRecord(t, file, func(r *pcap.Record) {
		r.Time = time.Time{}
		_, line, _ := strings.Cut(string(new(Printer).AppendLine(nil, r)), " ")
		lines, verbose = append(lines, line), append(verbose, string((&Printer{Verbose: true}).AppendLine(nil, r)))
		object := new(Printer).AppendJSON(nil, r)
		if !json.Valid(object) || bytes.ContainsFunc(bytes.TrimSpace(object), func(c rune) bool { return c < ' ' || c > '~' }) {
			t.Errorf("%q is not JSON in ASCII", object)
		}
		objects = append(objects, string(object))
	})
	return lines, verbose, objects
}

// The file is ibsrpdm's scan of Linux's ib_srpt.
func TestDeviceManagement(t *testing.T) {
	lines, verbose, objects := printed(t, readFile(t, "testdata/scan.pcap"))
	expect(t, lines, []string{
		"Get IOUnitInfo tid=0x6b00000005\n",
		"GetResp IOUnitInfo tid=0x6b00000005 ok change_id=1 slots=16 diag_device_id=false option_rom=false present=[1]\n",
		"Get IOControllerProfile tid=0x6b00000006 slot=1\n",
		"GetResp IOControllerProfile tid=0x6b00000006 ok guid=0x0002c90300100000 io_class=256 service_entries=1 id=\"Linux SRP target\"\n",
		"Get ServiceEntries tid=0x6b00000007 slot=1 first=0 last=0\n",
		"GetResp ServiceEntries tid=0x6b00000007 ok name=SRP.T10:0002c90300100000 service_id=0x0002c90300100000\n",
	})
	if !strings.Contains(verbose[3], " rdma_size=65536 ") || !strings.Contains(objects[3], `"class":"device"`) {
		t.Errorf("%s%s", verbose[3], objects[3])
	}
}

func TestTheMastersProtocol(t *testing.T) {
	voucher := mad.Voucher{Since: mad.Position{Number: 3}, Now: mad.Position{Number: 5}, FullCoverage: true, LIDs: []mad.LIDRange{{First: 4, Last: 7}, {First: 9, Last: 9}}}
	long := voucher
	long.GUIDs = make([]mad.GUID, 100)
	rules := []byte(strings.Repeat("# \u202e\n", 100))
	future := mad.VoucherRequest{}.Message()
	future[2], future[41] = 9, 0xab
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	var file bytes.Buffer
	w := pcap.NewWriter(&file, pcap.PcapNG)
	for _, m := range []mad.Message{
		mad.VoucherRequest{Since: voucher.Since, Name: "n1\x1b[2J\u009b"}.Message(), voucher.Message(key),
		mad.Document{Body: rules}.Message(mad.GetResp), future, long.Message(key),
	} {
		w.Add(&pcap.Record{Time: time.Unix(1000, 0), Message: m})
	}
	w.Flush()
	lines, verbose, objects := printed(t, file.Bytes())
	expect(t, lines[:4], []string{
		`Get Voucher tid=0x0 since.number=3 name="n1\x1b[2J\u009b" degraded=""` + "\n",
		"GetResp Voucher tid=0x0 ok since.number=3 now.number=5 full_coverage=true everything=false recheck=false lids=[4-7,9-9] guids=[]\n",
		"GetResp Document tid=0x0 ok digest=00000000000000000000000000000000 size=600\n",
		"Get Voucher tid=0x0 data=00ab\n",
	})
	var last struct {
		Segments int
		Records  []struct{ GUIDs []mad.GUID }
	}
	json.Unmarshal([]byte(objects[4]), &last)
	if last.Segments != 5 || len(last.Records[0].GUIDs) != 100 || !strings.Contains(verbose[2], ` text="# \u202e\n# `) {
		t.Errorf("%s%s", objects[4], verbose[2])
	}
}
