package pcap

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

func readText(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func messagesIn(t *testing.T, text string) (messages []mad.Message) {
	t.Helper()
	records, _ := mustRead(t, []byte(text))
	for _, r := range records {
		messages = append(messages, r.Message)
	}
	return messages
}

// The files hold what the programs printed on a subnet with OpenSM, standard error included.
func TestOutputOfTheDiagnosticTools(t *testing.T) {
	for name, dlid := range map[string]mad.LID{"saquery.txt": 3, "ibaddr.txt": 4} {
		got, stats := mustRead(t, []byte(readText(t, "testdata/text/"+name)))
		if len(got) != 2 || len(got[0].Message) != mad.Size || got[1].Query != 1 || got[1].Cut() || stats.Damaged != 0 {
			t.Fatalf("%s: %+v in %+v", name, stats, got)
		}
		if path, _ := mad.ParsePathRecord(got[1].Message.Data()); path.DLID != dlid {
			t.Errorf("%s: the path is %+v", name, path)
		}
	}
}

func TestTextFormsReadAlike(t *testing.T) {
	plain := readText(t, "../testdata/mads/path-get.hex")
	want := messagesIn(t, plain)
	forms := map[string]string{"plain": plain, "no blank line": strings.ReplaceAll(plain, "\n\n", "\n")}
	for _, tool := range []string{"xxd", "hexdump", "od"} { // of the two messages, end to end
		forms[tool] = readText(t, "testdata/text/"+tool+".txt")
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	forms["UTF-16"] = utf16
	for name, text := range forms {
		saved := map[string]string{"as it is": text}
		if name != "UTF-16" {
			saved["BOM"], saved["Ctrl-Z"], saved["among prose"] = "\ufeff"+text, text+"\x1a", "Here it is:\n"+text+"Regards\n"
			for _, end := range []string{"\r\n", "\r", " \t\n  "} {
				saved[fmt.Sprintf("%q", end)] = strings.ReplaceAll(text, "\n", end)
			}
			saved["no-break spaces"] = strings.ReplaceAll(text, " ", "\u00a0")
		}
		for how, text := range saved {
			if diff := cmp.Diff(want, messagesIn(t, text)); diff != "" {
				t.Errorf("%s, %s:\n%s", name, how, diff)
			}
		}
	}
}

func TestTextThatCannotBeReadIsRefused(t *testing.T) {
	rows := strings.SplitAfter(readText(t, "testdata/text/xxd.txt"), "\n")
	for want, text := range map[string]string{
		"no line starts a MAD":     "# only a comment\n\n",
		"with -d -d -d":            "PathRecord dump:\n\tdlid....3\n",
		"line 2 has the offset":    rows[0] + rows[2],
		"line 2 is neither":        "0103 0201 0000 0000\n0035 0000 00O0 0000\n",
		"host's byte order":        "0000000 0301 0102 0000 0000\n",
		"longer than a MAD":        "01030201" + strings.Repeat("00", 300),
		"compressed with zstd":     "\x28\xb5\x2f\xfd....",
		"compressed with bzip2":    "BZh91AY&SY",
		"a tar archive":            string(gzipped([]byte("sa.pcap" + strings.Repeat("\x00", 250) + "ustar"))),
		"compressed with gzip twi": string(gzipped(gzipped([]byte("0103")))),
	} {
		if _, _, err := readAll([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATableThatLacksRowsOfTextIsIncomplete(t *testing.T) {
	table := exchange(1, 1, mad.GetTable, 7)[1].Message
	table.SetRMPP(rmpp.AppendSegment(nil, table, 1).RMPP())
	for missing, want := range map[int]bool{0: false, mad.PathRecordSize: true} {
		if got, _ := mustRead(t, fmt.Appendf(nil, "%x", []byte(table[:len(table)-missing]))); got[0].Cut() != want {
			t.Errorf("%d bytes are missing, and Cut is %v", missing, got[0].Cut())
		}
	}
}

func TestShortSnapshotLength(t *testing.T) {
	packets := packetsOf(t, append(exchange(1, 1, mad.Get, 1), exchange(2, 1, mad.GetTable, 7)...))
	const madAt = erfSize + lrhSize + bthSize + dethSize
	for kept, want := range map[int]string{
		120: "Get 0xc 1 false, GetResp 0xc 1 false, GetTable 0xc 2 false, GetTableResp 0xc 2 true, 3 snapped",
		56:  "Get 0xc 1 true, GetResp 0xc 1 true, GetTable 0xc 2 true, GetTableResp 0xc 2 true, 6 snapped",
		36:  "Get 0x0 1 true, GetResp 0x0 1 true, GetTable 0x0 2 true, GetTableResp 0x0 2 true, 6 snapped",
		17:  "0 snapped",
	} {
		file := appendClassicHeader(nil)
		for _, p := range packets {
			file = append(appendClassicRecord(file, epoch, madAt+kept), p[:madAt+kept]...)
			le.PutUint32(file[len(file)-madAt-kept-4:], uint32(len(p)))
		}
		records, stats := mustRead(t, file)
		var got string
		for _, r := range records {
			got += fmt.Sprint(r.Message.Method(), " ", r.Message.Mask(), " ", r.Query, " ", r.Incomplete, ", ")
		}
		if got += fmt.Sprint(stats.Snapped, " snapped"); got != want {
			t.Errorf("with %d bytes of each MAD:\n got %s\nwant %s", kept, got, want)
		}
	}
}

func TestAnInterfaceForEachDirection(t *testing.T) {
	tapped, other := exchange(1, 1, mad.GetTable, 7), exchange(1, 1, mad.GetTable, 1)
	tapped[0].Port, tapped[1].Port = "tx", "rx"
	// Another subnet has the same LID and TID, and keeps its own answer.
	got, _ := mustRead(t, encode(t, PcapNG, []Record{other[0], tapped[0], other[1], tapped[1]}))
	if len(got) != 4 || got[2].Query != 1 || got[3].Query != 2 {
		t.Errorf("read %+v", got)
	}
}

func TestBlankingSegmentsIsBlankingTheirMessage(t *testing.T) {
	for attr, stride := range map[mad.Attr]int{mad.AttrServiceRecord: 176, mad.AttrPortInfoRecord: 72, mad.AttrSMInfoRecord: 32, mad.AttrServiceAssociationRecord: 80} {
		table := mad.NewRequest(mad.GetTable, attr, 0, nil).AppendReply(nil, stride, bytes.Repeat([]byte{0xff}, 40*stride))
		var got []mad.Message
		for segment := range rmpp.Segments(table) {
			got = append(got, bytes.Clone(segment))
			Blank(got[len(got)-1])
		}
		Blank(table)
		for n, segment := range got {
			if want := rmpp.AppendSegment(nil, table, uint32(n+1)); !bytes.Equal(segment, want) {
				t.Errorf("%v, segment %d:\n got %x\nwant %x", attr, n+1, segment, want)
			}
		}
	}
}

func TestOtherClassesComeOnlyWhenAskedFor(t *testing.T) {
	document := mad.Document{Body: bytes.Repeat([]byte("rule"), 200)}.Message(mad.GetResp)
	foreign := mad.Document{}.Message(mad.Get)
	foreign[39]++ // the OUI
	var records []Record
	for _, m := range []mad.Message{mad.NewDeviceRequest(mad.DeviceIOUnitInfo, 0), document, foreign} {
		records = append(records, Record{Time: epoch, Message: m})
	}
	for all, want := range map[bool][]int{false: nil, true: {mad.Size, len(document)}} {
		r, _ := NewReader(bytes.NewReader(encode(t, Pcap, records)))
		r.AllClasses = all
		var got []int
		for rec, err := r.Next(); err != io.EOF; rec, err = r.Next() {
			got = append(got, len(rec.Message))
		}
		if !slices.Equal(got, want) {
			t.Errorf("AllClasses %v: messages of %v bytes, want %v", all, got, want)
		}
	}
}
