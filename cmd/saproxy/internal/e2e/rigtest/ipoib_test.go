//go:build rig

package rigtest

import (
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// IPoIB asks for a path once, when a new SM tells it to register again, and keeps the
// answer. No poll or heartbeat of the proxy can come sooner than that.
func TestIPoIBFollowsAPeerToItsNewLID(t *testing.T) {
	withPeerAt := func(lid mad.LID) smOptions {
		return smOptions{lids: map[node]mad.LID{smNode: 1, local: 2, peer: lid}}
	}
	for name, args := range map[string][]string{"by netlink": nil, "by MAD": {"--steer"}} {
		t.Run(name, func(t *testing.T) {
			master := newSubnet(t, withPeerAt(40))
			config := quiet
			if args != nil {
				config += "[kernel]\nenabled = false\n"
			}
			d := startProxy(t, config, args...)
			if args != nil {
				waitSteered(t)
			}
			startIPoIB(t, peer)
			ping(t, peer)
			restartIPoIB(t)
			ping(t, peer)
			if s := d.port(t, local); s.Hits != 0 || s.Misses < 2 {
				t.Errorf("IPoIB's lookups made %d hits and %d misses", s.Hits, s.Misses)
			}

			master.kill()
			startSM(t, smNode, withPeerAt(50)).waitUp(t)
			ping(t, peer)
			contains(t, ipoibPaths(t), "0x0032")
		})
	}
}
