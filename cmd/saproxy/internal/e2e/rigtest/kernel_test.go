//go:build rig

package rigtest

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

func pathQueries(t *testing.T) packets {
	t.Helper()
	return wire(t).requests(local, smNode, mad.AttrPathRecord)
}

// kernelPaths has IPoIB and rdma_cm look the peer up afresh, and returns what they got.
func kernelPaths(t *testing.T, tcpPort uint16) (string, mad.PathRecord) {
	t.Helper()
	restartIPoIB(t)
	ping(t, peer)
	return ipoibPaths(t), must(resolveRoute(t, peer, tcpPort))(t)
}

func TestKernelClients(t *testing.T) {
	newSubnet(t, smOptions{conf: "lmc 1"})
	startIPoIB(t, peer)
	wire(t)
	wantIPoIB, wantRoute := kernelPaths(t, 1000)
	direct := pathQueries(t)
	expect := func(when string, tcpPort uint16) {
		t.Helper()
		if ipoib, route := kernelPaths(t, tcpPort); ipoib != wantIPoIB || route != wantRoute {
			t.Errorf("%s the paths are\n%s\n%+v\nwant\n%s\n%+v", when, ipoib, route, wantIPoIB, wantRoute)
		}
	}

	d := startProxy(t, quiet)
	expect("through a cold proxy", 1000)
	if s := d.port(t, local); s.Misses < 1 || s.Hits != 0 {
		t.Errorf("a cold proxy has %d hits and %d misses", s.Hits, s.Misses)
	}
	waitFor(t, "the path to be held", func() bool { s := d.port(t, local); return s.Subscribed && s.QoS == "off" && s.Entries > 0 })
	sent := pathQueries(t)
	for _, want := range direct {
		if len(sent.where(func(p packet) bool {
			return p.mad.Mask()|mad.PathServiceID|mad.PathQoSClass == want.mad.Mask()|mad.PathServiceID|mad.PathQoSClass
		})) == 0 {
			t.Errorf("the kernel asks with mask %v, and the proxy did not", want.mad.Mask())
		}
	}

	expect("through a warm proxy", 2000)
	// IPoIB keeps its answer for good, so it always gets the SA's.
	others := pathQueries(t).where(func(p packet) bool { return p.mad.Mask() != ipoibShape })
	if n, hits := len(others), d.port(t, local).Hits; n != 0 || hits != 1 {
		t.Errorf("a repeat put %d path queries on the wire beside IPoIB's, and made %d hits", n, hits)
	}

	d.kill()
	expect("after kill -9", 1000)
	if n := len(pathQueries(t)); n < 2 {
		t.Errorf("without the proxy the kernel sent %d path queries", n)
	}
}

func TestKernelClientsUnderQoS(t *testing.T) {
	newSubnet(t, smOptions{qos: "qos-ulps\ndefault : 0\nany, service-id 0x01061000 : 3\nend-qos-ulps"})
	startIPoIB(t, peer)
	d := startProxy(t, quiet)
	d.wake(t)
	before := d.port(t, local).Hits
	for range 2 {
		for tcpPort, want := range map[uint16]mad.SL{0x1000: 3, 0x2000: 0} {
			if got := must(resolveRoute(t, peer, tcpPort))(t).SL; got != want {
				t.Errorf("the route to port %#x has SL %d, want %d", tcpPort, got, want)
			}
		}
	}
	if hits := d.port(t, local).Hits - before; hits < 2 {
		t.Errorf("%d hits", hits)
	}
}

func TestKernelLookupsThatAreNotAnswered(t *testing.T) {
	master := newSubnet(t, smOptions{})
	startIPoIB(t, peer)

	t.Run("a denial fails one client without asking the SA", func(t *testing.T) {
		startProxy(t, quiet+"[[rule]]\nmatch = { client = \"rdma_cm\" }\naction = \"deny\"\n")
		ping(t, peer)
		wire(t)
		if _, err := resolveRoute(t, peer, 1000); !errors.Is(err, unix.EIO) {
			t.Errorf("a denied lookup gives %v", err)
		}
		if n := len(pathQueries(t)); n != 0 {
			t.Errorf("%d path queries reached the SA", n)
		}
	})

	t.Run("when the SA is slow the kernel asks for itself", func(t *testing.T) {
		startProxy(t, quiet)
		wire(t)
		master.freeze()
		thaw := start(t, exec.Command("sh", "-c", "sleep 2.5; kill -CONT $0", master.pid()))
		must(resolveRoute(t, peer, 1000))(t)
		thaw.wait(t)
		agents := map[mad.TID]bool{}
		for _, p := range pathQueries(t) {
			agents[p.mad.TID()>>32] = true
		}
		if len(agents) != 2 {
			t.Errorf("%d agents asked the SA, want the proxy's and the kernel's", len(agents))
		}
	})

	t.Run("while the SA is known to be silent the kernel asks at once", func(t *testing.T) {
		d := startProxy(t, quiet)
		must(resolveRoute(t, peer, 1000))(t)
		local.pinAll(t)
		master.freeze()
		defer master.thaw()
		try(t, "saproxy", "query", "path", node(5).gid().String())
		waitFor(t, "the daemon to know of the outage", func() bool { return d.port(t, local).SASilent })

		// Had the proxy waited for the SA, it would count the late answer as a miss.
		thaw := start(t, exec.Command("sh", "-c", "sleep 2.5; kill -CONT $0", master.pid()))
		if l := local.resolveRoutes(t, node(6).pinned(1000))[0]; l.err != nil {
			t.Fatal(l.err)
		}
		thaw.wait(t)
		if n := d.answered(t, policy.RDMACM, proxy.OutcomeUnanswered); n != 1 {
			t.Errorf("%d lookups were left to the kernel, want 1", n)
		}
	})

	t.Run("without CAP_NET_ADMIN it does not listen", func(t *testing.T) {
		local.openToAll(t)
		argv := asUser("saproxy", "run", "--port", local.port(), "--control", "/tmp/user.sock")
		d := &daemon{process: start(t, exec.Command(argv[0], argv[1:]...))}
		d.client.Path = "/tmp/user.sock"
		d.waitReady(t)
		contains(t, strings.Join(d.status(t).Degraded, "\n"), "CAP_NET_ADMIN")
		must(resolveRoute(t, peer, 1000))(t)
		if s := d.port(t, local); s.Misses != 0 {
			t.Errorf("the daemon saw %d lookups", s.Misses)
		}
	})
}
