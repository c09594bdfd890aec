package share

import (
	"fmt"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/mad"
)

func (t tree) sort(of partition) *kinds {
	return sortPairs(newFabric(t.Reading), of, func(int, []uint16) {})
}

// kindOf describes the kind of a pair, or returns "".
func (k *kinds) kindOf(from, to mad.LID) string {
	a, fromKnown := k.hostAt(from)
	b, toKnown := k.hostAt(to)
	if !fromKnown || !toKnown {
		return ""
	}
	if source, ok := k.sourceOf(a); ok && k.column(pair{a, b}) != 0 {
		return fmt.Sprint(source, k.column(pair{a, b}))
	}
	return ""
}

func groupPolicy(group, condition string) *qospolicy.Policy {
	return qospolicy.Parse(fmt.Appendf(nil, `port-groups
port-group
name: g
%s
end-port-group
end-port-groups
qos-levels
qos-level
name: DEFAULT
sl: 0
end-qos-level
end-qos-levels
qos-match-rules
qos-match-rule
destination: g
%s
qos-level-name: DEFAULT
end-qos-match-rule
end-qos-match-rules
`, group, condition))
}

// Each case changes something about the pair from LID 1 to LID 9, and nothing about that from 18 to 26.
func TestWhatSetsAPairApart(t *testing.T) {
	const same, differs, none = "the same kind", "another kind", "no kind"
	port := func(at jack, edit func(*mad.PortInfoRecord)) func(tree) {
		return func(t tree) { t.editPort(at, edit) }
	}
	host, uplink, downlink, wayBack := jack{9, 1}, jack{firstLeaf, perLeaf + 2}, jack{firstSpine + 1, 2}, jack{firstSpine + 1, 1}
	for name, c := range map[string]struct {
		edit func(tree)
		want string
	}{
		"nothing":                {func(tree) {}, same},
		"the source's width":     {port(jack{1, 1}, narrow), differs},
		"the width at its leaf":  {port(jack{firstLeaf, 1}, narrow), differs},
		"the destination's":      {port(host, narrow), differs},
		"an uplink's":            {port(uplink, narrow), differs},
		"a downlink's":           {port(downlink, narrow), differs},
		"a link off the route":   {port(jack{firstLeaf, perLeaf + 1}, narrow), same},
		"a wider link":           {port(uplink, func(p *mad.PortInfoRecord) { p.Link.Width = 8 }), same},
		"an unknown width":       {port(uplink, func(p *mad.PortInfoRecord) { p.Link.Width = 32 }), none},
		"a link's speed":         {port(wayBack, func(p *mad.PortInfoRecord) { p.Link.Speed = 1 }), differs},
		"a faster one":           {port(uplink, func(p *mad.PortInfoRecord) { p.Link.ExtSpeed = 8 }), differs},
		"a link's MTU":           {port(uplink, func(p *mad.PortInfoRecord) { p.Link.MTUCap = 4 }), differs},
		"extended speeds":        {port(host, func(p *mad.PortInfoRecord) { p.Capabilities = capExtendedSpeeds }), differs},
		"HDR and 2X":             {port(host, func(p *mad.PortInfoRecord) { p.Capabilities2 = 0x30 }), differs},
		"another capability":     {port(host, func(p *mad.PortInfoRecord) { p.Capabilities = mad.PortManagesDevices }), same},
		"the prefix":             {port(host, func(p *mad.PortInfoRecord) { p.Prefix++ }), differs},
		"a Tavor":                {func(t tree) { t.host(9).DeviceID = tavor }, differs},
		"a router":               {func(t tree) { t.host(9).Type = mad.NodeRouter }, none},
		"a GUID used twice":      {func(t tree) { t.host(9).PortGUID = t.host(10).PortGUID }, none},
		"a limited destination":  {func(t tree) { t.host(9).PKeys[0] = 0x7fff }, differs},
		"a limited source":       {func(t tree) { t.host(1).PKeys[0] = 0x7fff }, none},
		"another partition":      {func(t tree) { t.host(9).PKeys = append(t.host(9).PKeys, 0x8010) }, same},
		"a port group":           {func(t tree) { t.Policy = groupPolicy("port-guid: 0x901", "") }, differs},
		"another partition's":    {func(t tree) { t.Policy = groupPolicy("port-guid: 0x901", "pkey: 0x10") }, same},
		"a name in a group":      {func(t tree) { t.Policy = groupPolicy("port-name: node9/P1", "") }, differs},
		"which two nodes have":   {func(t tree) { t.Policy, t.host(10).Description = groupPolicy("port-name: node9/P1", ""), "node9" }, none},
		"a new name":             {func(t tree) { t.Renamed = []mad.LID{9} }, none},
		"a hole":                 {func(t tree) { *t.route(firstLeaf, 9) = mad.NoRoute }, none},
		"a hole on the way back": {func(t tree) { *t.route(firstLeaf+1, 1) = mad.NoRoute }, none},
		"a loop":                 {func(t tree) { *t.route(firstSpine+1, 9) = 1 }, none},
		"a route to a neighbour": {func(t tree) { *t.route(firstLeaf+1, 9) = 2 }, none},
		"a neighbour unrouted":   {func(t tree) { *t.route(firstLeaf, 2) = mad.NoRoute }, same},
		"a hidden LinkRecord": {func(t tree) {
			t.Links = slices.DeleteFunc(t.Links, func(l mad.LinkRecord) bool { return l.FromLID == 9 || l.ToLID == 9 })
		}, same},
	} {
		tree := newTree(32)
		c.edit(tree)
		k := tree.sort(defaultPartition)
		kind, other := k.kindOf(1, 9), k.kindOf(18, 26)
		got := map[bool]string{true: same, false: differs}[kind == other]
		if kind == "" {
			got = none
		}
		if got != c.want || other == "" {
			t.Errorf("%s: the pair has %s, want %s; the other pair has %q", name, got, c.want, other)
		}
	}
}

func TestTenantsDoNotMultiplyEachOthersKinds(t *testing.T) {
	const tenants = 100
	tree := newTree(4 * tenants)
	for lid := mad.LID(1); lid <= 4*tenants; lid++ {
		tree.host(lid).PKeys = append(tree.host(lid).PKeys, 0x8001+mad.PKey(lid%tenants))
	}
	for of, want := range map[partition]struct{ columns, pairs int }{
		defaultPartition: {1, 400 * 399}, 7: {1, 4 * 3}, anyPartition: {tenants, 400 * 399},
	} {
		if k := tree.sort(of); len(k.columns)-1 != want.columns || k.pairs != want.pairs {
			t.Errorf("partition %#x has %d columns for %d pairs, want %+v", of, len(k.columns)-1, k.pairs, want)
		}
	}
}

func TestSamplesAreOfTheirKindAndSpareOpenSMsLog(t *testing.T) {
	const tenant = 0x10
	tree := newTree(64)
	tree.editPort(jack{firstLeaf + 2, perLeaf + 1}, narrow)
	for lid := mad.LID(1); lid <= 64; lid++ {
		tree.host(lid).PKeys = append(tree.host(lid).PKeys, tenant|mad.PKey(lid%3/2)<<15)
	}
	k, found := tree.sort(tenant), 0
	for source := range k.sources {
		for column, pairs := range k.samples(source, func(h int) bool { return h%5 != 0 }) {
			for _, p := range pairs {
				from, _ := k.sourceOf(p.from)
				bothLimited := k.hosts[p.from].PKeys[1] == tenant && k.hosts[p.to].PKeys[1] == tenant
				if found++; from != source || int(k.column(p)) != column || bothLimited || p.from%5 == 0 || p.to%5 == 0 {
					t.Errorf("%+v is no sample of column %d of %+v", p, column, source)
				}
			}
		}
	}
	if want := (4 + 2) * pairsPerKind; found < want-2 || found > want { // the narrow link has few pairs
		t.Errorf("%d samples, want about %d", found, want)
	}
}

func TestThePortListOutlastsAFewNewPorts(t *testing.T) {
	first, _ := portList{}.update(newFabric(newTree(100).Reading).hosts)
	for hosts, wantAdded := range map[mad.LID]int{50: 0, 100 + maxAdded: maxAdded} {
		if l, added := first.update(newFabric(newTree(hosts).Reading).hosts); l.Digest != first.Digest || len(added) != wantAdded {
			t.Errorf("with %d hosts, %d were added to the list %v, which was %v", hosts, len(added), l.Digest, first.Digest)
		}
	}
	if l, added := first.update(newFabric(newTree(101 + maxAdded).Reading).hosts); l.Digest == first.Digest || added != nil {
		t.Errorf("the list stayed, with %d added", len(added))
	}
}
