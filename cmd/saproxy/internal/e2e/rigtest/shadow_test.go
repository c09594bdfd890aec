//go:build rig

package rigtest

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

func TestInShadowModeRDMACMGetsANewSLAtOnce(t *testing.T) {
	const deniedPort = 4420
	for _, way := range []string{"netlink", "steered"} {
		t.Run(way, func(t *testing.T) {
			sm := newSubnet(t, smOptions{qos: lustrePolicy(3)})
			startIPoIB(t, peer)
			config := func(shadow bool) string {
				return quiet + fmt.Sprintf("[cache]\nshadow = %v\n[steer]\nenabled = %v\n[[rule]]\nmatch.tcp_port = %d\naction = 'deny'\n", shadow, way == "steered", deniedPort)
			}
			d := startProxy(t, config(true))
			d.settle(t, way)
			waitFor(t, "the path to be held", func() bool {
				d.wantLustreSL(t, "at first", 3)
				s := d.port(t, local)
				return s.Subscribed && s.QoS == "on" && s.Shadow.WouldHit > 0
			})
			must(resolveRoute(t, peer, deniedPort))(t)

			writeFile(t, filepath.Join(sm.dir, "qos-policy.conf"), lustrePolicy(5))
			sm.heavySweep(t)
			d.settle(t, way)
			before := d.port(t, local).Shadow
			wire(t)
			d.wantLustreSL(t, "after an edit that no notice tells of", 5)
			d.wantLustreSL(t, "the next time", 5)
			if asked := len(wire(t).requests(local, smNode, mad.AttrPathRecord)); asked != 2 {
				t.Errorf("two lookups cost the SA %d path queries", asked)
			}
			s := d.port(t, local)
			if s.Hits != 0 || s.Shadow.WouldHit != before.WouldHit+2 || s.Shadow.WouldDiffer != 2 || s.Shadow.WouldDeny != 1 {
				t.Errorf("%d hits, and the shadow went from %+v to %+v", s.Hits, before, s.Shadow)
			}
			status := run(t, "saproxy", "status")
			t.Logf("$ saproxy status\n%s", status)
			contains(t, strings.Join(strings.Fields(status), " "), "and 2 differed", "for rdma_cm", "sl: held 3, the SA says 5")

			// What the shadow said is what the cache then does.
			writeFile(t, d.status(t).Config, config(false))
			run(t, "saproxy", "reload")
			d.wantLustreSL(t, "from the cache", 3)
			if _, err := resolveRoute(t, peer, deniedPort); err == nil || d.port(t, local).Denied != 1 {
				t.Errorf("the denied lookup gives %v, and status counts %d", err, d.port(t, local).Denied)
			}
		})
	}
}
