package cache

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// masked is the slow and obvious way to clear the fields that a mask leaves out.
func masked(p mad.PathRecord, mask mad.Mask) (out mad.PathRecord) {
	for bits, keep := range map[mad.Mask]func(){
		mad.PathServiceID:                   func() { out.ServiceID = p.ServiceID },
		mad.PathDGID:                        func() { out.DGID = p.DGID },
		mad.PathSGID:                        func() { out.SGID = p.SGID },
		mad.PathDLID:                        func() { out.DLID = p.DLID },
		mad.PathSLID:                        func() { out.SLID = p.SLID },
		mad.PathRawTraffic:                  func() { out.RawTraffic = p.RawTraffic },
		mad.PathFlowLabel:                   func() { out.FlowLabel = p.FlowLabel },
		mad.PathHopLimit:                    func() { out.HopLimit = p.HopLimit },
		mad.PathTClass:                      func() { out.TClass = p.TClass },
		mad.PathReversible:                  func() { out.Reversible = p.Reversible },
		mad.PathNumbPath:                    func() { out.NumbPath = p.NumbPath },
		mad.PathPKey:                        func() { out.PKey = p.PKey },
		mad.PathQoSClass:                    func() { out.QoSClass = p.QoSClass },
		mad.PathSL:                          func() { out.SL = p.SL },
		mad.PathMTUSelector | mad.PathMTU:   func() { out.MTUSelector, out.MTU = p.MTUSelector, p.MTU },
		mad.PathRateSelector | mad.PathRate: func() { out.RateSelector, out.Rate = p.RateSelector, p.Rate },
		mad.PathLifeSelector | mad.PathLife: func() { out.LifeSelector, out.Life = p.LifeSelector, p.Life },
		mad.PathPreference:                  func() { out.Preference = p.Preference },
	} {
		if mask&bits != 0 {
			keep()
		}
	}
	return out
}

func TestAKeyIsExactlyTheMaskedFields(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	r, keys := rand.New(source), 0
	for range 10000 {
		record := make([]byte, mad.PathRecordSize)
		source.Read(record)
		p, _ := mad.ParsePathRecord(record)
		mask, method := mad.Mask(r.Uint32())&knownComponents, []mad.Method{mad.Get, mad.GetTable}[r.IntN(2)]
		want := masked(p, mask)
		invalid := mask&3 == 1 || mask&3 == 2 || want.DGID.IsMulticast() || want.DLID >= 0xc000
		var k Key
		if refusal := k.Set(mad.NewRequest(method, mad.AttrPathRecord, mask, record)); (refusal != "") != invalid {
			t.Fatalf("mask %v of %+v: refusal %q", mask, p, refusal)
		} else if invalid {
			continue
		}
		keys++
		if !bytes.Equal(k.Request(), mad.NewRequest(method, mad.AttrPathRecord, mask, want.Append(nil))) {
			t.Fatalf("mask %v:\n got %+v\nwant %+v", mask, k.Path(), want)
		}
		if shape, ok := k.Shape(); ok && shape.To(p.DGID, p.DLID) != k {
			t.Fatalf("mask %v: the shape and the destination are not the key", mask)
		}
		p.ServiceID, p.QoSClass = 5, 6
		if k.SetClass(Class{5, 6}); k.Path() != masked(p, mask) {
			t.Fatalf("mask %v: after SetClass %+v", mask, k.Path())
		}
	}
	if keys < 3000 {
		t.Errorf("only %d keys", keys)
	}
}

func TestRequestsThatAreNeverCached(t *testing.T) {
	for name, edit := range map[string]func(mad.Message) mad.Message{
		"Set":       func(m mad.Message) mad.Message { m.SetMethod(mad.Set); return m },
		"attribute": func(m mad.Message) mad.Message { m.SetAttr(mad.AttrMCMemberRecord); return m },
		"SM_Key":    func(m mad.Message) mad.Message { m.SetSMKey(1); return m },
		"mask":      func(m mad.Message) mad.Message { m.SetMask(1 << 23); return m },
		"modifier":  func(m mad.Message) mad.Message { m[23] = 1; return m },
		"short":     func(m mad.Message) mad.Message { return m[:119] },
	} {
		if new(Key).Set(edit(mad.NewRequest(mad.Get, mad.AttrPathRecord, 0xc, nil))) == "" {
			t.Errorf("%s: it has a key", name)
		}
	}
}

func TestTheLRUAndItsIndexAgreeWithAList(t *testing.T) {
	const size = 20
	r, l := rand.New(rand.NewPCG(1, 1)), NewLRU(size, 1<<20)
	ends := []End{0, 1, 2, 3, LIDEnd(4, 0), AnyPort, NoPath}
	var model []*Entry // oldest first
	for step := range 20000 {
		key := Key{uint64(r.IntN(40))}
		at := slices.IndexFunc(model, func(e *Entry) bool { return e.Key == key })
		switch op := r.IntN(20); {
		case op < 14:
			pair := r.Perm(len(ends))
			e := &Entry{Key: key, Scope: Scope{ends[pair[0]], ends[pair[1]], ends[pair[2]]}, Answer: Answer{Data: make([]byte, 64*r.IntN(3))}}
			model = append(slices.DeleteFunc(model, func(e *Entry) bool { return e.Key == key }), e)
			model = model[max(0, len(model)-size):]
			l.Add(e)
		case op < 19 && l.Get(&key) != nil:
			e := model[at]
			model = append(slices.Delete(model, at, at+1), e)
		case op == 19:
			a, b := ends[1+r.IntN(6)], ends[1+r.IntN(6)]
			model = slices.DeleteFunc(model, func(e *Entry) bool { return slices.Contains(e.Scope[:], a) || slices.Contains(e.Scope[:], b) })
			l.Invalidate(a, b)
		}
		want := 0
		for _, e := range model {
			want += e.bytes()
		}
		if !slices.Equal(l.Entries(), model) || l.Bytes() != want {
			t.Fatalf("step %d: %d entries in %d bytes, want %d in %d", step, l.Len(), l.Bytes(), len(model), want)
		}
	}
	if l.Purge(); len(l.index) != 0 {
		t.Errorf("the index outlives the entries: %v", l.index)
	}
}

func FuzzAnswer(f *testing.F) {
	req := mad.NewRequest(mad.Get, mad.AttrPathRecord, 0x780f, mad.PathRecord{ServiceID: 5, QoSClass: 2}.Append(nil))
	f.Add([]byte(req), []byte(req.AppendReply(nil, 64, mad.PathRecord{ServiceID: 5, DLID: 3}.Append(nil))))
	f.Add([]byte(req), []byte(req.AppendError(nil, mad.StatusNoRecords)))
	f.Fuzz(func(t *testing.T, request, response []byte) {
		var k Key
		resp := mad.Message(response)
		if mad.Message(request).Check() != nil || resp.Check() != nil || k.Set(request) != "" {
			return
		}
		a, exact := NewAnswer(&k, resp)
		a.Keepable(&k)
		again := a.AppendReply(nil, k.Request())
		n := min(len(again), len(resp), mad.HeaderSize+max(len(a.Data), mad.PathRecordSize))
		if exact && (again.Status() != resp.Status() || again.Mask() != resp.Mask() || !bytes.Equal(again[:n].Data(), resp[:n].Data())) {
			t.Errorf("the answer does not give its response back:\n got %x\nwant %x", again, resp)
		}
	})
}
