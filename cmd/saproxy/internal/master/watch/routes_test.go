package watch

import (
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

func TestWhichMovedRoutesMatter(t *testing.T) {
	const host = 5
	fast, slow := mad.PortLink{Width: 2}, mad.PortLink{Width: 1}
	via := func(port uint8) []mad.LFTRecord {
		r := mad.LFTRecord{LID: 1, Block: 1}
		r.Ports[host] = port
		return []mad.LFTRecord{r}
	}
	for name, c := range map[string]struct {
		before, after []mad.PortLink
		port          uint8
		matters       bool
	}{
		"between alike links":      {[]mad.PortLink{fast}, []mad.PortLink{fast}, 2, false},
		"between unlike links":     {[]mad.PortLink{fast, slow}, []mad.PortLink{fast, slow}, 2, true},
		"none moves":               {[]mad.PortLink{fast, slow}, []mad.PortLink{fast, slow}, 1, false},
		"the last fast link fails": {[]mad.PortLink{fast, slow}, []mad.PortLink{slow}, 2, true},
		"the route is lost":        {[]mad.PortLink{fast}, []mad.PortLink{fast}, mad.NoRoute, true},
	} {
		var b routeBlock
		b.replace(via(1), c.before, time.Time{})
		if got := b.replace(via(c.port), c.after, time.Time{}); slices.Equal(got, []mad.LID{mad.LFTBlockSize + host}) != c.matters {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestATrunkThatSlowsDownChangesEverything(t *testing.T) {
	read := func(width uint8, links ...mad.LinkRecord) *Reading {
		return &Reading{
			Ports: []Port{{NodeRecord: mad.NodeRecord{LID: 1, Type: mad.NodeSwitch}}, {NodeRecord: mad.NodeRecord{LID: 2, Type: mad.NodeSwitch}}},
			Links: links, PortInfos: []mad.PortInfoRecord{{LID: 1, Port: 3, Link: mad.PortLink{Width: width}}},
		}
	}
	var v routes
	link := mad.LinkRecord{FromLID: 1, FromPort: 3, ToLID: 2, ToPort: 4}
	got := []bool{v.compareTrunks(read(2, link)), v.compareTrunks(read(2)), v.compareTrunks(read(2, link)), v.compareTrunks(read(1, link))}
	if !slices.Equal(got, []bool{false, false, false, true}) {
		t.Errorf("when it is found, cut, back and slower: %v", got)
	}
	for _, unread := range []bool{false, true} {
		cut := read(0)
		cut.began = time.Now()
		if v.compareTrunks(cut); unread {
			v.blocks = []routeBlock{{}}
		}
		if got := v.compareTrunks(read(map[bool]uint8{false: 2, true: 1}[unread], link)); got != unread {
			t.Errorf("back at another rate, with routes unread %v: %v", unread, got)
		}
	}
}
