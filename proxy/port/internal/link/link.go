// Package link does for a simulated port what the kernel's MAD layer does for a real
// one: it turns packets of up to 256 bytes into the agents of [port.Port]. It gives each
// method one owner, stamps TIDs, routes responses, and runs RMPP.
//
// A Link has no goroutine, and timers only while a message of several MADs is under way,
// or a request waits its turn.
package link

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// The bounds of one Link.
const (
	maxAgents    = 1024
	maxAwaited   = 1 << 16 // requests of one agent whose response is awaited
	maxTransfers = 4096    // unfinished RMPP transfers, in each direction
	maxLingering = 4096    // finished ones kept to repeat their final ACK
	maxBuffered  = 4 * port.MaxMessage
)

// Config says how a Link reaches its wire.
type Config struct {
	// Transmit puts a packet of at most 256 bytes on the wire. It is called one packet
	// at a time with the Link locked, so it must neither block nor call any Link, and it
	// must not keep the packet.
	Transmit func(packet []byte, to port.Addr) error
	// Unsegmented says that some peers have no RMPP, like C programs under ibsim. They
	// send a table of the SA's as one packet, cut at 256 bytes, and take a packet's length
	// for the message's.
	Unsegmented bool
	// MaxAwaited, unless 0, is how many of the SA's answers an agent without methods may await
	// at once, and MaxAwaitedWithMethods how many any other may. Further requests wait their turn.
	MaxAwaited, MaxAwaitedWithMethods int
}

// Link is the MAD layer of one port. Its methods are safe for concurrent use.
type Link struct {
	cfg     Config
	dropped atomic.Uint64

	mu        sync.Mutex
	closed    bool
	agents    []*agent
	lastStamp stamp
	out       map[transaction]*outbound
	in        map[transaction]*inbound
	lingering int // how many of in are finished
	buffered  int // bytes held by out and in
	buf       [mad.Size]byte
}

// New returns a Link without agents.
func New(cfg Config) *Link {
	return &Link{cfg: cfg, out: map[transaction]*outbound{}, in: map[transaction]*inbound{}}
}

// Register implements [port.Port].
func (l *Link) Register(h port.Handler, methods ...mad.Method) (port.Agent, error) {
	return l.register(saClass, h, methods)
}

// RegisterClass implements [port.ClassPort].
func (l *Link) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	if err := checkClass(c); err != nil {
		return nil, err
	}
	return l.register(c, h, methods)
}

func (l *Link) register(c port.Class, h port.Handler, methods []mad.Method) (port.Agent, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, port.ErrClosed
	}
	if len(l.agents) == maxAgents {
		return nil, fmt.Errorf("the port already has %d agents", maxAgents)
	}
	for _, m := range methods {
		if m.IsResponse() {
			return nil, fmt.Errorf("cannot register %v: only requests have an owner", m)
		}
		if l.owner(c, m) != nil {
			return nil, fmt.Errorf("register %v: %w", m, port.ErrMethodInUse)
		}
	}
	// Stamps are not reused soon, so a late response never reaches a newer agent.
	l.lastStamp++
	for l.stamped(l.lastStamp) != nil {
		l.lastStamp++
	}
	a := &agent{link: l, class: c, handler: h, methods: slices.Clone(methods), stamp: l.lastStamp}
	if c == saClass && len(methods) == 0 {
		a.backlog.limit = l.cfg.MaxAwaited
	} else if c == saClass {
		a.backlog.limit = l.cfg.MaxAwaitedWithMethods
	}
	l.agents = append(l.agents, a)
	return a, nil
}

// Serving reports whether any agent owns a method.
func (l *Link) Serving() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.agents, func(a *agent) bool { return len(a.methods) > 0 })
}

// Dropped returns how many packets were of no use to any agent: too short to route,
// with a class or a method that nobody owns, or answering nothing that is awaited.
func (l *Link) Dropped() uint64 { return l.dropped.Load() }

// Close closes all agents and abandons their transfers.
func (l *Link) Close() error {
	l.mu.Lock()
	l.closed = true
	agents := slices.Clone(l.agents)
	l.mu.Unlock()
	for _, a := range agents {
		a.Close()
	}
	return nil
}

func (l *Link) owner(c port.Class, m mad.Method) *agent {
	for _, a := range l.agents {
		if a.class == c && slices.Contains(a.methods, m) {
			return a
		}
	}
	return nil
}

func (l *Link) stamped(s stamp) *agent {
	for _, a := range l.agents {
		if a.stamp == s {
			return a
		}
	}
	return nil
}

// stamp names an agent in bits 32 to 47 of its requests' TIDs. The 16 bits above it are
// left to ibsim, which overwrites them.
type stamp uint16

func stampOf(tid mad.TID) stamp { return stamp(tid >> 32) }

func (s stamp) apply(tid mad.TID) mad.TID { return mad.TID(s)<<32 | tid&0xffffffff }

// transaction names a request and its response.
type transaction struct {
	class uint8
	tid   mad.TID
	// The requester; zero if that is this port. As in the kernel, a response may come
	// from any address.
	lid mad.LID
	qp  mad.QPN
	own bool
}

func ownTransaction(class uint8, tid mad.TID) transaction {
	return transaction{class: class, tid: stampOf(tid).apply(tid), own: true}
}

func peerTransaction(class uint8, tid mad.TID, peer port.Addr) transaction {
	return transaction{class: class, tid: tid, lid: peer.LID, qp: peer.QP}
}
