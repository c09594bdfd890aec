package master_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// story returns a line for each event that follows a change: its kind, what nodes dropped, its ports and its cause.
func (w *world) story(change func()) (lines []string) {
	start := time.Now()
	change()
	time.Sleep(quietBound)
	for _, e := range w.history.Since(start).Events {
		var names []string
		for _, p := range e.Ports {
			names = append(names, p.Name)
		}
		lines = append(lines, fmt.Sprintf("%s %s %v %s", e.Kind, e.Dropped, names, e.Cause))
	}
	return lines
}

func TestTheHistoryHasEachKindOfEvent(t *testing.T) {
	const policy = "qos-ulps\ndefault : %d\nend-qos-ulps\n"
	run(t, setup{policy: fmt.Sprintf(policy, 0)}, func(w *world) {
		tells := func(change func(), wants ...string) {
			w.Helper()
			story := w.story(change)
			for _, want := range wants {
				if !slices.ContainsFunc(story, func(line string) bool { return strings.HasPrefix(line, want) }) {
					w.Errorf("%q is not among:\n%s", want, strings.Join(story, "\n"))
				}
			}
		}
		lid := w.LID(7)
		tells(func() { w.Down(7) }, "left paths [node7 HCA-1]", "sweep nothing")
		tells(func() { w.master.Flush(master.Flush{LID: &lid}) }, "flush paths [node7 HCA-1]")
		tells(func() { w.Up(7) }, "came paths [node7 HCA-1]")
		tells(func() { w.SetPKeys(8, mad.DefaultPKey, 0x8001) }, "changed paths [node8 HCA-1] its partitions")
		tells(func() { w.site.EditPolicy(fmt.Sprintf(policy, 1), sim.QoSRule{SL: 1}) }, "edit nothing [] /etc/opensm/qos-policy.conf")
		tells(w.Sweep, "edit everything")
		tells(func() { w.SetQoS(true, sim.QoSRule{SL: 2}) }, "changed everything", "difference", "coverage nothing [] partial: witnesses")
		tells(w.Failover, "sm everything [sm1 HCA-1]", "master nothing [] its SM is a standby")
	})
}

// The tables are read one after another, so a port that leaves meanwhile is missing from some.
func TestRebootsAreNotTakenForOtherChanges(t *testing.T) {
	const nodes = 1000
	run(t, setup{nodes: nodes}, func(w *world) {
		story := w.story(func() {
			for _, step := range []func(int){w.Down, w.Up} {
				for node := nodes / 2; node < nodes; node++ {
					step(node)
					time.Sleep(time.Duration(node%20) * 500 * time.Microsecond)
				}
				time.Sleep(time.Second)
			}
		})
		count := map[history.Kind]int{}
		for _, line := range story {
			kind, _, _ := strings.Cut(line, " ")
			if count[history.Kind(kind)] += strings.Count(line, "HCA-1"); kind == string(history.Changed) {
				w.Error(line)
			}
		}
		if count[history.Left] != nodes/2 || count[history.Came] != nodes/2 {
			w.Errorf("ports by kind: %v", count)
		}
	})
}

// Otherwise the new master would not list it, and a standby shows no hosts.
func TestAnIdleNodeReportsToTheNewMasterAfterAFailover(t *testing.T) {
	run(t, setup{}, func(w *world) {
		next, err := w.site.Start(w.SM() + 1)
		if err != nil {
			w.Fatal(err)
		}
		defer next.Close()
		cfg := proxy.DefaultConfig()
		cfg.Master = &proxy.MasterConfig{PublicKey: w.site.PublicKey}
		node, err := proxy.New(w.Port(3), cfg)
		if err != nil {
			w.Fatal(err)
		}
		defer node.Close()
		time.Sleep(time.Minute)
		w.Failover()
		time.Sleep(80 * time.Second) // the longest that an idle node is quiet
		if nodes := next.Status().Nodes; len(nodes) != 1 || nodes[0].LID != w.LID(3) {
			w.Errorf("the new master lists %+v", nodes)
		}
	})
}
