//go:build rig

package rigtest

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

func TestRoutesCostOneQueryPerPeerAndClass(t *testing.T) {
	const (
		policy           = "qos-ulps\ndefault : 1\nany, service-id 0x010603dc : 3\niser, port-num 3260, 4420-4429 : 5\nrds : 2\nend-qos-ulps"
		classes          = 4
		firstPeer, peers = 6, 5
	)
	sls := map[uint16]mad.SL{987: 1, 988: 3, 989: 1, 3260: 5, 4419: 1, 4420: 5, 4425: 5, 4429: 5, 4430: 1, 18634: 2}
	for i := range uint16(20) {
		sls[32768+1409*i] = 1
	}
	sm, key := newSubnet(t, smOptions{qos: policy}), newMasterKey(t)
	startIPoIB(t)
	local.pinAll(t)
	m := startMaster(t, sm, key)
	m.Await(t, "classes", func() bool { return m.status(t).Classes == classes })
	d := startProxy(t, fmt.Sprintf("[master]\npublic_key = %q\n%s", key+".pub", quiet))
	waitFor(t, "the node to have the classes", func() bool { return d.port(t, local).Master.Classes != mad.Digest{} })

	wire(t)
	for tcpPort, want := range sls {
		var to []netip.AddrPort
		for i := range node(peers) {
			to = append(to, (firstPeer + i).pinned(tcpPort))
		}
		for i, l := range local.resolveRoutes(t, to...) {
			if l.err != nil || l.path.SL != want || l.path.DGID != (firstPeer+node(i)).gid() {
				t.Errorf("the route to %v is %+v (%v), want SL %d", to[i], l.path, l.err, want)
			}
		}
	}
	// A stalled guest may lose a voucher, and then asks once more for what it held.
	asked := len(pathQueries(t))
	t.Logf("%d lookups cost the SA %d path queries", len(sls)*peers, asked)
	if asked < peers*classes || asked > 2*peers*classes {
		t.Errorf("%d path queries for %d peers and %d classes", asked, peers, classes)
	}
}
