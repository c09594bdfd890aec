package mad_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// codec parses a record and encodes it again.
func codec[R interface{ Append([]byte) []byte }](parse func([]byte) (R, error)) func([]byte) ([]byte, error) {
	return func(b []byte) ([]byte, error) {
		r, err := parse(b)
		return r.Append(nil), err
	}
}

var codecs = map[mad.Attr]func([]byte) ([]byte, error){
	mad.AttrClassPortInfo:    codec(mad.ParseClassPortInfo),
	mad.AttrNotice:           codec(mad.ParseNotice),
	mad.AttrInformInfo:       codec(mad.ParseInformInfo),
	mad.AttrInformInfoRecord: codec(mad.ParseInformInfoRecord),
	mad.AttrNodeRecord:       codec(mad.ParseNodeRecord),
	mad.AttrServiceRecord:    codec(mad.ParseServiceRecord),
	mad.AttrPathRecord:       codec(mad.ParsePathRecord),
}

func TestShortRecordsAreRefused(t *testing.T) {
	for attr, recode := range codecs {
		b := make([]byte, attr.Size())
		if got, err := recode(b); err != nil || !bytes.Equal(got, b) {
			t.Errorf("%v of %d zeros: %x, %v", attr, len(b), got, err)
		}
		if _, err := recode(b[1:]); !errors.Is(err, mad.ErrShort) {
			t.Errorf("%v a byte short: %v", attr, err)
		}
	}
}

// The recordings leave most of these fields zero.
func TestPathRecordBitFields(t *testing.T) {
	p := mad.PathRecord{
		RawTraffic: true, FlowLabel: 0xabcde, HopLimit: 0x12, TClass: 0x34, Reversible: true, NumbPath: 0x7f, PKey: 0x8001,
		QoSClass: 0x567, SL: 8, MTUSelector: mad.LessThan, MTU: 5, RateSelector: mad.Best, Rate: 16, Life: 0x3f, Preference: 9,
	}
	want := []byte{0x8a, 0xbc, 0xde, 0x12, 0x34, 0xff, 0x80, 0x01, 0x56, 0x78, 0x45, 0xd0, 0x3f, 9}
	if b := p.Append(nil); !bytes.Equal(b[44:58], want) || must(mad.ParsePathRecord(b)) != p {
		t.Errorf("encoded as %x, want %x", b[44:58], want)
	}
}

func TestPathRecordCostsNoAllocation(t *testing.T) {
	request, buf := load(t, "path-get").messages[0], make([]byte, 0, mad.Size)
	if n := testing.AllocsPerRun(100, func() {
		var record [mad.PathRecordSize]byte
		p, _ := mad.ParsePathRecord(request.Data())
		request.AppendReply(buf, mad.PathRecordSize, p.Append(record[:0]))
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestRecordsOfOddMessages(t *testing.T) {
	get := mad.NewRequest(mad.Get, mad.AttrPathRecord, 0, nil)
	table := mad.NewRequest(mad.GetTable, mad.AttrPathRecord, 0, nil)
	for name, c := range map[string]struct {
		m    mad.Message
		want []int // record sizes
	}{
		"a Get's response with a wrong offset": {get.AppendReply(nil, 8, make([]byte, 200)), []int{64}},
		"a Get's response that is short":       {get.AppendReply(nil, 64, make([]byte, 63)), nil},
		"a table without an offset":            {table.AppendReply(nil, 0, make([]byte, 128)), nil},
		"a table of padded records":            {table.AppendReply(nil, 65, make([]byte, 144)), []int{72, 72}},
		"an error":                             {get.AppendError(nil, mad.StatusNoRecords), nil},
	} {
		var got []int
		for b := range c.m.Records() {
			got = append(got, len(b))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: records of %v bytes, want %v", name, got, c.want)
		}
	}
}

func TestSecretsStayOut(t *testing.T) {
	m := mad.NewRequest(mad.Get, mad.AttrServiceRecord, 0, nil)
	m.SetSMKey(1)
	if m.AppendReply(nil, 0, nil).SMKey() != 0 || m.AppendError(nil, mad.StatusDenied).SMKey() != 0 || m.SMKey() != 1 {
		t.Error("a response carries the SM_Key, or the request lost it")
	}
	if text := must(json.Marshal(mad.ServiceRecord{Key: [16]byte{231}})); bytes.Contains(text, []byte("231")) {
		t.Errorf("the ServiceKey is in %s", text)
	}
}

func TestSubscriptionMatching(t *testing.T) {
	issuer := mad.NewGID(mad.DefaultPrefix, 7)
	notice := mad.Notice{Generic: true, Type: 3, Producer: 4, Trap: mad.TrapPortUp, IssuerLID: 5, IssuerGID: issuer}
	type inform = mad.InformInfo
	for name, c := range map[string]struct {
		change func(*inform)
		want   bool
	}{
		"everything":       {func(*inform) {}, true},
		"its trap":         {func(i *inform) { i.Trap, i.Type, i.Producer = 64, 3, 4 }, true},
		"another trap":     {func(i *inform) { i.Trap = 65 }, false},
		"another type":     {func(i *inform) { i.Type = 1 }, false},
		"another producer": {func(i *inform) { i.Producer = 2 }, false},
		"vendor traps":     {func(i *inform) { i.Generic = false }, false},
		"its LID":          {func(i *inform) { i.LIDBegin, i.LIDEnd = 5, 5 }, true},
		"other LIDs":       {func(i *inform) { i.LIDBegin, i.LIDEnd = 6, 9 }, false},
		"its GID":          {func(i *inform) { i.GID, i.LIDBegin, i.LIDEnd = issuer, 6, 9 }, true},
		"another GID":      {func(i *inform) { i.GID = mad.NewGID(mad.DefaultPrefix, 8) }, false},
	} {
		i := inform{LIDBegin: mad.AnyLID, Generic: true, Type: mad.AnyType, Trap: mad.TrapAny, Producer: mad.AnyProducer}
		if c.change(&i); i.Matches(notice) != c.want {
			t.Errorf("%s: matches is %v", name, !c.want)
		}
	}
}

func FuzzMessage(f *testing.F) {
	for _, r := range loadAll(f) {
		for _, m := range r.messages {
			f.Add([]byte(m))
		}
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		m := mad.Message(b)
		if m.Check() != nil {
			return
		}
		total := 0
		for record := range m.Records() {
			total += len(record)
		}
		if total > len(m.Data()) {
			t.Fatalf("%d bytes of records in %d", total, len(m.Data()))
		}
		for attr, recode := range codecs {
			if once, err := recode(m.Data()); err == nil && !bytes.Equal(must(recode(once)), once) {
				t.Fatalf("%v does not survive encoding: %x", attr, once)
			}
		}
		for _, r := range []mad.Message{m.AppendReply(nil, m.Stride(), m.Data()), m.AppendError(nil, mad.StatusBusy)} {
			if r.Check() != nil || !r.Method().IsResponse() || r.TID() != m.TID() || r.SMKey() != 0 {
				t.Fatalf("%x is no response to %x", r, m)
			}
		}
	})
}
