package master

import (
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

func TestTheFleetIsBoundedAndForgets(t *testing.T) {
	const lids = 10_000
	f, now := newFleet(), time.Now()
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
