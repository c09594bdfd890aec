package config

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/BurntSushi/toml"
	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/sa"
)

const fixture = "testdata/first-release.toml"

var allFields = cmp.Exporter(func(reflect.Type) bool { return true })

func mustParse(t *testing.T, text string) Config {
	t.Helper()
	c, err := Parse("f", []byte(text))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return c
}

func readFixture(t testing.TB) string {
	text, err := os.ReadFile(fixture)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestFirstReleaseFileStillMeansTheSame(t *testing.T) {
	list := []policy.Rule{
		policy.Rule{Name: "ipoib-fresh", Match: policy.Match{Clients: []policy.Client{policy.IPoIB}}, Action: policy.Forward},
		policy.Rule{
			Name: "everything", Action: policy.Refresh, TTL: 90 * time.Second, Spread: true,
			EquivalentServiceIDs: true, EquivalentQoSClasses: true, SL: new(mad.SL(3)), MTU: 4, Rate: 16,
			Match: policy.Match{
				Clients: []policy.Client{policy.RDMACM, policy.MAD}, Ports: []string{"mlx5_0:1"},
				Attrs: []mad.Attr{mad.AttrPathRecord}, Methods: []mad.Method{mad.Get, mad.GetTable}, PKeys: []mad.PKey{0x8001},
				ServiceIDs: []policy.Range[mad.ServiceID]{{First: 0x1060000, Last: 0x106ffff}, {First: 1<<64 - 1, Last: 1<<64 - 1}},
				QoSClasses: []policy.Range[mad.QoSClass]{{First: 4, Last: 7}}, TClasses: []policy.Range[uint8]{{First: 32, Last: 32}},
				SGIDs: []netip.Prefix{netip.MustParsePrefix("fe80::/64")},
				DGIDs: []netip.Prefix{netip.MustParsePrefix("fe80::2:c903:a1:b2c3/128")}, DGUIDs: []mad.GUID{0x0002c90300a1b2c3},
			},
		},
		policy.Rule{Match: policy.Match{Methods: []mad.Method{mad.Delete}}, Action: policy.Deny},
	}
	rules, err := policy.NewRules(list...)
	if err != nil {
		t.Fatal(err)
	}
	want := Config{
		Engine: proxy.Config{
			Cache: proxy.CacheConfig{
				Entries: 1000, Bytes: 8 << 20, TTL: 30 * time.Minute, UnsubscribedTTL: 2 * time.Minute, ServeStale: time.Hour,
			},
			Replica: proxy.ReplicaConfig{Mode: proxy.ReplicaAlways, Sweep: 20 * time.Minute, UnsubscribedSweep: 3 * time.Minute},
			Notices: proxy.NoticeConfig{SubscribeAll: true, Heartbeat: 30 * time.Second},
			SA:      sa.Config{Timeout: 750 * time.Millisecond, Retries: 7, Window: 3, Queue: 99},
			Remote:  true, APIOverride: true, Policy: rules,
		},
		Agent: AgentOff, Group: "rdma", MKey: 0xfedcba9876543210, Log: Log{LogJSON, slog.LevelDebug},
		Master:  Master{TTL: 6 * time.Hour},
		RuleSet: RuleSet{Rules: rules, RuleList: list, RuleLines: []int{47, 52, 75}},
	}
	text := readFixture(t)
	upper := regexp.MustCompile(`(?m)^(mode|format|level|action|client|method|attribute|service_id|.?gid|dguid|pkey|m_key|remote|ttl|rate) = .*`)
	for name, variant := range map[string]string{
		"as it is":     text,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":       "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00",
		"Latin-1 note": "# f\xfcr alle " + text,
		"pasted":       strings.ReplaceAll(text, " = ", "\u00a0=\u00a0"),
		"no quotes":    strings.ReplaceAll(text, `"`, ""),
		"all quoted":   regexp.MustCompile(`(?m) = (\w+)$`).ReplaceAllString(text, ` = '$1'`),
		"upper case": upper.ReplaceAllStringFunc(text, func(line string) string {
			key, value, _ := strings.Cut(line, "=")
			return key + "=" + strings.ToUpper(value)
		}),
	} {
		if diff := cmp.Diff(want, mustParse(t, variant), allFields); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestEmptyFileGivesTheDefaults(t *testing.T) {
	if diff := cmp.Diff(Default(), mustParse(t, "# nothing\n[cache]\n"), allFields); diff != "" {
		t.Error(diff)
	}
}

func TestSpellings(t *testing.T) {
	for key, spellings := range map[string][]string{
		"match.service_id": {`0xFFFFFFFFFFFFFFFE`, `18446744073709551614`, `"0Xffff_ffff_ffff_fffe"`, `[ 0xfffffffffffffffe, ] # ]`},
		"match.tclass":     {`"16-31"`, `"0x10 - 0x1F"`, `16..31`},
		"match.pkey":       {`0xffff`, `65_535`, `"0x7FFF"`},
		"match.dguid":      {`0x0002c90300a1b2c3`, `"0002C90300A1B2C3"`, `00:02:c9:03:00:a1:b2:c3`},
		"match.dgid":       {`"fe80::/64"`, `"FE80:0000:0000:0000:0002:c903:00a1:b2c3/64"`, `"0xfe800000000000000000000000000000/64"`},
		"match.attribute":  {`"pathrecord"`, `0x35`, `"""PathRecord"""`},
		" rate":            {`"200 Gb/s"`, `"HDR"`, `ndr200`},
		" ttl":             {`"36h"`, `"1d12h"`, `"1.5 D"`},
		"match":            {`{service_id = [0x10603dc, "0x1060001-0x106ffff"]}`, `{tcp_port = [988, "1-65535"]}`},
		"mtu":              {`4096`, `"4K"`},
		"rate":             {`"2.5 Gb/s"`, `"2.5G"`, `"2.5gbps"`},
		"ttl":              {`"90s"`, `"1m30s"`, `"1.5 m"`},
	} {
		want := mustParse(t, "[[rule]]\n"+key+" = "+spellings[0]).Rules
		for _, s := range spellings[1:] {
			if diff := cmp.Diff(want, mustParse(t, "[[rule]]\n"+key+" = "+s).Rules, allFields); diff != "" {
				t.Errorf("%s = %s: %s", key, s, diff)
			}
		}
	}
}

func TestErrorsGiveTheLine(t *testing.T) {
	const rule = "[[rule]]\nname = 'a'\n[[rule]]\n"
	for text, want := range map[string]string{
		"\n[cache]\n\ntll = '1m'":                             `line 4: unknown key "cache.tll"`,
		"\n\n[cahce]":                                         `line 3: unknown key "cahce"`,
		"\nttl = '1m'":                                        `line 2: unknown key "ttl"`,
		"[cache]\r\nttl = 30\r\n":                             `line 2: cache.ttl: 30 has no unit: write "30s"`,
		"\ncache.ttl = '30'":                                  "line 2: cache.ttl: 30 has no unit",
		"[cache]\nttl = '-1m'":                                "line 2: cache.ttl: -1m is out of range",
		"[cache]\nentries = 0":                                "line 2: cache.entries: 0 is out of range",
		"[cache]\nentries = -5":                               "line 2: cache.entries: \"-5\" is not a whole number",
		"[cache]\nentries = [1]":                              "line 2: cache.entries: takes one value",
		"[cache]\nbytes = 64":                                 "line 2: cache.bytes",
		"[cache]\nbytes = '99999999999999GiB'":                "line 2: cache.bytes",
		"[cache]\nttl = '1m'\nttl = '2m'":                     "line 3: ",
		"[cache]\nttl = '1m\n":                                "line 2: ",
		"\n[cache\n":                                          "line 2: ",
		"\ncache = 1":                                         "line 2: cache: must be one table",
		"[access]\ngroup = '''a\nb'''\nremote = 1":            "line 4: access.remote",
		"[replica]\nmode = 'on'":                              "line 2: replica.mode: \"on\" is not one of auto, always, off",
		"\n[rule]":                                            "line 2: rule: start each rule with [[rule]]",
		"rule = [\n{name = 'a'},\n{sl = 16}]":                 "line 3: rule.sl: 16 is out of range",
		rule + "name = 'a'":                                   "line 4: rule.name: the rule at line 1",
		rule + "action = 'drop'\n[[rule]]\naction=deny":       `line 4: rule.action: unknown action "drop"`,
		rule + "action = 'deny'\nttl = '1s'":                  "line 3: rule: ttl, spread",
		rule + "match = { clients = 'mad' }":                  `line 4: unknown key "rule.match.clients"`,
		rule + "[rule.match]\npkey = [\n1,\n0x10000]":         "line 7: rule.match.pkey: 0x10000 is out of range",
		rule + "match.pkey = []":                              "line 4: rule.match.pkey: the list is empty",
		rule + "match.pkey = ffff":                            "hex after 0x",
		rule + "match.service_id = 0000000001060000":          "starts with a zero",
		rule + "match.service_id = 0x1ffffffffffffffff":       "out of range",
		rule + "match.qos_class = '9-1'":                      "line 4: rule.match.qos_class: the range",
		rule + "match.dgid = 'fe80::/129'":                    "line 4: rule.match.dgid: the prefix length",
		rule + "match.tcp_port = 65536":                       "line 4: rule.match.tcp_port: 65536 is out of range",
		rule + "match = {tcp_port = 1, service_id = 0x10000}": "line 4: rule.match.tcp_port: a port number is a ServiceID",
		rule + "ttl = '366d'":                                 "out of range",
		rule + "ttl = 'nand'":                                 "not a duration",
		"[master]\naddress = [1,\n'sm1']":                     "line 3: master.address: \"sm1\" is not a port's GID or LID",
		"[metrics]\nlisten = 9742":                            "line 2: metrics.listen",
		rule + "mtu = 4":                                      "not an MTU in bytes",
		rule + "rate = 10":                                    "not a rate with its unit",
		rule + "rate = '11G'":                                 "no rate of 11",
	} {
		_, err := Parse("f", []byte(text))
		if e, ok := errors.AsType[*Error](err); !ok || len(e.Problems) != 1 || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want only %q", text, err, want)
		}
	}
}

func TestAllErrorsInOrderAndNoSecret(t *testing.T) {
	_, err := Parse("f", []byte("[steer]\nm_key = 0xsecret\n[cache]\nttl = 1\n"))
	if err == nil || !regexp.MustCompile(`^f: line 2: .*\nf: line 4: .*$`).MatchString(err.Error()) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestHugeKeysAreRefusedAtOnce(t *testing.T) {
	dotted := strings.Repeat("a.", 10_000) + "a"
	for _, text := range []string{
		dotted + " = 1", "[" + dotted + "]", "[[" + dotted + "]]", "a = {" + dotted + " = 1}", strings.Repeat(`"".`, 10_000) + "a = 1",
		"a = " + strings.Repeat("[", 10_000), strings.Repeat("a = {", 10_000), "[" + strings.Repeat("a", 10_000) + "]\nb = 1",
	} {
		var err error
		allocations := testing.AllocsPerRun(1, func() { _, err = Parse("f", []byte("\n"+text)) })
		if err == nil || !strings.Contains(err.Error(), "line 2: this key is far longer") || allocations > 1000 {
			t.Errorf("%.20q: %.100v, after %v allocations", text, err, allocations)
		}
	}
}

func TestParseRulesTakesOnlyRules(t *testing.T) {
	set, err := ParseRules("f", []byte("\n[[rule]]\nmatch.client = 'srp'\naction = 'deny'"))
	if err != nil || set.RuleLines[0] != 2 || set.Rules.Decide(policy.Query{Client: policy.SRP, Request: mad.NewRequest(mad.Get, mad.AttrPathRecord, 0, nil)}).Action != policy.Deny {
		t.Errorf("got %+v, %v", set, err)
	}
	if _, err := ParseRules("f", []byte("[[rule]]\n[cache]")); err == nil || !strings.Contains(err.Error(), `f: line 2: unknown key "cache"`) {
		t.Errorf("got %v", err)
	}
}

func TestLoadMissingFile(t *testing.T) {
	if _, err := Load("testdata/absent.toml"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

// Whatever is TOML stays TOML, with the same keys, when scan has quoted its values.
func FuzzParse(f *testing.F) {
	f.Add(readFixture(f))
	f.Add("a.'b c' = [{d = \"\"\"x\"\"\"\"}, 1979-05-27 07:32:00, \"\\\"#\"] # [\n[[e.f]]\n[e.f.g]")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse("f", []byte(text)); err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || e.Problems[0].Line < 1 {
				t.Fatalf("an error without a line: %v", err)
			}
		}
		text = decodeText([]byte(text))
		before, err := toml.Decode(text, new(map[string]any))
		if err != nil {
			return
		}
		quoted, _, tooDeep := scan(text)
		if tooDeep > 0 {
			return
		}
		after, err := toml.Decode(quoted, new(map[string]any))
		if diff := cmp.Diff(before.Keys(), after.Keys()); err != nil || diff != "" {
			t.Fatalf("%q became %q: %v %s", text, quoted, err, diff)
		}
	})
}
