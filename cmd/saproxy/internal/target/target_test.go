package target

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/mad"
)

func TestParse(t *testing.T) {
	peer := mad.NewGID(mad.DefaultPrefix, 9)
	p := Parser{
		Map: func() (names.Map, error) { return names.Map{1: "oss1 a", 2: "oss1 b"}, nil },
		Neighbors: func() (map[netip.Addr]mad.GID, error) {
			return map[netip.Addr]mad.GID{netip.MustParseAddr("10.0.0.5"): peer, netip.MustParseAddr("fe80::200:0:0:9"): peer}, nil
		},
	}
	const guid = "[node GUID 0x0002c90300a1b2c3 port GUID 0x0002c90300a1b2c3]"
	const mapped = "[node GUID 0x0000000000000001 node GUID 0x0000000000000002]"
	for text, want := range map[string]string{
		"12": "[LID 12]", "0X1f": "[LID 31]", "node12": `[node "node12"]`, "cafe": `[node "cafe"]`, "MF0;sw:MQM8700/U1": `[node "MF0;sw:MQM8700/U1"]`,
		"0x2c90300a1b2c3": guid, "0002C90300A1B2C3": guid, "0002:c903:00a1:b2c3": guid, "00:02:c9:03:00:a1:b2:c3": guid,
		"fe80::1": "[fe80::1]", "FE80:0000:0000:0000:0000:0000:0000:0001": "[fe80::1]", "0xfe800000000000000000000000000001": "[fe80::1]",
		"10.0.0.5": "[fe80::9]", "10.0.0.5@o2ib1": "[fe80::9]", "fe80::200:0:0:9": "[fe80::9]", "fe80::200:0:0:9%ib0": "[fe80::9]",
		"OSS1": mapped, "oss1.example.org": mapped, "n1.example.org": `[node "n1.example.org" node "n1"]`,
		"": "", "0": "", "70000": "", "fe80:::1": "", "10.0.0.6": "", "fe80::1%ib0": "",
	} {
		if got, err := p.Parse(text); (err != nil) != (want == "") || err == nil && fmt.Sprint(got.Readings) != want {
			t.Errorf("%q: got %v, %v; want %s", text, got.Readings, err, want)
		}
	}
}
