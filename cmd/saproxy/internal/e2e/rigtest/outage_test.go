//go:build rig

package rigtest

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
)

var outage = flag.Duration("outage", 0, "how long the SA is out in TestOutages, which compares times and so needs RIG_ICOUNT")

const (
	// absentPeers is how many ports IPoIB looks up during an outage. None of them exists.
	absentPeers = 300
	// mayLag is how much later than the twin's a client may work again.
	mayLag = 2 * time.Second
)

var outageSM = smOptions{conf: "honor_guid2lid_file TRUE", lids: map[node]mad.LID{smNode: 1, local: 2, standby: 3, twin: 4, peer: 5}}

// outageEnds are the ways in which a hung SM comes back.
var outageEnds = []struct {
	name string
	end  func(t *testing.T, hung *sm)
}{
	{"moves", func(t *testing.T, hung *sm) { hung.kill(); startSM(t, standby, outageSM).waitUp(t) }},
	{"restarts", func(t *testing.T, hung *sm) { hung.kill(); startSM(t, smNode, outageSM).waitUp(t) }},
	{"thaws", func(_ *testing.T, hung *sm) { hung.thaw() }},
}

// After an outage, a node's clients work as soon as those of its twin, and have cost the SA no more.
func TestOutages(t *testing.T) {
	if *outage == 0 {
		t.Skip("needs -outage, as in make test-new-kernel")
	}
	for _, e := range outageEnds {
		t.Run(e.name+"/alone", func(t *testing.T) {
			s := newOutageSubnet(t)
			startProxy(t, "").wake(t)
			compareRecovery(t, s, e.end, nil)
		})
		t.Run(e.name+"/steered", func(t *testing.T) {
			s := newOutageSubnet(t)
			startProxy(t, "", "--steer").wake(t)
			waitSteered(t)
			compareRecovery(t, s, e.end, nil)
		})
		t.Run(e.name+"/under a master", func(t *testing.T) {
			s, key := newOutageSubnet(t), newMasterKey(t)
			m := startMaster(t, s, key)
			d := startProxy(t, fmt.Sprintf("[master]\npublic_key = %q\n", key+".pub"))
			waitFor(t, "a voucher", func() bool {
				local.resolveRoutes(t, smNode.pinned(1000))
				return d.port(t, local).Master.Vouched
			})
			compareRecovery(t, s, e.end, m)
		})
	}
}

func newOutageSubnet(t *testing.T) *sm {
	s := newSubnet(t, outageSM)
	startIPoIB(t, peer, twin)
	local.pinAll(t)
	twin.pinAll(t)
	return s
}

// recovery is a client of the local node, and the same on the twin.
type recovery struct {
	name            string
	proxied, direct func() (works bool)
}

// recoveries asks about ports that nobody has asked about, so that only the SA can answer.
func recoveries(t *testing.T, m *masterProcess) []recovery {
	command := func(argv ...string) func() bool {
		return func() bool { _, status := try(t, argv...); return status == 0 }
	}
	pings := func(n node) func() bool { return command(n.on("ping", "-c", "1", "-W", "1", peer.ip().String())...) }
	resolves := func(n node) func() bool {
		return func() bool { return n.resolveRoutes(t, node(6).pinned(1000))[0].err == nil }
	}
	saquery := func(n node) []string {
		return []string{"saquery", "-C", n.device(), "-t", "500", "--sgid-to-dgid", fmt.Sprintf("%v-%v", n.gid(), node(7).gid())}
	}
	query := []string{"saproxy", "query", "path", node(8).gid().String(), "--timeout", "500ms"}
	all := []recovery{
		{"ping", pings(local), pings(twin)},
		{"rdma_cm", resolves(local), resolves(twin)},
		{"exec", command(proxied(saquery(local)...)...), command(saquery(twin)...)},
		{"query", command(query...), command(append(query, "--direct", "--port", twin.port())...)},
	}
	if m != nil {
		all = append(all, recovery{"the master", func() bool { return m.status(t).Watching }, command(saquery(twin)...)})
	}
	return all
}

func compareRecovery(t *testing.T, s *sm, end func(*testing.T, *sm), m *masterProcess) {
	var traffic sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer traffic.Wait()
	defer stop()
	senders := []func(){local.absentPeerSender(t), twin.absentPeerSender(t)}
	s.Freeze(t)
	wire(t)
	traffic.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second / 2) {
			for _, send := range senders {
				send()
			}
		}
	})
	tries := map[node]int{}
	count := func() {
		for _, p := range wire(t) {
			if p.from != p.to && p.mad.Attr() == mad.AttrPathRecord && !p.mad.Method().IsResponse() {
				tries[p.from]++
			}
		}
	}
	for began := time.Now(); time.Since(began) < *outage; count() {
		time.Sleep(time.Second)
	}
	if m != nil && m.status(t).Watching {
		t.Fatal("the outage was too short for the master to notice")
	}
	end(t, s)

	var clients sync.WaitGroup
	for _, r := range recoveries(t, m) {
		direct := make(chan time.Duration, 1)
		clients.Go(func() { direct <- firstSuccess(r.direct) })
		clients.Go(func() {
			got, want := firstSuccess(r.proxied), <-direct
			t.Logf("%s works after %v, and on the twin after %v", r.name, got, want)
			if got > want+mayLag || want >= neverWorks {
				t.Errorf("%s is over %v late, or never works on the twin", r.name, mayLag)
			}
		})
	}
	recovered, done := context.WithCancel(t.Context())
	go func() { clients.Wait(); done() }()
	// A thawed SM answers all that it was sent meanwhile, which is more than the trace holds.
	for count(); recovered.Err() == nil; count() {
		time.Sleep(50 * time.Millisecond)
	}
	t.Logf("the SA was sent %d path queries, and %d by the twin", tries[local], tries[twin])
	// Each node's kernel keeps its own pace, which differs by a few percent.
	if tries[local] > tries[twin]+tries[twin]/20 || tries[twin] < absentPeers {
		t.Error("the node asked more than its twin, or IPoIB did not ask")
	}
}

const neverWorks = 15 * time.Second

// firstSuccess returns when a client first works, or at least neverWorks.
func firstSuccess(works func() bool) time.Duration {
	began := time.Now()
	for !works() && time.Since(began) < neverWorks {
		time.Sleep(100 * time.Millisecond)
	}
	return time.Since(began).Round(10 * time.Millisecond)
}

// absentPeerSender returns a function that sends a datagram to each of absentPeers. IPoIB then
// looks up those that it is not looking up already.
func (n node) absentPeerSender(t *testing.T) func() {
	t.Helper()
	batch := fmt.Sprintf("route replace 10.1.0.0/16 dev %s\n", n.netdev())
	var peers []*unix.SockaddrInet4
	for i := range absentPeers {
		ip, gid := [4]byte{10, 1, byte(1 + i/200), byte(1 + i%200)}, node(numNodes+i).gid()
		batch += n.neighbour(netip.AddrFrom4(ip), gid)
		peers = append(peers, &unix.SockaddrInet4{Addr: ip, Port: 9})
	}
	n.ipBatch(t, batch)
	var fd int
	n.inNamespace(t, func() { fd = must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0))(t) })
	t.Cleanup(func() { unix.Close(fd) })
	// The datagrams that wait for their paths count against the socket.
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 16<<20); err != nil {
		t.Fatal(err)
	}
	return func() {
		for _, to := range peers {
			unix.Sendto(fd, nil, unix.MSG_DONTWAIT, to) // fails while a new SM has the link down
		}
	}
}
