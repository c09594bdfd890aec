//go:build rig

package rigtest

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// timeUntil is waitFor, and logs how long it took.
func timeUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	began := time.Now()
	waitFor(t, "the moment when "+what, done)
	t.Logf("%s after %v", what, time.Since(began).Round(time.Millisecond))
}

func TestRoutesFollowTheFabric(t *testing.T) {
	// Nothing but traps 64 and 65 and the port's own state may correct the cache.
	const config = quiet + "link_changes = false\n[cache]\nttl = \"1h\"\nunsubscribed_ttl = \"1h\"\nnegative_ttl = \"1h\""
	const (
		other    node    = 4
		noRoute  mad.LID = 0
		peerLID  mad.LID = 100
		otherLID mad.LID = 101
	)
	for name, args := range map[string][]string{"by netlink alone": nil, "steered": {"--steer"}} {
		t.Run(name, func(t *testing.T) {
			master := newSubnet(t, smOptions{})
			startIPoIB(t, peer, other)
			pinNeighbour(t, peer)
			pinNeighbour(t, other)
			d := startProxy(t, config, args...)
			routeIs := func(to node, dlid mad.LID) func() bool {
				return func() bool {
					path, err := resolveRoute(t, to, 1000)
					if dlid == noRoute {
						return errors.Is(err, unix.EIO)
					}
					return err == nil && path.DLID == dlid
				}
			}
			// What is held can only be replaced by an invalidation.
			waitHeld := func(to node, dlid mad.LID) {
				t.Helper()
				if args != nil {
					waitSteered(t)
				}
				waitFor(t, "the answer to be held", func() bool {
					before := d.answered(t, policy.RDMACM, proxy.OutcomeHit)
					return routeIs(to, dlid)() && d.answered(t, policy.RDMACM, proxy.OutcomeHit) > before && d.port(t, local).Subscribed
				})
			}

			waitHeld(peer, peer.lid(t))
			peer.unplug(t)
			timeUntil(t, "the route to a port that left fails", routeIs(peer, noRoute))

			// A running OpenSM gives a returning port its old LID, so it takes a new one to change that.
			waitHeld(other, other.lid(t))
			second := startSM(t, standby, smOptions{
				conf: "sm_priority 9\nhonor_guid2lid_file TRUE",
				lids: map[node]mad.LID{peer: peerLID, other: otherLID},
			})
			waitFor(t, "the handover", func() bool { return other.lid(t) == otherLID })
			timeUntil(t, "a route has the LID that the new master gave", routeIs(other, otherLID))
			second.waitUp(t)
			master.waitStandby(t)
			waitHeld(other, otherLID)
			if got := d.port(t, local).SMLID; got != standby.lid(t) {
				t.Errorf("the daemon has SM LID %d", got)
			}

			waitHeld(peer, noRoute)
			peer.plug(t)
			timeUntil(t, "the route to the port that returned has its new LID", routeIs(peer, peerLID))
		})
	}
}
