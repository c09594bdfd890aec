package mad_test

import (
	"encoding"
	"fmt"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// value is anything that reads and writes itself as text.
type value interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func TestValuesAsOperatorsTypeThem(t *testing.T) {
	for _, c := range []struct {
		v         value
		canonical string
		good, bad []string
	}{
		{new(mad.GUID), "0x0002c90300a1b2c3", []string{"0002:C903:00a1:b2c3", "00:02:c9:03:00:a1:b2:c3", "0002c90300a1b2c3", "0X2c90300a1b2c3", fmt.Sprint(0x2c90300a1b2c3)}, []string{"2:c903", "c903", "0x10002c90300a1b2c3"}},
		{new(mad.GID), "fe80::2:c903:a1:b2c3", []string{"FE80:0000:0000:0000:0002:c903:00a1:b2c3", "0xfe800000000000000002c90300a1b2c3"}, []string{"10.0.0.1", "fe80::1%ib0", "fe80"}},
		{new(mad.PKey), "0x800a", []string{"32778", "032778", "0X800A"}, []string{"0x10000", "-1", "800a"}},
		{new(mad.ServiceID), "0x0000000001060050", []string{"0x1060050", "17170512"}, []string{"1e6", "0x"}},
		{new(mad.Mask), "0x340c", []string{"0x340C", "13324"}, []string{"dgid"}},
		{new(mad.Method), "GetTable", []string{"gettable", "0x12", "18"}, []string{"Fetch", "256"}},
		{new(mad.Method), "0x7f", nil, nil},
		{new(mad.Attr), "PathRecord", []string{"PATHRECORD", "0x35"}, []string{"Path", "0x10000"}},
		{new(mad.Status), "no-records", []string{"0x0300"}, []string{"missing"}},
	} {
		for _, text := range append(c.good, c.canonical, " "+c.canonical+"\r\n") {
			if err := c.v.UnmarshalText([]byte(text)); err != nil || string(must(c.v.MarshalText())) != c.canonical {
				t.Errorf("%T %q reads as %s, error %v", c.v, text, must(c.v.MarshalText()), err)
			}
		}
		for _, text := range append(c.bad, "") {
			if err := c.v.UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", text)) {
				t.Errorf("%T %q: error %v, want one that quotes it", c.v, text, err)
			}
			if got := string(must(c.v.MarshalText())); got != c.canonical {
				t.Errorf("%T %q: a failure left %s behind", c.v, text, got)
			}
		}
	}
}

func TestUnits(t *testing.T) {
	got := fmt.Sprint(mad.MTU(1), mad.MTU(5), mad.MTU(6), mad.Rate(2), mad.Rate(16), mad.Rate(25), mad.Rate(1), mad.Rate(63))
	if want := "256 4096 code 6 2.5 Gb/s 100 Gb/s 1600 Gb/s code 1 code 63"; got != want {
		t.Errorf("%q, want %q", got, want)
	}
}

func FuzzText(f *testing.F) {
	for _, s := range []string{"0x8001", "fe80::1", "0002:c903:00a1:b2c3", "GetTable", "::ffff:1.2.3.4"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		for _, v := range []value{new(mad.GUID), new(mad.GID), new(mad.PKey), new(mad.ServiceID), new(mad.Mask), new(mad.Method), new(mad.Attr), new(mad.Status)} {
			if v.UnmarshalText([]byte(s)) != nil {
				continue
			}
			text := must(v.MarshalText())
			if err := v.UnmarshalText(text); err != nil || string(must(v.MarshalText())) != string(text) {
				t.Fatalf("%T %q prints as %s, which does not read back: %v", v, s, text, err)
			}
		}
	})
}
