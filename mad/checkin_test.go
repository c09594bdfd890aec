package mad_test

import (
	"bytes"
	"crypto/ed25519"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// filled returns a T in which no field is zero, so that one which lacks a tag shows.
func filled[T any](t *testing.T) (value T) {
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch {
		case v.CanUint():
			v.SetUint(7)
		case v.CanInt():
			v.SetInt(7)
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.Kind() == reflect.String:
			v.SetString("text")
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0))
		case v.Kind() == reflect.Array:
			fill(v.Index(0))
		case v.Kind() == reflect.Struct:
			for _, field := range v.Fields() {
				fill(field)
			}
		default:
			t.Fatalf("cannot fill a %v", v.Type())
		}
	}
	fill(reflect.ValueOf(&value).Elem())
	return value
}

func TestEveryFieldOfACheckInAndItsAnswerIsCarried(t *testing.T) {
	for _, report := range []*mad.NodeReport{nil, {}, new(filled[mad.NodeReport](t))} {
		want := mad.CheckIn{Nonce: [16]byte{1, 15: 2}, Since: sampleVoucher.Since, GUID: 5, Report: report, Wanted: filled[[]mad.TableShape](t)}
		if got, err := mad.ParseCheckIn(want.Message()); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("the report %+v became %+v, %v", report, got.Report, err)
		}
	}
	long := sampleVoucher
	long.LIDs = slices.Repeat(long.LIDs, 8000)
	for _, want := range []mad.Voucher{{}, filled[mad.Voucher](t), long} {
		if got, err := mad.ParseVoucher(want.CheckInMessage(masterKey), masterPublic); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%+v became %+v, %v", want, got, err)
		}
	}
}

func TestASteadyCheckInAndItsAnswerTakeOneMADEach(t *testing.T) {
	digest := mad.Digest(bytes.Repeat([]byte{1}, 16))
	report := filled[mad.NodeReport](t)
	report.Host, report.Port, report.Version = strings.Repeat("h", 24), "ibp193s0f1:1", "v0.0.0-20261229063922-f8e7645a1b2c+dirty"
	report.Hits, report.Policy, report.Rules, report.Problems = 1<<40-1, digest, digest, nil
	report.Comparisons, report.Keys = 1<<32-1, make([]byte, 2*mad.KeyFingerprintSize)
	report.Shadow.Queries, report.Shadow.WouldHit, report.Shadow.SavedMicroseconds = 1<<32-1, 1<<32-1, 1<<34-1
	if m := (mad.CheckIn{Report: &report}).Message(); len(m) != mad.Size {
		t.Errorf("the check-in takes %d bytes", len(m))
	}
	v := filled[mad.Voucher](t)
	for _, field := range reflect.ValueOf(&v).Elem().Fields() {
		if field.Type() == reflect.TypeOf(digest) {
			field.Set(reflect.ValueOf(digest))
		}
	}
	v.Ports, v.FirstReading, v.Everything, v.Recheck, v.GUIDs = math.MaxUint16, mad.Digest{}, false, false, nil
	v.Edition, v.Offers, v.Outdated = math.MaxUint32, nil, nil
	if m := v.CheckInMessage(masterKey); len(m) != mad.Size {
		t.Errorf("the voucher takes %d bytes", len(m))
	}
}

func TestFieldsOfALaterRelease(t *testing.T) {
	const header, fixed = 40, 56
	for tag, everything := range map[byte]bool{0x7f: false, 0xff: true} {
		m := mad.Voucher{}.CheckInMessage(masterKey)
		signed := m[header+ed25519.SignatureSize:][:fixed+7]
		copy(signed[fixed:], []byte{tag, 2, 9, 9, 0x01, 1, 50})
		copy(m[header:], ed25519.Sign(masterKey, append([]byte("saproxy voucher 2\x00"), signed...)))
		if v, err := mad.ParseVoucher(m, masterPublic); err != nil || v.Ports != 50 || v.Everything != everything {
			t.Errorf("with tag %#x: %+v, %v", tag, v, err)
		}
	}
	m := mad.CheckIn{Report: &mad.NodeReport{}}.Message()
	copy(m[header+41:], []byte{0x7f, 1, 9, 0x01, 1, 'n'})
	if c, err := mad.ParseCheckIn(m); err != nil || c.Report.Host != "n" {
		t.Errorf("%+v, %v", c.Report, err)
	}
}

func TestEveryBitOfACheckInsAnswerIsSigned(t *testing.T) {
	m := sampleVoucher.CheckInMessage(masterKey)
	used := len(bytes.TrimRight(m, "\x00")) + 1 // and the zero that ends the fields
	for i := 40 * 8; i < used*8; i++ {
		m[i/8] ^= 1 << (i % 8)
		if _, err := mad.ParseVoucher(m, masterPublic); err == nil {
			t.Fatalf("it passes with bit %d of byte %d changed", i%8, i/8)
		}
		m[i/8] ^= 1 << (i % 8)
	}
}

func FuzzCheckIn(f *testing.F) {
	f.Add([]byte(mad.CheckIn{Report: &mad.NodeReport{Host: "n", Hits: 300, Problems: []string{"a", "b"}}}.Message()))
	f.Add([]byte(sampleVoucher.CheckInMessage(masterKey)))
	f.Add([]byte(mad.CheckIn{Wanted: []mad.TableShape{{Attr: mad.AttrNodeRecord}}}.Message()))
	f.Add([]byte(mad.Voucher{Edition: 1, Offers: []mad.Offer{{Later: true}}}.CheckInMessage(make([]byte, ed25519.PrivateKeySize))))
	f.Add([]byte(mad.Piece{Offset: 1, Total: 3, Body: []byte("bc")}.Message(mad.GetResp)))
	f.Fuzz(func(t *testing.T, b []byte) {
		if c, err := mad.ParseCheckIn(b); err == nil {
			if again, _ := mad.ParseCheckIn(c.Message()); !reflect.DeepEqual(again, c) {
				t.Errorf("%+v became %+v", c.Report, again.Report)
			}
		}
		if v, err := mad.ParseVoucher(b, masterPublic); err == nil && !reflect.DeepEqual(v, sampleVoucher) {
			t.Errorf("a voucher that nobody signed passed: %+v", v)
		}
		if v, err := mad.ParseVoucher(b, nil); err == nil {
			if again, _ := mad.ParseVoucher(v.CheckInMessage(masterKey), nil); !reflect.DeepEqual(again, v) {
				t.Errorf("%+v became %+v", v, again)
			}
		}
		if p, err := mad.ParsePiece(b); err == nil {
			if again, _ := mad.ParsePiece(p.Message(mad.GetResp)); !reflect.DeepEqual(again, p) {
				t.Errorf("%+v became %+v", p, again)
			}
		}
	})
}
