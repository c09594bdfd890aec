//go:build rig

package rigtest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// One daemon serves eight ports, of which four follow the master and one has an IP address.
func TestAHostWithEightPortsAndAFailover(t *testing.T) {
	options := smOptions{conf: "sm_priority 5"}
	s, key := newSubnet(t, options), newMasterKey(t)
	second := startSM(t, standby, smOptions{})
	second.waitStandby(t)
	active, spare := startMaster(t, s, key), startMaster(t, second, key)
	startIPoIB(t, peer)
	pinNeighbour(t, peer)
	run(t, "ip", "link", "set", node(4).netdev(), "up") // with no address but its link-local one
	t.Cleanup(func() { run(t, "ip", "link", "set", node(4).netdev(), "down") })

	var ports []string
	for _, n := range []node{local, 4, 5, 6, 7, 8, 9, 10} {
		ports = append(ports, "--port", n.port())
	}
	d := startDaemon(t, fmt.Sprintf("[master]\npublic_key = %q\nports = ['sib1', 'sib4', 'sib5', 'sib6:1']\n", key+".pub"), ports...)
	screen := func(status int, argv ...string) string {
		t.Helper()
		out, got := try(t, append([]string{"saproxy"}, argv...)...)
		if t.Logf("saproxy %s\n%s", strings.Join(argv, " "), out); got != status || strings.Count(out, "\n") > 23 {
			t.Errorf("that has the status %d, and %d lines", got, strings.Count(out, "\n"))
		}
		return out
	}
	fleet := func(m *masterProcess, status int, args ...string) string {
		t.Helper()
		return screen(status, append([]string{"fleet", "--control", m.client.Path}, args...)...)
	}
	vouchedBy := func(m *masterProcess, sm node) {
		t.Helper()
		m.Await(t, "full coverage", func() bool { return m.status(t).FullCoverage })
		waitFor(t, "the ports to follow the master", func() bool {
			try(t, "saproxy", "preload", "--only", "srp") // an idle port reports only once a minute
			for _, p := range d.status(t).Ports {
				if p.Master != nil && !(p.Master.FullCoverage && p.Master.Vouched && p.Master.LID == sm.lid(t)) || len(p.Degraded) > 0 {
					return false
				}
			}
			return true
		})
	}
	vouchedBy(active, smNode)

	prolog := []string{"preload", "--only", "rdma_cm", "--if-needed", "--job-nodes", "16"}
	if out := screen(0, prolog...); strings.Count(out, "no IPoIB address") != 7 || strings.Count(out, " records in ") != 1 {
		t.Error("not just the port with an address was preloaded")
	}
	must(resolveRoute(t, peer, 1000))(t)
	if d.answered(t, policy.RDMACM, proxy.OutcomeMiss) > 0 {
		t.Error("the kernel's lookup missed")
	}
	contains(t, screen(0, prolog...), "it is held")
	screen(0, "status")
	screen(0, "status", "--check")
	contains(t, screen(0, append([]string{"doctor"}, ports...)...), "sib[7-10]:1 master")
	contains(t, fleet(active, 0, "status"), "1 in contact (4 ports)")
	contains(t, fleet(active, 0, "flush"), "4 ports of 1 host")
	spare.Await(t, "the active SM to list the standby", func() bool { return spare.status(t).Standby })
	contains(t, fleet(spare, 0, "status", "--check"), "ok: standby")
	contains(t, fleet(spare, 1, "flush"), fmt.Sprint("the SM at LID ", smNode.lid(t)))

	s.kill()
	second.waitUp(t)
	active.Await(t, "the new SM", func() bool { status := active.status(t); return status.Watching && status.SM == standby.guid() })
	before := active.status(t).Changes.Everything
	contains(t, fleet(active, 1, "flush"), "no node asks this master", fmt.Sprintf("run it on node%d", standby))
	if active.status(t).Changes.Everything == before {
		t.Error("the flush is not in the journal")
	}
	fleet(active, 0, "status")
	vouchedBy(spare, standby)
	contains(t, fleet(spare, 0, "flush"), "4 ports of 1 host")
	fleet(spare, 0, "log")
}
