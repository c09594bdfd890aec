// Package sim is an InfiniBand subnet in memory: ports that carry 256-byte packets, and
// an SA modelled on OpenSM's, with a service rate, notices and faults on demand. It runs
// in real time, or on the fake clock of a testing/synctest bubble.
//
// The SA knows ClassPortInfo, PathRecord, NodeRecord, ServiceRecord, GUIDInfoRecord,
// InformInfo and InformInfoRecord, and by LID or whole the tables of SMs, ports, links, routes
// and P_Keys. There are no multicast groups, routers or GRHs, and packets take no time.
// Being a model, it proves nothing about the protocol.
//
// One goroutine runs the SA and the handlers of all ports, so a handler that blocks
// stalls the fabric. Nodes are numbered from 0; a number out of range panics.
package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/internal/link"
)

// Fabric is a simulated subnet. Its methods are safe for concurrent use.
type Fabric struct {
	cfg  Config
	loop *loop

	mu       sync.Mutex
	subnet   subnet
	server   server
	reporter reporter
	links    map[endpoint]*link.Link
	faults   Faults
	filter   func(Packet) Fate
	onSweep  func()
	rand     *rand.Rand
	stats    Stats
	closed   bool
}

// New starts a fabric with every port active. It panics if cfg.Check fails.
func New(cfg Config) *Fabric {
	if err := cfg.Check(); err != nil {
		panic("sim: " + err.Error())
	}
	cfg.Nodes, cfg.Queue = cmp.Or(cfg.Nodes, defaultNodes), cmp.Or(cfg.Queue, defaultQueue)
	f := &Fabric{
		cfg: cfg, subnet: newSubnet(cfg), links: map[endpoint]*link.Link{},
		reporter: reporter{pending: map[mad.TID]*report{}},
		rand:     rand.New(rand.NewPCG(cfg.Seed, 0)),
		stats:    Stats{Requests: map[Request]uint64{}},
	}
	f.server.fabric, f.reporter.fabric = f, f
	f.loop = startLoop(f.carry)
	for i := range managers {
		f.server.listen(endpoint{cfg.Nodes + i, port.GSIQP})
		f.server.listen(endpoint{cfg.Nodes + i, redirectQP})
	}
	return f
}

// Close stops the fabric and closes its ports. No goroutine of it remains.
func (f *Fabric) Close() error {
	f.mu.Lock()
	links := f.links
	f.links, f.closed = nil, true
	f.mu.Unlock()
	f.loop.stop()
	for _, l := range links {
		l.Close()
	}
	return nil
}

// Nodes returns the number of nodes, without the two that run an SM.
func (f *Fabric) Nodes() int { return f.cfg.Nodes }

// SM returns the number of the node that runs the master SM.
func (f *Fabric) SM() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.subnet.master.index
}

// GID returns the GID of a node's port, which never changes.
func (f *Fabric) GID(node int) mad.GID { return f.subnet.nodes[node].gid() }

// LID returns the base LID that a node's port has now, or had when it went down.
func (f *Fabric) LID(node int) mad.LID {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.subnet.nodes[node].lid
}

// Answer returns what a healthy SA would answer the node at this moment, or nil where
// it would stay silent. It ignores Faults, takes no time, changes nothing even for a
// Set, and is not counted.
func (f *Fabric) Answer(node int, req mad.Message) mad.Message {
	if req.Check() != nil {
		return nil
	}
	whole := make(mad.Message, max(mad.Size, len(req)))
	copy(whole, req)
	f.mu.Lock()
	defer f.mu.Unlock()
	from := port.Addr{LID: f.subnet.nodes[node].lid, QP: port.GSIQP}
	return f.subnet.answer(query{Message: whole, from: from, dryRun: true})
}

func (f *Fabric) info(node int) (port.Info, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return port.Info{}, port.ErrClosed
	}
	n := &f.subnet.nodes[node]
	return port.Info{
		State: n.state, LID: n.lid, LMC: f.cfg.LMC, GID: n.gid(), SMLID: n.smLID,
		IsSM: node >= f.cfg.Nodes, PKeys: slices.Clone(n.pkeys),
	}, nil
}
