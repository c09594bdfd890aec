package units

import (
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"unicode"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

func unitWith(profile mad.IOControllerProfile, service string) []sa.IOUnit {
	return []sa.IOUnit{{
		GID: mad.NewGID(mad.DefaultPrefix, 0x21), PKey: 1, State: sa.UnitOK, Description: service,
		Controllers: []sa.Controller{{Slot: 1, IOControllerProfile: profile, Services: []mad.ServiceEntry{{Name: service, ID: 0xb}}}},
	}}
}

func TestSRPTargetLines(t *testing.T) {
	const rest = ",ioc_guid=000000000000000a,dgid=fe800000000000000000000000000021,pkey=0001,service_id=000000000000000b"
	parameters := func(use string) fstest.MapFS {
		return fstest.MapFS{"use_imm_data": {Data: []byte(use)}, "max_imm_data": {Data: []byte("8192\n")}}
	}
	for _, c := range []struct {
		service    string
		class      uint16
		parameters fstest.MapFS
		want       string
		refused    bool
	}{
		{service: "SRP.T10:0002C903000000ab", class: 0x100, want: "id_ext=0002C903000000ab" + rest + "\n"},
		{service: "SRP.T10: 12 spare", class: 0x100, parameters: parameters("N\n"), want: "id_ext=12" + rest + "\n"},
		{service: "SRP.T10:0123456789abcdef,more", class: 0xff00, parameters: parameters("Y\n"), want: "id_ext=0123456789abcdef" + rest + ",io_class=ff00,max_it_iu_size=4148\n"},
		{service: "InfiniNIC.InfiniConSys.Data:01"},
		{service: "SRP.T10:"},
		{service: "SRP.T10:1,io_class=1", refused: true},
		{service: "SRP.T10:\x1b[2J", refused: true},
	} {
		var out strings.Builder
		err := printSRPTargets(&out, unitWith(mad.IOControllerProfile{GUID: 0xa, IOClass: c.class, SendSize: 4148}, c.service), immediateDataSize(c.parameters))
		if out.String() != c.want || (err != nil) != c.refused {
			t.Errorf("%q: %q, %v", c.service, out.String(), err)
		}
	}
}

// Whatever a target says of itself, it gets one row, and at most one line with no options of its own.
func FuzzTargetText(f *testing.F) {
	f.Add("SRP.T10:0002c90300000020")
	f.Add("SRP.T10:1,pkey=2\n\x1b]0;x\a\t\xff\u202e")
	line := regexp.MustCompile(`^(id_ext=\w+,ioc_guid=\w+,dgid=\w+,pkey=\w+,service_id=\w+\n)?$`)
	f.Fuzz(func(t *testing.T, text string) {
		units := unitWith(mad.IOControllerProfile{IOClass: mad.IOClassSRP, ID: text}, text)
		units[0].Problem = "some"
		var lines, table strings.Builder
		shown := Problems(units).Error()
		if err := printSRPTargets(&lines, units, 0); err != nil {
			shown += err.Error()
		}
		if err := Print(&table, units); err != nil {
			t.Fatal(err)
		}
		shown += strings.Replace(table.String(), "\n", "", 2)
		if !line.MatchString(lines.String()) || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("printed %q and %q", lines.String(), shown)
		}
	})
}
