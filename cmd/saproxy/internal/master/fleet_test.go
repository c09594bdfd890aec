package master

import (
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

func TestTheFleetIsBoundedAndForgets(t *testing.T) {
	const lids = 10_000
	f, now := newFleet(1, func() mad.GUID { return 1 }), time.Now()
	for lid := range mad.LID(lids) {
		for guid := range mad.GUID(2 * maxNodesPerLID) {
			f.note(1+lid, mad.CheckIn{GUID: guid, Report: &mad.NodeReport{}}, now)
		}
	}
	// Each LID may have one line, however full the list is.
	if n := len(f.list(now)); n < maxNodes || n > maxNodes+lids {
		t.Errorf("%d nodes are listed", n)
	}
	if left := f.list(now.Add(forgottenAfter + time.Second)); len(left) > 0 || f.nodes != 0 {
		t.Errorf("after a day, %d nodes are listed and %d counted", len(left), f.nodes)
	}
}

func TestWhichNodesAFailoverTakesElsewhere(t *testing.T) {
	const own, other, third mad.GUID = 1, 2, 3
	followsSM, byAddress, oldProtocol := mad.NodeReport{Port: "p"}, mad.NodeReport{Port: "p", ByAddress: true}, mad.NodeReport{}
	for name, c := range map[string]struct {
		node    mad.NodeReport
		askedAt []mad.GUID // the active SM at each of its requests
		now     mad.GUID
		want    bool
	}{
		"beside the SM":    {followsSM, []mad.GUID{own}, own, false},
		"after a failover": {followsSM, []mad.GUID{own}, other, true},
		"idle, and still reporting at the old LID": {followsSM, []mad.GUID{other}, other, true},
		"of the first protocol, and idle":          {oldProtocol, []mad.GUID{own, other}, other, true},
		"of the first protocol, under a switch":    {oldProtocol, []mad.GUID{other}, other, false},
		"by address, not heard since":              {byAddress, []mad.GUID{other}, third, true},
		"by address, and heard since":              {byAddress, []mad.GUID{own, other}, other, false},
	} {
		var sm mad.GUID
		f := newFleet(own, func() mad.GUID { return sm })
		for _, sm = range c.askedAt {
			f.note(7, mad.CheckIn{GUID: 7, Report: &c.node}, time.Now())
		}
		if sm = c.now; f.list(time.Now())[0].Elsewhere != c.want {
			t.Errorf("a node %s: elsewhere is %v", name, !c.want)
		}
	}
}
