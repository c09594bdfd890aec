// Package ibsim attaches to a node of a running ibsim, the fabric simulator on which
// OpenSM and the InfiniBand diagnostics run unmodified.
//
// ibsim takes ten clients at most, and gives all of a node's requests to one of them. So
// any number of ports may ask from a node, but only one may register methods there.
// Packets carry no SL, P_Key or GRH. C programs have no RMPP under ibsim: their tables
// arrive as [port.Packet.Cut], and they see only the first MAD of a longer one.
package ibsim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/internal/link"
)

// Config holds a port's options. The zero value joins the ibsim that C programs would.
type Config struct {
	// Socket is the base name of ibsim's sockets. If empty, it is IBSIM_SOCKNAME from the
	// environment, or else "sim".
	Socket string
	// Filter, if set, sees each packet on QP 1, sent or received, one at a time, and
	// loses those for which it returns false. It must not keep the packet or use the port.
	Filter func(packet []byte, sent bool) bool
}

type nodePort struct {
	node     string
	cfg      Config
	link     *link.Link
	nodeInfo [64]byte

	// mu is held to replace the client, and shared to ask ibsim through it.
	mu      sync.RWMutex
	closed  bool
	client  atomic.Pointer[client]
	readers sync.WaitGroup

	info      atomic.Pointer[port.Info] // as last read, for LMC addressing
	filtering sync.Mutex
	smps      smpExchange
}

// Open attaches to the first port of a node, named as in ibsim's topology file. The
// result is also a [port.SMA] and a [port.ClassPort].
func Open(node string, cfg Config) (port.Port, error) {
	cfg.Socket = cmp.Or(cfg.Socket, os.Getenv("IBSIM_SOCKNAME"), "sim")
	p := &nodePort{node: node, cfg: cfg}
	p.link = link.New(link.Config{Transmit: p.transmit, Unsegmented: true})
	p.info.Store(new(port.Info))
	p.smps.init()
	if node == "" || len(node) > maxNodeName {
		return nil, fmt.Errorf("open %s: a node's name takes 1 to %d bytes", p.Name(), maxNodeName)
	}
	c, err := attach(cfg.Socket, node, false)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", p.Name(), p.explain(err))
	}
	p.use(c)
	if p.nodeInfo, err = c.ask(controlNodeInfo, [64]byte{}); err == nil {
		_, err = p.Info()
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// explain says what to do about a failure to attach.
func (p *nodePort) explain(err error) error {
	if isAbsent(err) {
		return fmt.Errorf("no ibsim listens on socket %q: start `ibsim -s TOPOLOGY`, or set IBSIM_SOCKNAME as it is set for ibsim (%w)", p.cfg.Socket, err)
	}
	if err != errRefused {
		return fmt.Errorf("ibsim on socket %q: %w", p.cfg.Socket, err)
	}
	// ibsim gives no reason. Its default node exists, so a refusal there means no room.
	c, err := attach(p.cfg.Socket, "", false)
	if err != nil {
		return fmt.Errorf("ibsim has its %d clients already: end one, or free a dead one's place with Attached and X on its console", maxClients)
	}
	c.detach()
	c.data.close()
	return fmt.Errorf("ibsim has no node %q: give a name from its topology file, as Dump on its console lists them", p.node)
}

// use makes c the port's client in place of the last.
func (p *nodePort) use(c *client) {
	p.readers.Go(func() { c.data.read(p.receive) })
	if old := p.client.Swap(c); old != nil {
		old.detach()
	}
}

func (p *nodePort) Name() string { return "ibsim:" + p.node }

func (p *nodePort) Info() (port.Info, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		return port.Info{}, port.ErrClosed
	}
	c := p.client.Load()
	var pkeys [64]byte
	portInfo, err := c.ask(controlPortInfo, [64]byte{})
	if err == nil {
		pkeys, err = c.ask(controlPKeys, [64]byte{})
	}
	if err != nil {
		return port.Info{}, fmt.Errorf("read port %s: %w", p.Name(), p.explain(err))
	}
	info := parseInfo(&p.nodeInfo, &portInfo, &pkeys)
	info.Dropped = p.link.Dropped()
	p.info.Store(&info)
	return info, nil
}

// Register with methods makes this the node's serving client, which takes attaching anew.
// Responses that are under way at that moment are lost, as when the last method goes.
func (p *nodePort) Register(h port.Handler, methods ...mad.Method) (port.Agent, error) {
	a, err := p.link.Register(h, methods...)
	return p.serve(a, err, methods)
}

// RegisterClass is like Register. Its agents cannot send to the SM's node.
func (p *nodePort) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	a, err := p.link.RegisterClass(c, h, methods...)
	return p.serve(a, err, methods)
}

// serve completes a registration.
func (p *nodePort) serve(a port.Agent, err error, methods []mad.Method) (port.Agent, error) {
	if err != nil || len(methods) == 0 {
		return a, err
	}
	if err := p.matchRole(); err != nil {
		a.Close()
		return nil, fmt.Errorf("register %v on %s: %w", methods, p.Name(), err)
	}
	return servingAgent{a, p}, nil
}

type servingAgent struct {
	port.Agent
	port *nodePort
}

func (a servingAgent) Close() error {
	a.Agent.Close()
	if err := a.port.matchRole(); !errors.Is(err, port.ErrClosed) && !isAbsent(err) {
		return err
	}
	return nil
}

// matchRole makes the client a serving one exactly while an agent has methods.
func (p *nodePort) matchRole() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return port.ErrClosed
	}
	serving := p.link.Serving()
	if serving == p.client.Load().serving {
		return nil
	}
	c, err := attach(p.cfg.Socket, p.node, serving)
	if err == errRefused && serving && p.evictDead() {
		c, err = attach(p.cfg.Socket, p.node, serving)
	}
	switch {
	case err == errRefused && serving:
		return fmt.Errorf("%w, or ibsim has its %d clients already", port.ErrMethodInUse, maxClients)
	case err != nil:
		return p.explain(err)
	}
	p.use(c)
	return nil
}

func (p *nodePort) Close() error {
	p.link.Close()
	p.mu.Lock()
	if !p.closed {
		p.closed = true
		p.client.Load().detach()
	}
	p.mu.Unlock()
	p.readers.Wait()
	return nil
}

func (p *nodePort) transmit(packet []byte, to port.Addr) error {
	if err := p.spareSM(packet, to); err != nil {
		return err
	}
	if !p.passes(packet, true) {
		return nil
	}
	e := envelope{dlid: to.LID, dqp: to.QP, sqp: port.GSIQP}
	if to.PathBits != 0 {
		e.slid = p.info.Load().LID | mad.LID(to.PathBits)
	}
	return p.client.Load().data.send(e, packet)
}

// spareSM refuses a request that would crash OpenSM: ibsim hands it all that reaches its
// node, even in a class that it has not registered.
func (p *nodePort) spareSM(m mad.Message, to port.Addr) error {
	info := p.info.Load()
	if m.Class() == mad.ClassSA || m.Method().IsResponse() || to.LID>>info.LMC != info.SMLID>>info.LMC || info.Owns(to.LID) && !info.IsSM {
		return nil
	}
	return fmt.Errorf("under ibsim a MAD of class %#02x would crash the SM at LID %d: use another node", m.Class(), to.LID)
}

func (p *nodePort) receive(b []byte) {
	e, m, err := parsePacket(b)
	switch {
	case err != nil, e.status != 0:
		// A real fabric loses an undeliverable packet without a word.
	case isSMP(m):
		p.smps.receive(m)
	case p.passes(m, false):
		from := port.Addr{LID: e.slid, QP: e.sqp}
		if info := p.info.Load(); info.Owns(e.dlid) {
			from.PathBits = uint8(e.dlid & (1<<info.LMC - 1))
		}
		p.link.Receive(m, from)
	}
}

func (p *nodePort) passes(packet []byte, sent bool) bool {
	if p.cfg.Filter == nil {
		return true
	}
	p.filtering.Lock()
	defer p.filtering.Unlock()
	return p.cfg.Filter(packet, sent)
}
