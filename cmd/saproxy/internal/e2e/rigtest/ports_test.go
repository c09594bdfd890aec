//go:build rig

package rigtest

import (
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// askDaemon asks through the control socket for the path from a node to the peer.
func askDaemon(t *testing.T, from node) (mad.PathRecord, error) {
	t.Helper()
	query := mad.PathRecord{SGID: from.gid(), DGID: peer.gid(), NumbPath: 1}
	request := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID|mad.PathNumbPath, query.Append(nil))
	r, err := new(daemon).client.Ask(t.Context(), from.port(), 0, request)
	if err != nil {
		return mad.PathRecord{}, err
	}
	return mad.ParsePathRecord(r.Data())
}

func expectServed(t *testing.T, n node) {
	t.Helper()
	waitFor(t, "a path from "+n.port(), func() bool {
		path, err := askDaemon(t, n)
		return err == nil && path.SLID == n.lid(t) && path.DLID == peer.lid(t)
	})
}

func TestTheSMStartsFirst(t *testing.T) {
	master := newSubnet(t, smOptions{})
	d := startDaemon(t, "", "--port", smNode.port(), "--port", local.port(), "--steer")
	if s := d.port(t, smNode); s.Agent || !slices.Contains(s.WaysIn, "kernel") || len(s.Degraded) == 0 {
		t.Errorf("on the SM's port: agent %v, ways in %v, degraded %q", s.Agent, s.WaysIn, s.Degraded)
	}
	if s := d.port(t, local); !s.Agent || len(s.Degraded) != 0 {
		t.Errorf("on the other port: agent %v, degraded %q", s.Agent, s.Degraded)
	}
	expectServed(t, smNode)

	t.Log("the SM restarts, and must find its methods free")
	master.stop(t)
	waitFor(t, "the daemon to see the SM go", func() bool {
		return !strings.Contains(strings.Join(d.port(t, smNode).Degraded, "\n"), "an SM runs on this port")
	})
	startSM(t, smNode, smOptions{}).waitUp(t)
	expectServed(t, smNode)
}

func TestTheProxyStartsFirst(t *testing.T) {
	t.Run("with the agent off", func(t *testing.T) {
		powerOn(t)
		startDaemon(t, "[agent]\nmode = \"off\"", "--port", smNode.port())
		startSM(t, smNode, smOptions{}).waitUp(t)
		expectServed(t, smNode)
	})

	t.Run("on an SM host, with all ports", func(t *testing.T) {
		powerOn(t)
		enableSMService(t)
		d := startDaemon(t, "")
		if n := len(d.status(t).Ports); n != numNodes {
			t.Errorf("the daemon has %d ports", n)
		}
		contains(t, strings.Join(d.port(t, smNode).Warnings, "\n"), "opensm.service")
		startSM(t, smNode, smOptions{}).waitUp(t)
		expectServed(t, smNode)
		expectServed(t, local)

		local.unplug(t)
		waitFor(t, "the daemon to see the link go down", func() bool { return d.port(t, local).State == port.Down.String() })
		local.plug(t)
		expectServed(t, local)
	})
}

func TestAnotherProgramHoldsReport(t *testing.T) {
	newSubnet(t, smOptions{})
	register(t, local.open(t), mad.Report)
	d := startProxy(t, "")
	contains(t, run(t, proxied(local.saquery("--src-to-dst", "2:3")...)...), "PathRecord dump")
	waitFor(t, "the daemon to say so", func() bool {
		return strings.Contains(strings.Join(d.port(t, local).Degraded, "\n"), "Report")
	})
	if s := d.port(t, local); !s.Agent || s.Misses != 1 {
		t.Errorf("agent %v, %d misses", s.Agent, s.Misses)
	}
}
