package sim

import (
	"slices"
	"sync"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/internal/asker"
	"github.com/saproxy/saproxy/proxy/port/internal/link"
)

// How many of the SA's answers Linux lets an agent await by default.
const (
	maxAwaited            = 128
	maxAwaitedWithMethods = 16
)

// endpoint is a queue pair. It exists from its first use, so unused ports cost little.
type endpoint struct {
	node int
	qp   mad.QPN
}

// Port opens a node's port. Each call returns a handle of its own, as if to another
// program on that node: they share the methods, and closing one leaves the others open.
// It is also a [port.ClassPort]. The nodes that run an SM have ports too.
func (f *Fabric) Port(node int) port.Port { return f.QP(node, port.GSIQP) }

// QP is Port for a client that sends and receives on a UD queue pair of its own, where
// all methods are free whoever holds them on QP 1.
func (f *Fabric) QP(node int, qp mad.QPN) port.Port {
	f.mu.Lock()
	defer f.mu.Unlock()
	return &handle{fabric: f, node: node, link: f.open(endpoint{node, qp}), closed: f.closed}
}

// open returns an endpoint's link, which is nil once the fabric is closed.
func (f *Fabric) open(e endpoint) *link.Link {
	if f.links[e] == nil && !f.closed {
		n := &f.subnet.nodes[e.node]
		f.links[e] = link.New(link.Config{
			Transmit:    func(packet []byte, to port.Addr) error { return f.transmit(n, e.qp, packet, to) },
			Unsegmented: true, // for TablesCut
			MaxAwaited:  maxAwaited, MaxAwaitedWithMethods: maxAwaitedWithMethods,
		})
	}
	return f.links[e]
}

type handle struct {
	fabric *Fabric
	node   int
	link   *link.Link

	mu     sync.Mutex
	agents []*agent
	closed bool
}

func (h *handle) Name() string { return "sim" }

func (h *handle) Info() (port.Info, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return port.Info{}, port.ErrClosed
	}
	info, err := h.fabric.info(h.node)
	if err == nil {
		info.Dropped = h.link.Dropped()
	}
	return info, err
}

func (h *handle) Register(handler port.Handler, methods ...mad.Method) (port.Agent, error) {
	open := func(handler port.Handler) (port.Agent, error) { return h.link.Register(handler, methods...) }
	return h.adopt(func() (port.Agent, error) {
		if len(methods) > 0 {
			return open(handler)
		}
		return asker.New(open, maxAwaited, handler)
	})
}

func (h *handle) RegisterClass(c port.Class, handler port.Handler, methods ...mad.Method) (port.Agent, error) {
	return h.adopt(func() (port.Agent, error) { return h.link.RegisterClass(c, handler, methods...) })
}

// adopt registers an agent that closes with the handle.
func (h *handle) adopt(register func() (port.Agent, error)) (port.Agent, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, port.ErrClosed
	}
	inner, err := register()
	if err != nil {
		return nil, err
	}
	a := &agent{inner, h}
	h.agents = append(h.agents, a)
	return a, nil
}

func (h *handle) Close() error {
	h.mu.Lock()
	agents := h.agents
	h.agents, h.closed = nil, true
	h.mu.Unlock()
	for _, a := range agents {
		a.Close()
	}
	return nil
}

// agent leaves its handle when it closes.
type agent struct {
	port.Agent
	handle *handle
}

func (a *agent) Close() error {
	h := a.handle
	h.mu.Lock()
	h.agents = slices.DeleteFunc(h.agents, func(b *agent) bool { return b == a })
	h.mu.Unlock()
	return a.Agent.Close()
}
