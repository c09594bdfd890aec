package qospolicy

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

const full = `# All of the full syntax.
port-groups
  port-group
    name: Storage 1
    use: end-port-group, service-id: 5 - "all" text
    port-guid: 0x10-0x20,0x30
    port-name: host1 HCA-1/P1, "odd name: qos-ulps/P2"
    pkey: 0x10
    partition: Default
    node-type: CA, switch,SELF
  end-port-group
end-port-groups
qos-setup
  vlarb-tables vlarb-scope group: storage1
    vlarb-high: 0:255,1:127
    vl-high-limit: 10 end-vlarb-scope end-vlarb-tables
  sl2vl-tables sl2vl-scope across-to: storage1
    from: * to: 1-3
    sl2vl-table: 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,7
  end-sl2vl-scope end-sl2vl-tables
end-qos-setup
qos-levels
  qos-level
    name: DEFAULT
    sl : 0
    mtu-limit: 4
  end-qos-level
end-qos-levels
qos-match-rules
  qos-match-rule
    service-id: 20-10
    service-id: 15-25, 40 # two lines are one rule
    qos-class: 7-9,5000
    source: Storage1
    qos-level-name: default
  end-qos-match-rule
end-qos-match-rules
`

func withULPs(rules string) string { return "qos-ulps\ndefault: 0\n" + rules + "\nend-qos-ulps\n" }

func classesOf(text string) (Classes, error) { return Divide([]*Policy{Parse([]byte(text))}, nil) }

// show lists the ranges outside the class of 0.
func show(ranges []Range) string {
	var parts []string
	for _, r := range ranges {
		if r.Class != 0 {
			parts = append(parts, fmt.Sprintf("%x-%x=%x", r.First, r.Last, r.Class))
		}
	}
	return strings.Join(parts, " ")
}

var good = map[string]string{
	"":                       "",
	"# nothing\n\n":          "",
	full:                     "a-19=a 28-28=a",
	withULPs("sdp: 1"):       "10000-1ffff=10000",
	withULPs("RDS : 1"):      "10648ca-10648ca=10648ca",
	withULPs("iSER:1"):       "1060cbc-1060cbc=1060cbc",
	withULPs("ipoib: 1"):     "",
	withULPs("any,pkey 7:1"): "",

	withULPs("sdp , port-num 1-2: 1\nsdp: 2"):                  "10000-10000=10000 10001-10002=10001 10003-1ffff=10000",
	withULPs("rds,port-num 988:1 iser,port-num 989:1"):         "10603dc-10603dc=10603dc 10603dd-10603dd=10603dd",
	withULPs("any, service-id 010, 0779, 0X10, 18: 1"):         "8-8=8 10-10=8 12-12=8 3f-3f=8",
	withULPs("any, service-id 1-5: 1\nany, service-id 4-9: 2"): "1-3=1 4-5=4 6-9=6",
	withULPs("any, service-id 99999999999999999999: 1"):        "ffffffffffffffff-ffffffffffffffff=ffffffffffffffff",
	withULPs("any, service-id 0-9: 1"):                         "a-ffffffffffffffff=a",
	withULPs("any, service-id 1,\n  2 # CR\r\n: 1"):            "1-2=1",
}

func TestClasses(t *testing.T) {
	for text, want := range good {
		c, err := classesOf(text)
		if got := show(c.ServiceIDs); err != nil || got != want {
			t.Errorf("%q: %s (%v), want %s", text, got, err, want)
		}
	}
	if c, _ := classesOf(full); show(c.QoSClasses) != "7-9=7" {
		t.Errorf("QoSClasses %v", c.QoSClasses)
	}
}

func TestReasons(t *testing.T) {
	edit := func(old, new string) string { return strings.Replace(full, old, new, 1) }
	for text, want := range map[string]string{
		withULPs("lustre: 1"):                    `line 3: expected a keyword of qos-ulps in "lustre: 1"`,
		withULPs("any, Service-ID 1: 1"):         "line 3: expected",
		withULPs("any, service-id 1-: 1"):        "line 3: expected a number",
		withULPs("sdp, port-num 65536: 1"):       "line 3: 65536 is not a port number",
		withULPs("sdp: 16"):                      "line 3: 16 is not an SL",
		withULPs("") + "# last":                  "line 5: OpenSM rejects a comment without",
		"\ufeff" + withULPs(""):                  "byte order mark",
		strings.ReplaceAll(full, "\n", "\r\n"):   "line 2: OpenSM rejects CRLF",
		"qos-ulps end-qos-ulps":                  "an empty qos-ulps",
		"qos-ulps\ndefault: 0\n":                 "the file ends",
		"qos-ulps\nsdp: 0\nend-qos-ulps\n":       "neither a qos-level named default",
		edit("    sl : 0", "    newword\nsl: 0"): "line 25: expected a keyword of qos-level",
		edit("    sl : 0", "sl: 0 sl: 1"):        "takes one sl:",
		edit("    sl : 0", ""):                   "has no sl:",
		edit("mtu-limit: 4", "mtu-limit: 2048"):  "mtu-limit of 2048",
		edit("Storage1", "compute"):              `no port-group named "compute"`,
		edit("DEFAULT", "qos-level-1"):           "expected a name",
		strings.Repeat("\n", MaxSize+1):          "the limit",

		withULPs("any, service-id 1" + strings.Repeat(",1", maxSpans) + ": 1"): "2048 ranges",
	} {
		if c, err := classesOf(text); err == nil || !strings.Contains(err.Error(), want) || c.ServiceIDs != nil {
			t.Errorf("%.200q: %v, want %q", text, err, want)
		}
	}
}

func TestRulesLeftByAnEarlierFileDivideTheClasses(t *testing.T) {
	for earlier, want := range map[string]string{
		withULPs("any, service-id 5: 1\noops"):                  "5-5=5",
		withULPs("any, service-id 5: 1\nipoib, pkey 0x123 : 2"): "5-5=5",
		withULPs("oops\nany, service-id 5: 1"):                  "",
		withULPs("any, service-id 5: 1"):                        "",
	} {
		old := Parse([]byte(earlier))
		c, err := Divide([]*Policy{Parse([]byte(withULPs("")))}, []*Policy{old})
		if got := show(c.ServiceIDs); err != nil || got != want || old.LeavesRules != (want != "") {
			t.Errorf("after %q: %s (%v), leftovers %v; want %s", earlier, got, err, old.LeavesRules, want)
		}
	}
}

// FuzzParse holds the classes against the rules, one value at a time.
func FuzzParse(f *testing.F) {
	for text := range good {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := classesOf(string(text))
		if err != nil {
			return
		}
		var serviceIDs, qosClasses []set
		for _, r := range Parse(text).rules {
			serviceIDs, qosClasses = append(serviceIDs, r.serviceIDs), append(qosClasses, r.qosClasses)
		}
		checkClasses(t, c.ServiceIDs, serviceIDs, math.MaxUint64)
		checkClasses(t, c.QoSClasses, qosClasses, maxQoSClass)
	})
}

func checkClasses(t *testing.T, ranges []Range, sets []set, top uint64) {
	rules := func(v uint64) string {
		var held []bool
		for _, values := range sets {
			held = append(held, slices.ContainsFunc(values, func(s span) bool { return s.first <= v && v <= s.last }))
		}
		return fmt.Sprint(held)
	}
	classOf, next := map[string]uint64{}, uint64(0)
	for _, r := range ranges {
		if r.First != next || r.Last < r.First {
			t.Fatalf("%v does not follow %#x", r, next-1)
		}
		next = r.Last + 1
		if _, ok := classOf[rules(r.First)]; !ok {
			classOf[rules(r.First)] = r.First
		}
		inner := []uint64{r.First, r.Last}
		for _, s := range slices.Concat(sets...) {
			inner = append(inner, min(max(s.first, r.First), r.Last), min(max(s.last+1, r.First), r.Last))
		}
		for _, v := range inner {
			if class, ok := classOf[rules(v)]; !ok || class != r.Class {
				t.Fatalf("%#x is in %v, but its rules are those of %#x", v, r, class)
			}
		}
	}
	if next-1 != top {
		t.Fatalf("the ranges end at %#x", next-1)
	}
}
