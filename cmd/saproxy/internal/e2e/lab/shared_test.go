package lab_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/share"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

var (
	sharedFabrics = flag.Int("shared-fabrics", 1, "how many fabrics the test of shared tables draws, from -seed on")
	sharedChanges = flag.Int("shared-changes", 1, "how many changes it makes on each")
)

// sharedShapes are the queries of the test, without their ends. The last is for the SA alone.
var sharedShapes = []struct {
	mask mad.Mask
	mad.PathRecord
}{
	{mad.MaskRDMACM, mad.PathRecord{ServiceID: mad.TCPService(40000), PKey: mad.DefaultPKey, Reversible: true, NumbPath: 1}},
	{mad.MaskRDMACM, mad.PathRecord{ServiceID: mad.TCPService(storagePort), PKey: mad.DefaultPKey, Reversible: true, NumbPath: 1}},
	{mad.MaskRDMACM6, mad.PathRecord{ServiceID: mad.TCPService(messagingPort), PKey: tenants[0], Reversible: true, NumbPath: 1}},
	{mad.MaskSRP, mad.PathRecord{ServiceID: mad.TCPService(storagePort), PKey: tenants[1], NumbPath: 1}},
	{mad.PathPKey, mad.PathRecord{PKey: tenants[0].Partition()}},
	{0, mad.PathRecord{}},
	{mad.PathRateSelector | mad.PathRate, mad.PathRecord{RateSelector: mad.GreaterThan, Rate: 7}},
}

// sharing is a drawn fabric under a master that shares tables.
type sharing struct {
	*drawnFabric
	master *lab.Master
	// truths has for each host, and each of its requests, all answers that the SA has given between changes.
	truths map[lab.Host][][]answer
	// Of the SA's paths for full members of the default partition, so many came from shared tables.
	paths, shared int
}

// forEachFabric runs a parallel subtest on each of the fabrics that the flags ask for.
func forEachFabric(t *testing.T, test func(*testing.T, *sharing)) {
	for seed := *differentialSeed; seed < *differentialSeed+uint64(*sharedFabrics); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := &sharing{drawnFabric: drawFabric(t, seed), truths: map[lab.Host][][]answer{}}
			t.Log(s.drawnFabric)
			test(t, s)
		})
	}
}

// sharingNode is an engine, and what a client on its host asks it.
type sharingNode struct {
	*proxy.Engine
	host     lab.Host
	port     port.Port
	requests []mad.Message
}

func (s *sharing) startNode(h lab.Host) *sharingNode {
	cfg := proxy.DefaultConfig()
	cfg.Master = &proxy.MasterConfig{
		PublicKey: must(keyfile.ReadPublic(s.master.Key + ".pub"))(s.t)[0], Addresses: []proxy.MasterAddress{{GID: sharingHost.GID()}},
	}
	n := &sharingNode{host: h, port: s.Port(h)}
	n.Engine = must(proxy.New(n.port, cfg))(s.t)
	s.t.Cleanup(n.stop)
	var destinations []mad.GID
	for to := range lab.Host(s.tree.Hosts) {
		destinations = append(destinations, to.GID())
	}
	for alias := range mad.GUID(maxAliases) {
		destinations = append(destinations, mad.NewGID(mad.DefaultPrefix, firstAlias+1+alias))
	}
	for _, to := range destinations {
		for _, shape := range sharedShapes {
			shape.SGID, shape.DGID = h.GID(), to
			n.requests = append(n.requests, mad.NewRequest(mad.Get, mad.AttrPathRecord, shape.mask|mad.PathSGID|mad.PathDGID, shape.Append(nil)))
		}
	}
	return n
}

func (n *sharingNode) stop() {
	n.Close()
	n.port.Close()
}

// answers makes all lookups, those of one shape in turn. A lookup that fails has the zero answer.
func (n *sharingNode) answers(ctx context.Context) []answer {
	answers := make([]answer, len(n.requests))
	var wg sync.WaitGroup
	for shape := range sharedShapes {
		wg.Go(func() {
			for i := shape; i < len(n.requests); i += len(sharedShapes) {
				answers[i], _ = answerOf(n.Ask(ctx, policy.MAD, n.requests[i]))
			}
		})
	}
	wg.Wait()
	return answers
}

// sharedRows returns the paths that the node holds from the master.
func (n *sharingNode) sharedRows() []proxy.Entry {
	return slices.DeleteFunc(n.Rows(proxy.Selection{}), func(e proxy.Entry) bool { return !e.Shared })
}

// learn notes what the SA gives the node's host now, and returns that.
func (s *sharing) learn(n *sharingNode) []answer {
	direct := newClient(s.t, n.port)
	defer direct.Close()
	now := askAll(s.t, direct, n.requests, s.random.Perm(len(n.requests)))
	if s.truths[n.host] == nil {
		s.truths[n.host] = make([][]answer, len(now))
	}
	for i, a := range now {
		s.truths[n.host][i] = append(s.truths[n.host][i], a)
	}
	return now
}

// onceTrue returns an error for a shared row that the SA has never given for any query that it answers.
func (s *sharing) onceTrue(n *sharingNode, rows []proxy.Entry) error {
	for _, row := range rows {
		path, given := string(row.Path.Append(nil)), false
		for i, req := range n.requests {
			if req.Mask() != row.Mask {
				continue
			}
			if q, _ := mad.ParsePathRecord(req.Data()); q.DGID == row.Query.DGID && q.PKey == row.Query.PKey {
				given = given || slices.ContainsFunc(s.truths[n.host][i], func(a answer) bool { return strings.HasPrefix(a.data, path) })
			}
		}
		if !given {
			return fmt.Errorf("%v holds a wrong shared path: mask %v, %+v gives %+v", n.host, row.Mask, *row.Query, *row.Path)
		}
	}
	return nil
}

func (s *sharing) status() share.Status {
	return *must(service.StatusCall.Do(s.t.Context(), control.Client{Path: s.master.Control}, control.None{}))(s.t).Sharing
}

// auditError is why the master's audit has ended sharing.
type auditError string

func (e auditError) Error() string { return string(e) }

// awaitEdition waits until the master shares one after so many, or has given up. It sends the
// SIGHUPs that the master asks for.
func (s *sharing) awaitEdition(after uint64) (err error) {
	var swept time.Time
	s.master.Await("it to share", func() bool {
		status := s.status()
		if status.Ended {
			err = auditError(status.Off)
		} else if strings.Contains(status.Off, "SIGHUP") && time.Since(swept) > 2*time.Second {
			s.sm.Sweep()
			swept = time.Now()
		}
		return err != nil || status.Off == "" && status.Editions > after
	})
	return err
}

// compare waits until the node gives the SA's answers. On the way, it may give only former ones.
func (s *sharing) compare(n *sharingNode) (err error) {
	want := s.learn(n)
	s.Await(n.host.String()+" to agree with the SA", func() bool {
		got := n.answers(s.t.Context())
		err = s.onceTrue(n, n.sharedRows())
		for i, a := range got {
			if a.hasPath() && !slices.Contains(s.truths[n.host][i], a) {
				err = fmt.Errorf("%v gave a wrong path for %x:\n%v\nOpenSM: %v", n.host, n.requests[i][:mad.HeaderSize+mad.PathRecordSize], a, want[i])
			}
		}
		return err != nil || slices.Equal(got, want)
	})
	if !slices.Contains(s.limited, n.host) {
		s.shared += len(n.sharedRows())
		s.paths += len(slices.DeleteFunc(want, func(a answer) bool { return !a.hasPath() }))
	}
	return err
}

// compareAll compares the answers of every pair, on the nodes that run and on a new one for each other host.
func (s *sharing) compareAll(running []*sharingNode) error {
	err := s.awaitEdition(0)
	for h := firstNode; int(h) < s.tree.Hosts && err == nil; h++ {
		if i := slices.IndexFunc(running, func(n *sharingNode) bool { return n.host == h }); i >= 0 {
			err = s.compare(running[i])
		} else if !slices.Contains(s.gone, h) {
			n := s.startNode(h)
			err = s.compare(n)
			if rows := n.sharedRows(); slices.Contains(s.limited, h) && len(rows) > 0 {
				s.t.Errorf("%v is a limited member, and has %d shared paths", h, len(rows))
			}
			n.stop()
		}
	}
	if err != nil {
		return err
	}
	return s.awaitEdition(0)
}

// changeUnderLoad makes a change while nodes ask, and holds the rows that they had meanwhile against the SA's.
func (s *sharing) changeUnderLoad(running []*sharingNode, hosts []lab.Host) {
	ctx, stop := context.WithCancel(s.t.Context())
	defer stop()
	var wg sync.WaitGroup
	seen := make([]map[string]proxy.Entry, len(running))
	for i, n := range running {
		seen[i] = map[string]proxy.Entry{}
		wg.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				n.answers(ctx)
				for _, row := range n.sharedRows() {
					seen[i][fmt.Sprint(row.Mask, *row.Query, *row.Path)] = row
				}
			}
		})
	}
	editions := s.status().Editions
	s.t.Log(s.change(hosts))
	err := s.awaitEdition(editions)
	stop()
	wg.Wait()
	check(s.t, err)
	for i, n := range running {
		s.learn(n)
		check(s.t, s.onceTrue(n, slices.Collect(maps.Values(seen[i]))))
	}
}

func TestSharedAnswersAreOpenSMs(t *testing.T) {
	t.Parallel()
	forEachFabric(t, func(t *testing.T, s *sharing) {
		s.master = s.StartMaster(sharingHost, s.sm, "--share-tables")
		hosts := s.some(2)
		running := []*sharingNode{s.startNode(hosts[0]), s.startNode(hosts[1])}
		check(t, s.compareAll(running))
		for range *sharedChanges {
			s.changeUnderLoad(running, hosts)
			check(t, s.compareAll(running))
		}
		t.Logf("%d shared rows beside %d paths of the SA's; the master: %+v", s.shared, s.paths, s.status())
		if s.shared < s.paths/4 {
			t.Error("too few paths were shared for the comparison to mean much")
		}
	})
}

// A host boots with its adapter's description, which is what the policy's groups then go by. It has
// its own again before the master looks.
func TestWatcherSharesNothingOfAHostThatReturnedUnderAnotherName(t *testing.T) {
	w := newWatched(t)
	w.startSM(lab.SMConfig{QoSPolicy: groupRule("port-name: host8/P1, host9/P1", "", "sl: 3") + ulps(0), Options: w.withConsole(), Renames: true})
	w.start("--share-tables")
	w.sm.Sweep()
	shares := func(what string, covers func(float64) bool) {
		w.awaitStatus(what, func(s master.Status) bool {
			if s.Sharing.Ended {
				t.Fatal(s.Sharing.Off)
			}
			return s.Sharing.Off == "" && covers(s.Sharing.Covered)
		})
		w.settle()
	}
	shares("all pairs", func(share float64) bool { return share == 1 })
	w.master.Freeze()
	w.sweepBy(func() { w.Unlink(9) })
	w.sm.Rename(9, "booting")
	w.sweepBy(func() { w.Relink(9) })
	w.rename(9, "host9")
	w.master.Thaw()
	shares("all but that host's", func(share float64) bool { return share < 1 })
	w.follow("the next sweep", followBound, w.sm.Sweep)
	shares("all pairs again", func(share float64) bool { return share == 1 })
}

func TestNoTableIsSharedUnderLASH(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 8)
	m := l.StartMaster(sharingHost, l.StartSM(lab.SMConfig{QoSPolicy: "\n", Options: []string{"routing_engine lash"}}), "--share-tables")
	m.Await("it to refuse", func() bool { output, _ := m.Fleet("status"); return strings.Contains(output, `routing engine "lash"`) })
	d := l.StartDaemon(firstNode, m.NodeConfig())
	if output, status := d.Command("preload", "--only", "nodes"); status != 0 {
		t.Fatal(output)
	}
	if output, _ := d.Command("cache"); !strings.Contains(output, "replica") || strings.Contains(output, "shared") || m.Status().Sharing.Editions > 0 {
		t.Errorf("the node's table is not the SA's:\n%s", output)
	}
}
