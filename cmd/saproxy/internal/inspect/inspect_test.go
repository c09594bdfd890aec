package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy"
)

const root = "../../../../"

func readFile(t testing.TB, path string) []byte {
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// inspect returns a file as lines, as JSON and summarized.
func inspect(file []byte, cfg proxy.Config) (lines, objects []string, summary *Summary) {
	r, err := pcap.NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, nil, nil
	}
	var p Printer
	s := NewSummarizer(cfg, 3, Names{})
	r.Unanswered, r.AllClasses = s.Unanswered, true
	for rec, err := r.Next(); err == nil; rec, err = r.Next() {
		lines, objects = append(lines, string(p.AppendLine(nil, rec))), append(objects, string(p.AppendJSON(nil, rec)))
		if rec.Message.Class() == mad.ClassSA {
			s.Add(rec)
		}
	}
	return lines, objects, s.Summary(r.Stats())
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestLines(t *testing.T) {
	lines, objects, _ := inspect(readFile(t, root+"pcap/testdata/session.pcapng"), proxy.DefaultConfig())
	const path = " dgid=fe80::10:9 dlid=9 slid=5 pkey=0xffff sl=0 mtu=2048 rate=100Gb/s\n"
	expect(t, []string{lines[1], lines[3], lines[5]}, []string{
		"2 2023-11-14T22:13:20.124456Z mlx5_0:1 proxy 5 > 1 Get PathRecord tid=0x1 mask=0xc dgid=fe80::10:9 sgid=fe80::10:5\n",
		`4 2023-11-14T22:13:20.124496Z mlx5_0:1 client 5 > 5 GetResp PathRecord tid=0x1 ok miss rule="my rule=1" 40us` + path,
		"8 2023-11-14T22:13:20.125496Z mlx5_1:1 client 5 > 5 GetTableResp PathRecord tid=0x2 ok 40us records=7\n",
	})
	var table struct {
		Time     time.Time
		Method   mad.Method
		Latency  time.Duration `json:"latency_ns"`
		Segments int
		Src      struct{ GID mad.GID }
		Records  []mad.PathRecord
	}
	if err := json.Unmarshal([]byte(objects[5]), &table); err != nil || len(table.Records) != 7 {
		t.Fatalf("%v in %s", err, objects[5])
	}
	expect(t, fmt.Sprint(table.Time.Nanosecond(), table.Method, table.Latency, table.Segments, table.Src.GID, table.Records[6].DGID, table.Records[6].Rate),
		"125496789 GetTableResp 40µs 3 fe80::10:6 fe80::10:f 100 Gb/s")
}

func TestEachQueryCountsOnceInBothFormats(t *testing.T) {
	for _, name := range []string{"session.pcap", "session.pcapng"} {
		_, _, s := inspect(readFile(t, root+"pcap/testdata/"+name), proxy.DefaultConfig())
		c, u := s.Clients, s.Upstream
		expect(t, []uint64{c.Queries, c.Answered, c.Unanswered, u.Queries, u.Answered, s.Predicted.Queries}, []uint64{4, 3, 1, 1, 1, 4})
		expect(t, c.Destinations.Top, []Rank{{"fe80::10:9", 4}})
		expect(t, c.Latency.P50, 40*time.Microsecond)
		if len(c.FirstUnanswered) != 1 || !strings.Contains(c.FirstUnanswered[0], "tid=0x4") {
			t.Errorf("unanswered: %q", c.FirstUnanswered)
		}
	}
}

// These files were written by the first release's daemon. The marks in them must keep their meaning.
func TestDaemonFixtures(t *testing.T) {
	_, _, s := inspect(readFile(t, "testdata/daemon.pcap"), proxy.DefaultConfig())
	expect(t, s.Clients.Requesters.Top, []Rank{{"LID 2 api", 8}})
	expect(t, []uint64{s.Clients.Answered, s.Upstream.Answered, s.Predicted.Hits}, []uint64{8, 10, 2})
	lines, _, _ := inspect(readFile(t, "testdata/daemon.pcapng"), proxy.DefaultConfig())
	if last := lines[len(lines)-1]; !strings.Contains(last, " sim api 2 > 2 ") || !strings.Contains(last, " ok forwarded ") {
		t.Error(last)
	}
}

// The comments of a hex file hold what saquery printed for it.
func TestRecordedMADs(t *testing.T) {
	paths, _ := filepath.Glob(root + "testdata/mads/*.hex")
	compared := 0
	for _, path := range paths {
		file := readFile(t, path)
		_, objects, s := inspect(file, proxy.DefaultConfig())
		if len(objects) == 0 || s.File.Messages != s.File.Packets || s.Clients.Stray > 0 {
			t.Errorf("%s: %+v, %d stray", path, s.File, s.Clients.Stray)
		}
		all := strings.Join(objects, "")
		if filepath.Base(path) == "path-cut.hex" && !strings.Contains(all, `"incomplete":true`) {
			t.Errorf("%s passes for a whole table", path)
		}
		for line := range strings.Lines(string(file)) {
			name, value, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, "# >")), "..")
			want, ok := map[string]string{"dlid": `"dlid":%s,`, "port_guid": `"port_guid":"%s"`, "NodeDescription": `"description":"%s"`}[name]
			if !ok {
				continue
			}
			if compared++; !strings.Contains(all, fmt.Sprintf(want, strings.TrimLeft(value, "."))) {
				t.Errorf("%s lacks %s", path, line)
			}
		}
	}
	if compared < 5 {
		t.Errorf("compared only %d fields", compared)
	}
}

// storm is a client on each of ports that asks for the same path once a second.
func storm(seconds int, ports ...string) []byte {
	var file bytes.Buffer
	w := pcap.NewWriter(&file, pcap.PcapNG)
	path := mad.PathRecord{DGID: mad.NewGID(mad.DefaultPrefix, 2), SGID: mad.NewGID(mad.DefaultPrefix, 1), DLID: 2, SLID: 1}.Append(nil)
	req := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathDGID|mad.PathSGID, path)
	for i := range seconds {
		for _, port := range ports {
			at := time.Unix(int64(1000+i), 0)
			w.Add(&pcap.Record{Time: at, Port: port, Message: req})
			w.Add(&pcap.Record{Time: at.Add(time.Millisecond), Port: port, Message: req.AppendReply(nil, len(path), path)})
		}
	}
	w.Flush()
	return file.Bytes()
}

func TestPredictionFollowsTheConfiguration(t *testing.T) {
	cfg := proxy.DefaultConfig()
	_, _, s := inspect(storm(20, "a", "b"), cfg)
	expect(t, s.Predicted, Prediction{40, 38, .95, false})
	cfg.Cache.TTL, cfg.Cache.UnsubscribedTTL = time.Second/2, time.Second/2
	_, _, s = inspect(storm(20, "a", "b"), cfg)
	expect(t, s.Predicted, Prediction{40, 0, 0, false})

	var many []string
	for i := range 2 * maxPredicted {
		many = append(many, fmt.Sprint(i))
	}
	_, _, s = inspect(storm(4, many...), proxy.DefaultConfig())
	expect(t, s.Predicted, Prediction{4 * maxPredicted, 3 * maxPredicted, .75, true})
}

// rdmaCM returns a capture of 16 connections to one peer's ephemeral ports, after the given packets.
func rdmaCM(first ...mad.Message) []byte {
	var file bytes.Buffer
	w := pcap.NewWriter(&file, pcap.PcapNG)
	write := func(m mad.Message) { w.Add(&pcap.Record{Time: time.Unix(1000, 0), Port: "a", Message: m}) }
	for _, m := range first {
		write(m)
	}
	for i := range uint16(16) {
		path := mad.PathRecord{SGID: mad.NewGID(mad.DefaultPrefix, 1), DGID: mad.NewGID(mad.DefaultPrefix, 2), DLID: 2, PKey: mad.DefaultPKey}
		answer := path.Append(nil)
		path.ServiceID = mad.TCPService(40000 + i)
		req := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.MaskRDMACM, path.Append(nil))
		req.SetTID(mad.TID(i + 1))
		write(req)
		write(req.AppendReply(nil, len(answer), answer))
	}
	w.Flush()
	return file.Bytes()
}

func TestTheForecastSaysWhatDependsOnQoS(t *testing.T) {
	ask := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	info := mad.ClassPortInfo{CapabilityMask2: mad.Capability2QoS}.Append(nil)
	for capture, wants := range map[string][]string{
		string(rdmaCM()): {
			"hits of rdma_cm 16 93.8% 0.0% 93.8%", "SA time without saproxy 330µs 366µs 366µs", "does not show whether the SA has QoS on",
			"Verdict: Every query was answered in time", "93% with QoS off, none with QoS on, and 93% under a master", "with a master.",
		},
		string(rdmaCM(ask, ask.AppendReply(nil, len(info), info))): {"hits of mad 1 0.0% 0.0% 0.0%", "The SA has QoS on.", "saved none alone, and 88% under a master"},
		string(rdmaCM(ask)): {"1 went unanswered"},
		string(bytes.ReplaceAll(rdmaCM(), []byte{0x78, 0x0f}, []byte{0x34, 0x0c})): {"hits of ipoib 16 0.0% 0.0% 0.0%", "It would hardly help"},
	} {
		_, _, s := inspect([]byte(capture), proxy.DefaultConfig())
		text := strings.Join(strings.Fields(string(s.Text("x"))), " ")
		for _, want := range wants {
			if !strings.Contains(text, want) {
				t.Errorf("no %q in\n%s", want, s.Text("x"))
			}
		}
		if page, _ := s.Report("", "", nil); !bytes.Contains(page, []byte(template.HTMLEscapeString(s.Verdict))) {
			t.Errorf("the report lacks the verdict %q", s.Verdict)
		}
	}
}

func TestIPoIBIsKnownByItsMaskOnTheWire(t *testing.T) {
	// In the packets, the mask 0xc is followed by the record's zero ServiceID and its DGID.
	mask := func(m uint16) []byte {
		return append([]byte{byte(m >> 8), byte(m)}, "\x00\x00\x00\x00\x00\x00\x00\x00\xfe\x80"...)
	}
	_, _, s := inspect(bytes.ReplaceAll(storm(20, "a"), mask(0xc), mask(0x340c)), proxy.DefaultConfig())
	expect(t, s.Predicted, Prediction{Queries: 20})
}

func TestReportIsSelfContainedAndEscapes(t *testing.T) {
	_, _, s := inspect(storm(20, "<script>alert(1)</script>"), proxy.DefaultConfig())
	page, err := s.Report("<b>.pcap", "<i>", []string{"<u>"})
	if err != nil {
		t.Fatal(err)
	}
	for _, bad := range []string{"<script", "<b>.", "<i>", "<u>", "src=", "href=", "url(", "NaN", "Inf", "ZgotmplZ"} {
		if bytes.Contains(page, []byte(bad)) {
			t.Errorf("the page holds %q", bad)
		}
	}
	expect(t, bytes.Count(page, []byte(`class="plot"`)), 2)
}

func TestPercentilesAgainstSorting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Int64Range(0, maxLatency), 1, 200).Draw(t, "latencies")
		var halves [2]Histogram
		for i, v := range values {
			halves[i%2].Add(time.Duration(v))
		}
		halves[1].merge(&halves[0])
		slices.Sort(values)
		for _, q := range []float64{.5, .99} {
			got, want := float64(halves[1].quantile(q)), float64(values[int(math.Ceil(q*float64(len(values))))-1])
			if math.Abs(got-want) > want/64 {
				t.Fatalf("quantile %v is %v, want %v", q, got, want)
			}
		}
	})
}

func TestSeriesKeepsItsCountsAndBound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s series
		times := rapid.SliceOfN(rapid.Int64(), 1, 20).Draw(t, "times")
		for _, ns := range times {
			s.at(time.Unix(0, ns)).queries[0]++
		}
		var sum uint64
		for _, in := range s.intervals {
			sum += in.queries[0]
		}
		if sum != uint64(len(times)) || s.last-s.first >= maxIntervals || s.at(time.Unix(0, times[0])).queries[0] == 0 || len(s.charts()) != 1 {
			t.Fatalf("%d queries in intervals %d to %d", sum, s.first, s.last)
		}
	})
}

func TestTallyKeepsTheFrequent(t *testing.T) {
	var tally tally[int]
	for i := range 3 * maxKeys {
		if tally.add(i + 1); i%100 == 0 {
			tally.add(0)
		}
	}
	r := tally.top(1, func(i int) string { return fmt.Sprint(i) })
	if !r.Approximate || r.Distinct > maxKeys || r.Top[0] != (Rank{"0", 3*maxKeys/100 + 1}) {
		t.Errorf("%+v", r)
	}
}

func TestNumbersAreStrconvs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.OneOf(rapid.Uint64(), rapid.Uint64Range(0, 1e8), rapid.SampledFrom([]uint64{9999, 1e4, 1e8 - 1})).Draw(t, "v")
		got := appendDigits(append(appendHex(append(appendUint(nil, v), ' '), v), ' '), uint32(v%1e6), 6)
		if want := fmt.Sprintf("%d %x %06d", v, v, v%1e6); string(got) != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestPrintingDoesNotAllocate(t *testing.T) {
	r, _ := pcap.NewReader(bytes.NewReader(storm(300, "a")))
	var p Printer
	b := make([]byte, 0, 4096)
	expect(t, testing.AllocsPerRun(500, func() {
		rec, _ := r.Next()
		b = p.AppendJSON(p.AppendLine(b[:0], rec), rec)
	}), 0)
}

func FuzzInspect(f *testing.F) {
	paths, _ := filepath.Glob(root + "testdata/mads/*.hex")
	for _, path := range append(paths, root+"pcap/testdata/session.pcapng", "testdata/scan.pcap") {
		f.Add(readFile(f, path))
	}
	f.Add(fmt.Appendf(nil, "%x\n\n%x", []byte(mad.VoucherRequest{Name: "a"}.Message()), []byte(mad.Document{Body: []byte("b")}.Message(mad.GetResp))))
	f.Add(storm(2, "\x1b[2J\"\\"))
	f.Fuzz(func(t *testing.T, file []byte) {
		lines, objects, s := inspect(file, proxy.DefaultConfig())
		for i, line := range lines {
			if strings.IndexAny(line, "\n\r\x1b") != len(line)-1 || !json.Valid([]byte(objects[i])) {
				t.Fatalf("%q\n%q", line, objects[i])
			}
		}
		if s == nil {
			return
		}
		if _, err := s.Report("", "", nil); err != nil || bytes.Contains(s.Text(""), []byte{0x1b}) || json.NewEncoder(io.Discard).Encode(s) != nil {
			t.Fatalf("%v in %+v", err, s)
		}
	})
}

func BenchmarkPrint(b *testing.B) {
	const messages = 20_000
	file := storm(messages/2, "mlx5_0:1")
	var p Printer
	for name, format := range map[string]func([]byte, *pcap.Record) []byte{"lines": p.AppendLine, "json": p.AppendJSON} {
		b.Run(name, func(b *testing.B) {
			var line []byte
			for b.Loop() {
				r, _ := pcap.NewReader(bytes.NewReader(file))
				for rec, err := r.Next(); err == nil; rec, err = r.Next() {
					line = format(line[:0], rec)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*messages), "ns/message")
		})
	}
}
