package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/saproxy/saproxy/mad"
)

func TestUnreachable(t *testing.T) {
	nodes, paths := []mad.Attr{mad.AttrNodeRecord}, []mad.Attr{mad.AttrPathRecord}
	for _, c := range []struct {
		want    string // about the last rule; empty if it can match
		matches []Match
	}{
		{`by "rule 1"`, []Match{{}, {Clients: []Client{API}}}},
		{"", []Match{{Clients: []Client{API}}, {}}},
		{`by "rule 1" and "rule 2"`, []Match{{ServiceIDs: services(0, 9)}, {ServiceIDs: services(10, 20)}, {ServiceIDs: services(5, 15)}}},
		{"", []Match{{ServiceIDs: services(0, 9)}, {ServiceIDs: services(11, 20)}, {ServiceIDs: services(5, 15)}}},
		{"", []Match{{ServiceIDs: services(0, 1<<64-1)}, {Attrs: paths}}},
		{"taken earlier", []Match{{Attrs: paths}, {Clients: []Client{IPoIB}}}},
		{"taken earlier", []Match{{Ports: []string{"mlx5_0"}}, {Ports: []string{"mlx5_0:2"}}}},
		{"", []Match{{Ports: []string{"mlx5_0:2"}}, {Ports: []string{"mlx5_0"}}}},
		{"taken earlier", []Match{{PKeys: []mad.PKey{0x8001}}, {PKeys: []mad.PKey{1}}}},
		{"taken earlier", []Match{{DGIDs: prefixes("fe80::/64")}, {DGIDs: prefixes("fe80:0:0:1::/64")}, {DGIDs: prefixes("fe80::/63")}}},
		{"", []Match{{DGIDs: prefixes("fe80::/64")}, {DGIDs: prefixes("fe80::/63")}}},
		{"ipoib never sends a service_id", []Match{{Clients: []Client{IPoIB}, ServiceIDs: services(1, 1)}}},
		{"srp sends only Get", []Match{{Clients: []Client{SRP}, Attrs: nodes}}},
		{"no pkey in queries of that attribute", []Match{{Attrs: nodes, PKeys: []mad.PKey{1}}}},
		{"not responses", []Match{{Methods: []mad.Method{mad.GetResp}}}},
	} {
		list := make([]Rule, len(c.matches))
		for i, m := range c.matches {
			list[i].Match = m
		}
		got := mustRules(t, list...).Unreachable()
		if c.want == "" && len(got) > 0 ||
			c.want != "" && (len(got) != 1 || got[0].Index != len(list)-1 || !strings.Contains(got[0].Reason, c.want)) {
			t.Errorf("%+v: got %+v, want %q", c.matches, got, c.want)
		}
	}
}

// In a world small enough to try every query, a rule is reported exactly if none reaches it.
func TestUnreachableAgreesWithTryingEveryQuery(t *testing.T) {
	var queries []Query
	for i := range len(clientNames) * 4 * 5 * 3 * 2 {
		digit := func(base int) (d int) {
			d, i = i%base, i/base
			return d
		}
		client, attr := Client(digit(len(clientNames))), []mad.Attr{mad.AttrPathRecord, mad.AttrServiceRecord, mad.AttrNodeRecord, 0x12}[digit(4)]
		id, pkey, port := digit(5), digit(3), fmt.Sprint("p:", digit(2)) // 0 is not set
		if _, kernel := neverSent[client]; kernel && attr != mad.AttrPathRecord || client == IPoIB && id > 0 {
			continue
		}
		record := mad.PathRecord{ServiceID: mad.ServiceID(id), PKey: mad.PKey(pkey)}.Append(nil)
		mask := mad.PathServiceID*mad.Mask(min(id, 1)) | mad.PathPKey*mad.Mask(min(pkey, 1))
		if attr == mad.AttrServiceRecord {
			record = mad.ServiceRecord{ID: mad.ServiceID(id), PKey: mad.PKey(pkey)}.Append(nil)
			mask = mad.ServiceServiceID*mad.Mask(min(id, 1)) | mad.ServicePKey*mad.Mask(min(pkey, 1))
		}
		queries = append(queries, Query{client, port, mad.NewRequest(mad.Get, attr, mask, record)})
	}
	rule := rapid.Custom(func(t *rapid.T) Rule {
		m := Match{
			Clients: rapid.SliceOfN(rapid.SampledFrom([]Client{MAD, IPoIB, RDMACM, SRP, API}), 0, 4).Draw(t, "clients"),
			Ports:   rapid.SliceOfN(rapid.SampledFrom([]string{"p:0"}), 0, 1).Draw(t, "ports"),
			Attrs:   rapid.SliceOfN(rapid.SampledFrom([]mad.Attr{mad.AttrPathRecord, mad.AttrServiceRecord, mad.AttrNodeRecord}), 0, 2).Draw(t, "attrs"),
			PKeys:   rapid.SliceOfN(rapid.SampledFrom([]mad.PKey{1, 2}), 0, 2).Draw(t, "pkeys"),
		}
		if first := rapid.IntRange(0, 4).Draw(t, "first"); first > 0 {
			m.ServiceIDs = services(mad.ServiceID(first), mad.ServiceID(rapid.IntRange(first, 4).Draw(t, "last")))
		}
		return Rule{Match: m}
	})
	for seed := range 1000 {
		list := rapid.SliceOfN(rule, 2, 10).Example(seed)
		rules, reached := mustRules(t, list...), map[string]bool{}
		for _, q := range queries {
			reached[rules.Decide(q).Rule] = true
		}
		reported := rules.Unreachable()
		for i := range list {
			if dead := slices.ContainsFunc(reported, func(u Unreachable) bool { return u.Index == i }); dead == reached[fmt.Sprint("rule ", i+1)] {
				t.Fatalf("seed %d: rule %d reported = reached = %v in %+v", seed, i+1, dead, list)
			}
		}
	}
}
