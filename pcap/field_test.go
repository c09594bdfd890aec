package pcap

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/saproxy/saproxy/mad"
)

func fieldsJSON(t interface{ Fatal(...any) }, attr mad.Attr, record []byte) map[string]any {
	values := map[string]any{}
	for _, f := range Fields(attr) {
		var v any
		if err := json.Unmarshal(f.AppendJSON(nil, record), &v); err != nil {
			t.Fatal(f.Name, err)
		}
		values[f.Name] = v
	}
	return values
}

func agreesWithMAD[T any](t *testing.T, attr mad.Attr, parse func([]byte) (T, error)) {
	size := max(attr.Size(), mad.GUIDInfoRecordSize)
	rapid.Check(t, func(t *rapid.T) {
		record := rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "record")
		parsed, _ := parse(record)
		text, _ := json.Marshal(parsed)
		var want map[string]any
		json.Unmarshal(text, &want)
		got := fieldsJSON(t, attr, record)
		for name, v := range want {
			if _, isBytes := v.([]any); !isBytes && !cmp.Equal(v, got[name]) {
				t.Fatalf("%v %s is %v, want %v", attr, name, got[name], v)
			}
		}
	})
}

func TestFieldsAgreeWithPackageMAD(t *testing.T) {
	agreesWithMAD(t, mad.AttrPathRecord, mad.ParsePathRecord)
	agreesWithMAD(t, mad.AttrNodeRecord, mad.ParseNodeRecord)
	agreesWithMAD(t, mad.AttrServiceRecord, mad.ParseServiceRecord)
	agreesWithMAD(t, mad.AttrNotice, mad.ParseNotice)
	agreesWithMAD(t, mad.AttrInformInfo, mad.ParseInformInfo)
	agreesWithMAD(t, mad.AttrClassPortInfo, mad.ParseClassPortInfo)
	agreesWithMAD(t, mad.AttrLinkRecord, mad.ParseLinkRecord)
	agreesWithMAD(t, mad.AttrSMInfoRecord, mad.ParseSMInfoRecord)
	agreesWithMAD(t, mad.AttrGUIDInfoRecord, mad.ParseGUIDInfoRecord)
}

func TestFormattingIsTheStandardLibrarys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var g mad.GID
		for i := range 8 {
			be.PutUint16(g[2*i:], rapid.OneOf(rapid.Just[uint16](0), rapid.Uint16()).Draw(t, "group"))
		}
		if rapid.Bool().Draw(t, "usual") {
			clear(g[2:8])
		}
		n := rapid.Uint64Range(0, 20_000).Draw(t, "n")
		if got, want := string(appendGID(appendDecimal(nil, n), &g)), fmt.Sprint(n)+g.String(); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestBlankLeavesOnlyKeysOut(t *testing.T) {
	for attr, secret := range map[mad.Attr]int{
		mad.AttrServiceRecord: 16, mad.AttrServiceAssociationRecord: 16, mad.AttrPortInfoRecord: 8, mad.AttrSMInfoRecord: 8, mad.AttrPathRecord: 0,
	} {
		// Two records, and a third that is cut after its key.
		m := mad.NewRequest(mad.GetTable, attr, 0, nil).AppendReply(nil, 176, bytes.Repeat([]byte{0xee}, 2*176+50))
		m.SetSMKey(1)
		before := fieldsJSON(t, attr, m.Data())
		Blank(m)
		if zeros := bytes.Count(m.Data(), []byte{0}); zeros != 3*secret || m.SMKey() != 0 {
			t.Errorf("%v: %d bytes blanked, want %d; SM_Key %d", attr, zeros, 3*secret, m.SMKey())
		}
		if diff := cmp.Diff(before, fieldsJSON(t, attr, m.Data())); diff != "" {
			t.Errorf("%v: a field overlaps a key:\n%s", attr, diff)
		}
	}
}

func FuzzFields(f *testing.F) {
	f.Add(uint16(mad.AttrNodeRecord), mad.NodeRecord{Description: "\x1b[2J\u009b\xff\"𝔸"}.Append(nil))
	f.Add(uint16(mad.AttrPathRecord), pathTo(9)[:20])
	f.Add(uint16(0x77), []byte{1, 2, 0})
	f.Fuzz(func(t *testing.T, attr uint16, record []byte) {
		for _, field := range Fields(mad.Attr(attr)) {
			text, value := field.AppendText(nil, record), field.AppendJSON(nil, record)
			if !json.Valid(value) || strings.ContainsAny(string(text)+string(value), "\x1b\n\u009b") {
				t.Errorf("%s is %q and %q", field.Name, text, value)
			}
		}
	})
}
