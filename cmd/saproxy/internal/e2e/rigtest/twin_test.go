//go:build rig

package rigtest

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// twin is a node like the local one, without saproxy. The nodes share a kernel, so the daemon
// sees the twin's lookups too. It declines them, and the kernel asks the SA at once.
const twin node = 4

// The bounds of docs/coherence.md, with the default configuration.
const (
	boundReport    = 0
	boundPortRead  = time.Second
	boundPKeys     = 3 * time.Second // with two in use
	boundHeartbeat = 12500 * time.Millisecond

	// emulationSlack is added to each, for a guest on a busy host.
	emulationSlack = 4 * time.Second
)

// outlook is what a node's clients have of the peer.
type outlook struct {
	pings     bool
	ipoibDLID string         // while it pings
	route     mad.PathRecord // rdma_cm's, without its source; zero if there is none
}

func (n node) outlook(t *testing.T) (o outlook) {
	t.Helper()
	o.route = n.resolveRoutes(t, peer.pinned(1000))[0].path
	o.route.SGID, o.route.SLID = mad.GID{}, 0
	_, status := try(t, n.on("ping", "-c", "1", "-W", "1", peer.ip().String())...)
	o.pings = status == 0
	if o.pings {
		held := regexp.MustCompile(fmt.Sprintf(`:%x\s+complete:\s+yes\s+DLID:\s+(\w+)`, uint16(peer.guid())))
		if m := held.FindStringSubmatch(readFile(t, "/sys/kernel/debug/ipoib/"+n.netdev()+"_path")); m != nil {
			o.ipoibDLID = m[1]
		}
	}
	return o
}

// twins compares the local node with its twin.
type twins struct {
	daemon  *daemon
	steered bool
}

// converge waits until the twin's outlook is the expected one. The local node must have
// the same within the bound.
func (w twins) converge(t *testing.T, change string, bound time.Duration, expected func(outlook) bool) {
	t.Helper()
	var want outlook
	waitFor(t, "the twin to follow "+change, func() bool {
		local.outlook(t) // its clients are just as busy meanwhile
		want = twin.outlook(t)
		return expected(want)
	})
	began := time.Now()
	var lag time.Duration
	for got := local.outlook(t); got != want; got = local.outlook(t) {
		if lag > bound+emulationSlack {
			t.Fatalf("%v after %s the proxied node has\n%+v\nand its twin\n%+v", lag, change, got, want)
		}
		time.Sleep(100 * time.Millisecond)
		lag = time.Since(began)
	}
	t.Logf("after %s the proxied node was level with its twin in %v", change, lag.Round(100*time.Millisecond))
}

// reach expects both nodes to connect to the peer at this LID, in this partition. It leaves
// the route in the cache, for the next change to make it wrong.
func (w twins) reach(t *testing.T, change string, bound time.Duration, lid mad.LID, pkey mad.PKey) {
	t.Helper()
	w.converge(t, change, bound, func(o outlook) bool {
		return o.pings && o.ipoibDLID == fmt.Sprintf("%#04x", uint16(lid)) && o.route.DLID == lid && o.route.PKey == pkey
	})
	if w.steered {
		waitSteered(t)
		ping(t, peer) // steering makes IPoIB join its groups again
	}
	rping(t, twin, peer)
	rping(t, local, peer)
	hits := func() int {
		return w.daemon.answered(t, policy.RDMACM, proxy.OutcomeHit) + w.daemon.answered(t, policy.RDMACM, proxy.OutcomeReplica)
	}
	waitFor(t, "the route to be held", func() bool {
		before := hits()
		local.resolveRoutes(t, peer.pinned(1000))
		return hits() > before && w.daemon.port(t, local).Subscribed
	})
}

// lose expects both nodes to have no way to the peer.
func (w twins) lose(t *testing.T, change string, bound time.Duration) {
	t.Helper()
	w.converge(t, change, bound, func(o outlook) bool { return o == outlook{} })
}

func TestTwinsEndUpAlike(t *testing.T)            { compareTwins(t) }
func TestTwinsEndUpAlikeWhenSteered(t *testing.T) { compareTwins(t, "--steer") }

// compareTwins expects a node with saproxy, as it is configured by default, to end up as a
// node without it does.
func compareTwins(t *testing.T, args ...string) {
	const (
		tenant  mad.PKey = 0x8011
		limited          = "Default=0x7fff: ALL=limited, SELF=full;\nTenant=0x11,ipoib,indx0: ALL=%s;"
	)
	withPeerAt := func(lid mad.LID, conf string) smOptions {
		return smOptions{conf: "honor_guid2lid_file TRUE\n" + conf, lids: map[node]mad.LID{smNode: 1, local: 2, standby: 3, twin: 4, peer: lid}}
	}
	master := newSubnet(t, withPeerAt(40, ""))
	startIPoIB(t, peer, twin)
	local.pinAll(t)
	twin.pinAll(t)
	w := twins{daemon: startProxy(t, "", args...), steered: args != nil}
	w.reach(t, "the start", 0, 40, mad.DefaultPKey)

	restart := func(peerLID mad.LID) {
		master.kill()
		master = startSM(t, smNode, withPeerAt(peerLID, ""))
		master.waitUp(t)
	}
	restart(40)
	w.reach(t, "an SM restart", 0, 40, mad.DefaultPKey)
	restart(50)
	w.reach(t, "an SM restart that moves the peer's LID", boundHeartbeat, 50, mad.DefaultPKey)

	// The bound of a Report holds once a heartbeat has found the subscriptions lost.
	witness := newAsker(t, twin)
	waitFor(t, "the subscriptions to be back", func() bool { return len(witness.subscriptions(t, smNode)) >= 3 })
	w.reach(t, "the new subscriptions", 0, 50, mad.DefaultPKey)
	peer.unplug(t)
	run(t, peer.on("ip", "link", "set", peer.netdev(), "down")...)
	w.lose(t, "the peer's shutdown", boundReport)
	peer.plug(t)
	run(t, peer.on("ip", "link", "set", peer.netdev(), "up")...)
	w.reach(t, "the peer's return", boundReport, 50, mad.DefaultPKey)

	second := startSM(t, standby, withPeerAt(60, "sm_priority 9"))
	second.waitUp(t)
	master.waitStandby(t)
	w.reach(t, "a handover that moves the peer's LID", boundPortRead, 60, mad.DefaultPKey)

	// A limited member of the default partition cannot reach itself, so it is not steered.
	w.steered = false
	partition := func(membership string) {
		writeFile(t, second.dir+"/partitions.conf", fmt.Sprintf(limited, membership))
		second.heavySweep(t)
	}
	partition("full")
	w.reach(t, "a move out of the default partition", boundPKeys, 60, tenant)
	partition("limited")
	w.lose(t, "becoming a limited member, like the peer", boundPKeys)
}
