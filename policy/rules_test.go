package policy

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/mad"
)

const everyField = mad.PathServiceID | mad.PathDGID | mad.PathSGID | mad.PathTClass | mad.PathPKey | mad.PathQoSClass

func pathQuery(client Client, mask mad.Mask, p mad.PathRecord) Query {
	return Query{client, "mlx5_0:1", mad.NewRequest(mad.Get, mad.AttrPathRecord, mask, p.Append(nil))}
}

var samplePath = mad.PathRecord{
	ServiceID: 0x8000_0000_0106_03dc, DGID: mad.NewGID(mad.DefaultPrefix, 0x20), SGID: mad.NewGID(0xfec0<<48, 0x10),
	TClass: 32, PKey: 0x8001, QoSClass: 0x123, SL: 7,
}

func mustRules(t testing.TB, rules ...Rule) *Rules {
	t.Helper()
	r, err := NewRules(rules...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func prefixes(s string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(s)} }

func services(first, last mad.ServiceID) []Range[mad.ServiceID] {
	return []Range[mad.ServiceID]{{first, last}}
}

func TestConditions(t *testing.T) {
	id := samplePath.ServiceID
	for name, c := range map[string]struct {
		yes, no Match
		needs   mad.Mask
	}{
		"client":     {Match{Clients: []Client{IPoIB, RDMACM}}, Match{Clients: []Client{MAD}}, 0},
		"port":       {Match{Ports: []string{"sim", "MLX5_0:1"}}, Match{Ports: []string{"mlx5_0:2"}}, 0},
		"device":     {Match{Ports: []string{"mlx5_0"}}, Match{Ports: []string{"mlx5"}}, 0},
		"attribute":  {Match{Attrs: []mad.Attr{mad.AttrPathRecord}}, Match{Attrs: []mad.Attr{mad.AttrNodeRecord}}, 0},
		"method":     {Match{Methods: []mad.Method{mad.Get}}, Match{Methods: []mad.Method{mad.GetTable}}, 0},
		"pkey":       {Match{PKeys: []mad.PKey{1}}, Match{PKeys: []mad.PKey{0x8002}}, mad.PathPKey},
		"range end":  {Match{ServiceIDs: services(0, id)}, Match{ServiceIDs: services(0, id-1)}, mad.PathServiceID},
		"half an ID": {Match{ServiceIDs: services(id, 1<<64-1)}, Match{ServiceIDs: services(id+1, 1<<64-1)}, 1},
		"qos_class":  {Match{QoSClasses: []Range[mad.QoSClass]{{0x123, 0x123}}}, Match{QoSClasses: []Range[mad.QoSClass]{{0, 0x122}}}, mad.PathQoSClass},
		"tclass":     {Match{TClasses: []Range[uint8]{{0, 0}, {32, 40}}}, Match{TClasses: []Range[uint8]{{0, 31}, {33, 255}}}, mad.PathTClass},
		"sgid":       {Match{SGIDs: prefixes("fec0::/10")}, Match{SGIDs: prefixes("fe80::/10")}, mad.PathSGID},
		"dgid":       {Match{DGIDs: prefixes("fe80::21/127")}, Match{DGIDs: prefixes("fe80::21/128")}, mad.PathDGID},
		"any dgid":   {Match{DGIDs: prefixes("::/0")}, Match{DGIDs: prefixes("ff00::/8")}, mad.PathDGID},
		"dguid":      {Match{DGUIDs: []mad.GUID{0x20}}, Match{DGUIDs: []mad.GUID{0x10}}, mad.PathDGID},
	} {
		rules := mustRules(t, Rule{Name: "no", Match: c.no}, Rule{Name: "yes", Match: c.yes}, Rule{Name: "rest"})
		q := pathQuery(RDMACM, everyField, samplePath)
		if got := rules.Decide(q).Rule; got != "yes" {
			t.Errorf("%s: rule %q decided", name, got)
		}
		if c.needs == 0 {
			continue
		}
		if got := rules.Decide(pathQuery(RDMACM, everyField&^c.needs, samplePath)).Rule; got != "rest" {
			t.Errorf("%s, not in the mask: rule %q decided", name, got)
		}
		q.Request = q.Request[:mad.HeaderSize+7]
		if got := rules.Decide(q).Rule; got != "rest" {
			t.Errorf("%s, in a cut record: rule %q decided", name, got)
		}
	}
}

func TestDecision(t *testing.T) {
	rule := Rule{
		Match:  Match{ServiceIDs: []Range[mad.ServiceID]{{500, 600}, {100, 200}}, PKeys: []mad.PKey{0xffff}},
		Action: Refresh, TTL: time.Hour, Spread: true, EquivalentServiceIDs: true, SL: new(mad.SL(0)), MTU: 4, Rate: 7,
	}
	rules := mustRules(t, rule)
	*rule.SL, rule.Match.ServiceIDs[1].Last = 9, 100 // the rules are a copy

	service := mad.ServiceRecord{ID: 150, PKey: 0x7fff}.Append(nil)
	for _, c := range []struct {
		query Query
		want  Decision
	}{
		{pathQuery(SRP, everyField, mad.PathRecord{ServiceID: 150, PKey: 0xffff}), Decision{
			Action: Refresh, Rule: "rule 1", TTL: time.Hour, Spread: true,
			QoS: &QoS{ServiceID: new(mad.ServiceID(500)), SL: new(mad.SL(0)), MTU: 4, Rate: 7},
		}},
		{pathQuery(SRP, everyField, mad.PathRecord{ServiceID: 300, PKey: 0xffff}), Decision{}},
		{
			Query{Request: mad.NewRequest(mad.GetTable, mad.AttrServiceRecord, mad.ServiceServiceID|mad.ServicePKey, service)},
			Decision{Action: Refresh, Rule: "rule 1", TTL: time.Hour},
		},
		{Query{Request: mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, ^mad.Mask(0), service)}, Decision{}},
	} {
		if diff := cmp.Diff(c.want, rules.Decide(c.query)); diff != "" {
			t.Errorf("%v: %s", c.query.Request.Attr(), diff)
		}
	}
}

func TestBadRules(t *testing.T) {
	for want, r := range map[string]Rule{
		"unknown action":        {Action: 9},
		"negative":              {TTL: -1},
		"SL 16":                 {SL: new(mad.SL(16))},
		"no MTU":                {MTU: 6},
		"no rate":               {Rate: 1},
		"match on service_id":   {EquivalentServiceIDs: true},
		"match on qos_class":    {EquivalentQoSClasses: true},
		"not with forward":      {Action: Forward, TTL: time.Second},
		"not with deny":         {Action: Deny, Spread: true},
		"ends before it starts": {Match: Match{ServiceIDs: services(2, 1)}},
		"the most is 4095":      {Match: Match{QoSClasses: []Range[mad.QoSClass]{{0, 4096}}}},
		"not a GID prefix":      {Match: Match{DGIDs: prefixes("10.0.0.0/8")}},
		"name is empty":         {Match: Match{Ports: []string{""}}},
	} {
		if _, err := NewRules(Rule{}, r); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "rule 2") {
			t.Errorf("got %v, want an error of rule 2 with %q", err, want)
		}
	}
}

func TestExplain(t *testing.T) {
	rules := mustRules(t,
		Rule{Name: "a", Match: Match{Clients: []Client{IPoIB, SRP}, PKeys: []mad.PKey{1}, TClasses: []Range[uint8]{{0, 9}}}},
		Rule{Name: "b", Match: Match{Ports: []string{"mlx5_0"}, PKeys: []mad.PKey{1}, DGIDs: prefixes("fe80::/64")}},
		Rule{Name: "c"})
	want := []Step{
		{0, "a", false, "client is rdma_cm, not ipoib or srp; the query has no tclass"},
		{1, "b", true, "port mlx5_0:1 is in mlx5_0; pkey is 0x0001/0x8001; dgid fe80::20 is in fe80::/64"},
	}
	if diff := cmp.Diff(want, rules.Explain(pathQuery(RDMACM, everyField&^mad.PathTClass, samplePath))); diff != "" {
		t.Error(diff)
	}
}

// tenRules has nine rules that fail at their last condition, and then one that matches.
func tenRules(t testing.TB) *Rules {
	list := make([]Rule, 10)
	for i := range list {
		list[i].Match = Match{Clients: []Client{RDMACM}, Ports: []string{"mlx5_0"}, PKeys: []mad.PKey{1}, DGUIDs: []mad.GUID{0x17 + mad.GUID(i)}}
		list[i].MTU = 4
	}
	return mustRules(t, list...)
}

func TestDecideDoesNotAllocate(t *testing.T) {
	var p Policy = tenRules(t)
	q := pathQuery(RDMACM, everyField, samplePath)
	var d Decision
	if n := testing.AllocsPerRun(100, func() { d = p.Decide(q) }); n != 0 || d.Rule != "rule 10" {
		t.Errorf("%v allocations to reach %q", n, d.Rule)
	}
}

func BenchmarkDecide(b *testing.B) {
	rules, q := tenRules(b), pathQuery(RDMACM, everyField, samplePath)
	b.ReportAllocs()
	for b.Loop() {
		rules.Decide(q)
	}
}

func FuzzDecide(f *testing.F) {
	rules := tenRules(f)
	f.Add([]byte(pathQuery(RDMACM, everyField, samplePath).Request))
	f.Fuzz(func(t *testing.T, b []byte) {
		if len(b) < mad.HeaderSize {
			return
		}
		q := Query{RDMACM, "mlx5_0:1", b}
		steps := rules.Explain(q)
		if last, d := steps[len(steps)-1], rules.Decide(q); last.Matched != (d.Rule == last.Rule) {
			t.Errorf("Explain ends with %+v, but %q decided", last, d.Rule)
		}
	})
}
