//go:build rig

package rigtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
)

// portsDown returns the GIDs of the port-down events that "saproxy watch --json" has printed.
func portsDown(t *testing.T, watch *process) (gids []mad.GID) {
	for line := range strings.Lines(watch.output(t)) {
		var e view.Event
		if json.Unmarshal([]byte(line), &e) == nil && e.Trap == mad.TrapPortDown {
			gids = append(gids, e.GID)
		}
	}
	return gids
}

// The rig has no QPs but QP1, so the subscribers are on other nodes than the proxy.
func TestSubscribersShareOneSubscription(t *testing.T) {
	master := newSubnet(t, smOptions{})
	d := startProxy(t, "[access]\nremote = true\n[notices]\nheartbeat = \"300ms\"")
	auditor, at := newAsker(t, peer), local.addr(t)
	subscribed := func() (traps []mad.Trap) {
		for _, r := range auditor.subscriptions(t, smNode) {
			if traps = append(traps, r.Info.Trap); r.Subscriber != local.gid() {
				t.Errorf("the SA has a subscription of %v", r.Subscriber)
			}
		}
		slices.Sort(traps)
		return traps
	}
	expectAtSA := func(want ...mad.Trap) {
		t.Helper()
		if got := subscribed(); !slices.Equal(got, want) {
			t.Fatalf("the SA has subscriptions to %v, want %v", got, want)
		}
	}
	var gone []mad.GID
	unplug := func(n node, hearing ...*subscriber) {
		t.Helper()
		gone = append(gone, n.gid())
		n.unplug(t)
		for _, s := range hearing {
			waitFor(t, "a Report about "+n.port(), func() bool { return slices.Contains(s.subjects(), n.gid()) })
		}
	}

	leaver, stayer := newSubscriber(t, 4), newSubscriber(t, 5)
	for _, s := range []*subscriber{leaver, stayer, stayer} {
		s.inform(t, at, mad.TrapPortDown, true)
	}
	expectAtSA(mad.TrapPortDown)
	wire(t)
	unplug(15, leaver, stayer)
	reports := map[mad.TID]bool{}
	for _, p := range wire(t).requests(smNode, local, mad.AttrNotice) {
		reports[p.mad.TID()] = true
	}
	if len(reports) != 1 {
		t.Errorf("the SA sent %d Reports for two subscribers", len(reports))
	}

	t.Log("a watch adds a wildcard, so the SA sends each notice twice")
	watch := start(t, exec.Command("saproxy", "watch", "--json"))
	watch.waitOutput(t, "watching for notices")
	expectAtSA(mad.TrapPortDown, mad.TrapAny)
	unplug(14, leaver, stayer)

	t.Log("one subscriber leaves")
	leaver.inform(t, at, mad.TrapPortDown, false)
	expectAtSA(mad.TrapPortDown, mad.TrapAny)
	unplug(13, stayer)

	t.Log("the SM restarts under its LID, and has forgotten all subscriptions")
	master.kill()
	startSM(t, smNode, smOptions{}).waitUp(t)
	timeUntil(t, "the subscriptions are back", func() bool { return len(subscribed()) >= 2 })
	expectAtSA(mad.TrapPortDown, mad.TrapAny)
	unplug(12, stayer)
	unplug(11, stayer) // a second copy of the one before would arrive ahead of this
	waitFor(t, "the watch", func() bool { return slices.Contains(portsDown(t, watch), node(11).gid()) })

	d.stop(t)
	expectAtSA()
	watch.wait(t)
	for who, heard := range map[string][2][]mad.GID{
		"the subscriber that left":   {leaver.subjects(), gone[:2]},
		"the subscriber that stayed": {stayer.subjects(), gone},
		"the watch":                  {portsDown(t, watch), gone[1:]},
	} {
		if !slices.Equal(heard[0], heard[1]) {
			t.Errorf("%s heard of %v, want %v", who, heard[0], heard[1])
		}
	}
}

// The test runs itself under "saproxy exec --reports", as the program that subscribes.
func TestAProgramTakesItsOwnReports(t *testing.T) {
	const asProgram = "RIG_SUBSCRIBER"
	if os.Getenv(asProgram) != "" {
		s, info := newSubscriber(t, local), must(local.open(t).Info())(t)
		info.SMLID = local.smLID(t) // from sysfs, as libibumad reads it
		if info.SMLID != info.LID {
			t.Fatal("the program is not led to the proxy")
		}
		s.inform(t, info.SA(), mad.TrapPortDown, true)
		node(15).unplug(t)
		waitFor(t, "the Report", func() bool { return slices.Contains(s.subjects(), node(15).gid()) })
		s.inform(t, info.SA(), mad.TrapPortDown, false)
		return
	}

	newSubnet(t, smOptions{})
	d := startProxy(t, quiet)
	waitSubscribed := func() {
		must(askDaemon(t, local))(t)
		waitFor(t, "the daemon to subscribe", func() bool { return d.port(t, local).Subscribed })
	}
	waitSubscribed()
	run(t, "saproxy", "exec", "--reports", "--", "env", asProgram+"=1", "rigtest", "-test.run", "^"+t.Name()+"$")

	waitSubscribed()
	before := d.port(t, local).Notices
	node(14).unplug(t)
	waitFor(t, "the daemon to get Reports again", func() bool { return d.port(t, local).Notices > before })
}
