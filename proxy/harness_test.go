package proxy

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// The masks of real clients.
const (
	plainMask  mad.Mask = 0x300c // IPoIB's without the TClass, so that it is cached
	srpMask    mad.Mask = 0x300f
	ipoibMask  mad.Mask = 0x340c
	cmMask     mad.Mask = 0x780f
	lidsMask   mad.Mask = 0x30
	libmadMask mad.Mask = 0x0c
)

// node is an engine on node 0 of an embedded fabric, and a client that sends it MADs.
type node struct {
	*Engine
	t      *testing.T
	fabric *sim.Fabric
	client *sa.Client
	// exactTime keeps send from adding a nanosecond, for a test that times its queries.
	exactTime bool
}

type setup struct {
	fabric sim.Config
	engine func(*Config)
	before func(*sim.Fabric)
	// awake has the engine subscribe first. Else its first miss costs two queries.
	awake bool
}

// cacheIPoIB is the policy that lets IPoIB use the cache too.
func cacheIPoIB(c *Config) { c.Policy = always(policy.Decision{CacheIPoIB: true}) }

func noReplica(c *Config) { c.Replica.Mode = ReplicaOff }

// onFabric runs a test on the fake clock. The bubble also fails it for a leaked goroutine.
func onFabric(t *testing.T, s setup, test func(*testing.T, *node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(s.fabric)
		t.Cleanup(func() { f.Close() })
		if s.before != nil {
			s.before(f)
		}
		cfg := DefaultConfig()
		if s.engine != nil {
			s.engine(&cfg)
		}
		e, err := New(f.Port(0), cfg)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { e.Close() })
		n := &node{Engine: e, t: t, fabric: f}
		n.client = n.clientOn(f.Port(0))
		if s.awake {
			n.wake()
		}
		test(t, n)
	})
}

// clientOn returns a client that takes the engine for its SA, and does not retry.
func (n *node) clientOn(p port.Port) *sa.Client {
	c, err := sa.New(p, sa.Config{Timeout: 20 * time.Second, Window: 1 << 16, Queue: 1})
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { c.Close() })
	c.SetSA(port.Addr{LID: n.fabric.LID(0), QP: port.GSIQP})
	return c
}

// path returns a Get from node 0 with every field that some mask selects.
func (n *node) path(mask mad.Mask, to int, edits ...func(*mad.PathRecord)) mad.Message {
	p := mad.PathRecord{
		SGID: n.fabric.GID(0), DGID: n.fabric.GID(to), SLID: n.fabric.LID(0), DLID: n.fabric.LID(to),
		Reversible: true, NumbPath: 1, PKey: mad.DefaultPKey,
	}
	for _, edit := range edits {
		edit(&p)
	}
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, mask, p.Append(nil))
}

func service(id mad.ServiceID) func(*mad.PathRecord) {
	return func(p *mad.PathRecord) { p.ServiceID = id }
}

func asTable(req mad.Message) mad.Message {
	req.SetMethod(mad.GetTable)
	return req
}

func (n *node) send(req mad.Message) (mad.Message, error) {
	// On a fabric that takes no time, what follows the miss that wakes an engine would race
	// with the test's next step. An engine that has dropped everything may be asleep again.
	if !n.exactTime && !n.isAwakeFor(req) {
		defer time.Sleep(time.Nanosecond)
	}
	return n.client.DoWith(context.Background(), req, sa.Options{Alone: true})
}

// essence is what a client sees of a response.
func essence(m mad.Message) string {
	var b bytes.Buffer
	b.WriteString(m.Method().String() + m.Status().String() + m.Mask().String())
	for record := range m.Records() {
		b.Write(record)
	}
	if m.Status() != mad.StatusOK {
		b.Write(m.Data()[:mad.PathRecordSize])
	}
	return b.String()
}

// check sends req as a MAD, and fails unless the answer is the SA's present one.
func (n *node) check(req mad.Message) mad.Message {
	n.t.Helper()
	got, err := n.send(req)
	if err != nil {
		n.t.Errorf("%v %v: %v", req.Method(), req.Attr(), err)
		return req
	}
	if want := n.fabric.Answer(0, req); essence(got) != essence(want) {
		n.t.Errorf("%v %v with mask %v:\n got %x\nwant %x", req.Method(), req.Attr(), req.Mask(), got[:min(len(got), 256)], want[:min(len(want), 256)])
	}
	return got
}

func (n *node) checkAtOnce(reqs ...mad.Message) {
	var wg sync.WaitGroup
	for _, req := range reqs {
		wg.Go(func() { n.check(req) })
	}
	wg.Wait()
}

// paths returns a Get for each node from first up to, but without, end.
func (n *node) paths(mask mad.Mask, first, end int) (reqs []mad.Message) {
	for to := first; to < end; to++ {
		reqs = append(reqs, n.path(mask, to, service(mad.ServiceID(to))))
	}
	return reqs
}

func (n *node) checkEach(reqs ...mad.Message) {
	n.t.Helper()
	for _, req := range reqs {
		n.check(req)
	}
}

// cost returns the requests for the given attributes, or for all, that reach the SA during f.
func (n *node) cost(f func(), attrs ...mad.Attr) int {
	synctest.Wait()
	before := n.fabric.Stats().Transactions(attrs...)
	f()
	synctest.Wait()
	return int(n.fabric.Stats().Transactions(attrs...) - before)
}

// wantPathQueries checks the requests one by one, and how many path queries they cost.
func (n *node) wantPathQueries(want int, reqs ...mad.Message) {
	n.t.Helper()
	if got := n.cost(func() { n.t.Helper(); n.checkEach(reqs...) }, mad.AttrPathRecord); got != want {
		n.t.Errorf("%d requests cost the SA %d path queries, want %d", len(reqs), got, want)
	}
}

func (n *node) wantDegraded(part string) {
	n.t.Helper()
	if lines := strings.Join(n.Status().Degraded, "\n"); !strings.Contains(lines, part) || part == "" && lines != "" {
		n.t.Errorf("degraded: %q, want %q", lines, part)
	}
}

func (n *node) outcomes(o Outcome) (total uint64) {
	for _, q := range n.Status().Queries {
		if q.Outcome == o {
			total += q.Count
		}
	}
	return total
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func firstPath(t *testing.T, resp mad.Message) mad.PathRecord {
	t.Helper()
	p, err := mad.ParsePathRecord(resp.Data())
	if err != nil || resp.Status() != mad.StatusOK {
		t.Fatalf("no path: status %v, %v", resp.Status(), err)
	}
	return p
}

type policyFunc func(policy.Query) policy.Decision

func (f policyFunc) Decide(q policy.Query) policy.Decision { return f(q) }

func always(d policy.Decision) policy.Policy {
	return policyFunc(func(policy.Query) policy.Decision { return d })
}

// fromSA reports whether a packet is the SA's, with the given method.
func (n *node) fromSA(p sim.Packet, method mad.Method) bool {
	return p.SLID == n.fabric.LID(n.fabric.SM()) && p.MAD.Method() == method
}

var slowLink = sim.Link{MTU: 3}

// realSA returns the address of the SA behind the engine.
func (n *node) realSA() port.Addr { return port.Addr{LID: n.fabric.LID(n.fabric.SM()), QP: port.GSIQP} }

func (n *node) portIdle() (idle bool) {
	n.loop.Do(func() { idle = n.Engine.fabric.Port.Idle() })
	return idle
}

// waiting returns how many queries the engine has yet to answer or give up.
func (n *node) waiting() (queries int) {
	n.loop.Do(func() { queries = max(len(n.router.pending.all()), len(n.router.pending.mads)) })
	return queries
}

func (n *node) isAwakeFor(req mad.Message) (awake bool) {
	n.loop.Do(func() { awake = n.Engine.fabric.Ready(len(req) >= mad.Size && req.Attr() == mad.AttrNodeRecord) })
	return awake
}

func (n *node) wake() {
	n.t.Helper()
	if err := n.awaitFabric(n.t.Context(), false); err != nil {
		n.t.Fatal(err)
	}
}
