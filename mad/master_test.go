package mad_test

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

var (
	masterKey     = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	masterPublic  = masterKey.Public().(ed25519.PublicKey)
	sampleVoucher = mad.Voucher{
		Nonce: [16]byte{1, 15: 2}, Since: mad.Position{Incarnation: 3, Number: 4}, Now: mad.Position{Incarnation: 3, Number: 9},
		SM: 5, Ports: 5000, FullCoverage: true, QoSKnown: true, Rules: mad.DigestOf([]byte("r")), Classes: mad.DigestOf([]byte("c")),
		Recheck: true, LIDs: []mad.LIDRange{{First: 8, Last: 11}}, GUIDs: []mad.GUID{7},
	}
	sampleRequest = mad.VoucherRequest{
		Nonce: [16]byte{1, 15: 2}, Since: mad.Position{Incarnation: 3, Number: 4}, GUID: 5, Hits: 6, Policy: mad.Digest{5: 7}, Rules: mad.Digest{8},
		Name: "n01", Version: "v1.2.3", Degraded: "no kernel front",
	}
)

func TestMasterMessagesRoundTrip(t *testing.T) {
	m := sampleRequest.Message()
	if got, err := mad.ParseVoucherRequest(m); err != nil || got != sampleRequest || len(m) != mad.Size {
		t.Errorf("request of %d bytes: %+v, %v", len(m), got, err)
	}
	for ranges, rmpp := range map[int]bool{12: false, 13: true, 4000: true} {
		want := sampleVoucher
		want.LIDs = slices.Repeat(want.LIDs, ranges)
		m := want.Message(masterKey)
		if got, err := mad.ParseVoucher(m, masterPublic); err != nil || !reflect.DeepEqual(got, want) || m.IsRMPP() != rmpp {
			t.Errorf("voucher with %d ranges, RMPP %v: %+v, %v", ranges, m.IsRMPP(), got, err)
		}
	}
	for _, size := range []int{0, 196, 197, mad.MaxDocument} {
		body := bytes.Repeat([]byte{'x'}, size)
		got, err := mad.ParseDocument(mad.Document{Digest: mad.DigestOf(body), Body: body}.Message(mad.GetResp))
		if err != nil || !bytes.Equal(got.Body, body) || got.Digest != mad.DigestOf(body) {
			t.Errorf("document of %d bytes: %d bytes, %v", size, len(got.Body), err)
		}
	}
}

func TestEveryBitOfAVoucherIsSigned(t *testing.T) {
	const header, used = 40, 40 + 64 + 96 + 4 + 8
	m := sampleVoucher.Message(masterKey)
	for i := header * 8; i < used*8; i++ {
		m[i/8] ^= 1 << (i % 8)
		if _, err := mad.ParseVoucher(m, masterPublic); !errors.Is(err, mad.ErrForged) && !errors.Is(err, mad.ErrShort) {
			t.Fatalf("with bit %d of byte %d changed: %v", i%8, i/8, err)
		}
		m[i/8] ^= 1 << (i % 8)
	}
}

// sampleClasses has Lustre's port apart, most of the other ports in one class, and QoSClass 3 apart.
func sampleClasses(t testing.TB) *mad.Classes {
	classes, err := mad.NewClasses(
		[]mad.ClassRange{{0, 1}, {0x1060000, 0x1060000}, {0x10603dc, 0x10603dc}, {0x10603dd, 0x1060000}, {0x1069000, 1}},
		[]mad.ClassRange{{0, 1}, {3, 3}, {4, 1}})
	if err != nil {
		t.Fatal(err)
	}
	return classes
}

func TestClasses(t *testing.T) {
	classes, err := mad.ParseClasses(sampleClasses(t).Append(nil))
	if err != nil {
		t.Fatal(err)
	}
	for id, want := range map[mad.ServiceID]mad.ServiceID{
		0: 1, 0x105ffff: 1, 0x10603db: 0x1060000, 0x10603dc: 0x10603dc, 0x1068fff: 0x1060000, 0x1069000: 1, math.MaxUint64: 1,
	} {
		if got := classes.ServiceID(id); got != want {
			t.Errorf("%v stands in for %v, want %v", got, id, want)
		}
	}
	if classes.QoSClass(3) != 3 || classes.QoSClass(0xfff) != 1 || classes.Commonest() != 0x1060000 {
		t.Errorf("QoSClasses 3 and 4095 are %d and %d, and the commonest is %v", classes.QoSClass(3), classes.QoSClass(0xfff), classes.Commonest())
	}
	if n := testing.AllocsPerRun(10, func() { classes.ServiceID(0x1068000); classes.QoSClass(3) }); n != 0 {
		t.Errorf("lookups allocate %v times", n)
	}
	for _, bad := range [][]mad.ClassRange{nil, {{1, 1}}, {{0, 0}, {0, 0}}, {{0, 7}, {5, 5}}} {
		if _, err := mad.NewClasses(bad, []mad.ClassRange{{}}); err == nil {
			t.Errorf("%v passed", bad)
		}
	}
}

func FuzzMasterMessages(f *testing.F) {
	classes := sampleClasses(f).Append(nil)
	f.Add([]byte(sampleRequest.Message()))
	f.Add([]byte(sampleVoucher.Message(masterKey)))
	f.Add([]byte(mad.Document{Body: classes}.Message(mad.GetResp)))
	f.Add(classes)
	f.Fuzz(func(t *testing.T, b []byte) {
		if r, err := mad.ParseVoucherRequest(b); err == nil {
			if again, _ := mad.ParseVoucherRequest(r.Message()); again != r {
				t.Errorf("%+v became %+v", r, again)
			}
		}
		if v, err := mad.ParseVoucher(b, masterPublic); err == nil && !reflect.DeepEqual(v, sampleVoucher) {
			t.Errorf("a voucher that nobody signed passed: %+v", v)
		}
		if v, err := mad.ParseVoucher(b, nil); err == nil && mad.Message(b).Attr() == mad.AttrVoucher {
			if again, _ := mad.ParseVoucher(v.Message(masterKey), nil); !reflect.DeepEqual(again, v) {
				t.Errorf("%+v became %+v", v, again)
			}
		}
		if d, err := mad.ParseDocument(b); err == nil {
			if again, _ := mad.ParseDocument(d.Message(mad.GetResp)); !reflect.DeepEqual(again, d) {
				t.Errorf("%+v became %+v", d, again)
			}
		}
		if c, err := mad.ParseClasses(b); err == nil {
			if !bytes.Equal(c.Append(nil), b) || c.ServiceID(c.Commonest()) != c.Commonest() {
				t.Errorf("classes %x became %x", b, c.Append(nil))
			}
		}
	})
}
