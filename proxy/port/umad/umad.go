// Package umad reaches a real InfiniBand port through Linux's /dev/infiniband/umadN.
// The kernel segments and reassembles RMPP messages, and matches responses to requests.
package umad

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/internal/asker"
)

// rmppRetries is how often the kernel resends a response's unacknowledged window, at
// 2 s apart. Progress resets the count.
const rmppRetries = 3

// List returns the names of this host's InfiniBand ports, such as "mlx5_0:1", whatever
// their state. It leaves out ports without an SA: Ethernet, Omni-Path and the smi devices.
// A host without any is no error.
func List() ([]string, error) { return thisHost.list() }

// Open opens the port "DEVICE:N", or the first InfiniBand port of "DEVICE". The error
// matches fs.ErrNotExist if there is no such port, fs.ErrPermission if access to its device
// is denied, and errors.ErrUnsupported if it cannot reach an SA. The port also implements
// port.SMA and port.ClassPort. Its Info may take 30 s to show new P_Keys or a new SMSL.
func Open(name string) (port.Port, error) { return thisHost.open(name) }

func (h host) open(name string) (port.Port, error) {
	l, err := h.find(name)
	if err != nil {
		return nil, err
	}
	node, err := l.node()
	if err != nil {
		return nil, err
	}
	file, err := openNode(node)
	if err != nil {
		return nil, fmt.Errorf("port %s: %w", l, err)
	}
	file.Close()
	p := &hcaPort{location: l, node: node, reader: reader{location: l}, agents: map[*agent]struct{}{}}
	// Any other failure shows again, to whoever registers.
	dev, err := openDevice(node, saClass.registration(nil))
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, fmt.Errorf("port %s %w", l, unsupported(noQP1))
	} else if err == nil {
		p.needsGRH = dev.needsGRH()
		dev.file.Close()
	}
	return p, nil
}

type hcaPort struct {
	location location
	node     string
	needsGRH bool
	reader   reader

	mu     sync.Mutex
	agents map[*agent]struct{}
	broken error // why the port is of no more use
}

func (p *hcaPort) Name() string { return p.location.String() }

func (p *hcaPort) Info() (port.Info, error) {
	if err := p.usable(); err != nil {
		return port.Info{}, err
	}
	info, err := p.reader.read(time.Now())
	if err != nil {
		return port.Info{}, fmt.Errorf("read the state of port %s: %w", p.Name(), err)
	}
	info.NeedsGRH = p.needsGRH
	return info, nil
}

func (p *hcaPort) usable() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.broken
}

func (p *hcaPort) Register(h port.Handler, methods ...mad.Method) (port.Agent, error) {
	if len(methods) > 0 {
		return p.register(saClass, saClass.registration(methods), h)
	}
	// Registered for no class, an agent may await eight times as many answers as for the SA's.
	r := registration{qp: port.GSIQP, rmppVersion: mad.RMPPVersion}
	open := func(h port.Handler) (port.Agent, error) { return p.register(saClass, r, h) }
	return asker.New(open, p.location.host.maxAwaited(), h)
}

func (p *hcaPort) register(c class, r registration, h port.Handler) (port.Agent, error) {
	a, err := p.listen(c, r, func(_ *device, message []byte, from port.Addr) {
		h(port.Packet{Message: message, From: from})
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// listen registers an agent, and calls handle for its messages until it is closed.
func (p *hcaPort) listen(c class, r registration, handle func(*device, []byte, port.Addr)) (*agent, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.broken != nil {
		return nil, p.broken
	}
	dev, err := openDevice(p.node, r)
	if err != nil {
		return nil, fmt.Errorf("port %s: %w", p.Name(), err)
	}
	a := &agent{port: p, class: c, dev: dev, done: make(chan struct{})}
	p.agents[a] = struct{}{}
	go func() {
		defer close(a.done)
		for {
			message, from, err := dev.read()
			if err != nil {
				p.forget(a, err)
				return
			}
			handle(dev, message, from)
		}
	}()
	return a, nil
}

// forget drops an agent whose read failed. Unless it was closed, the device is gone: one
// that returns under the same name knows nothing of our agents, so Info must fail.
func (p *hcaPort) forget(a *agent, cause error) {
	a.dev.file.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.agents, a)
	if p.broken == nil && !isClosed(cause) {
		p.broken = fmt.Errorf("port %s is gone: %w", p.Name(), cause)
	}
}

func (p *hcaPort) Close() error {
	p.mu.Lock()
	p.broken = fmt.Errorf("%s: %w", p.Name(), port.ErrClosed)
	agents := slices.Collect(maps.Keys(p.agents))
	p.mu.Unlock()
	for _, a := range agents {
		a.Close()
	}
	return nil
}

func isClosed(err error) bool { return errors.Is(err, os.ErrClosed) }

type agent struct {
	port  *hcaPort
	class class
	dev   *device
	done  chan struct{}
}

func (a *agent) Send(m mad.Message, to port.Addr, timeout time.Duration) error {
	if err := a.send(m, to, timeout); err != nil {
		return fmt.Errorf("send to LID %d on port %s: %w", to.LID, a.port.Name(), err)
	}
	return nil
}

func (a *agent) send(m mad.Message, to port.Addr, timeout time.Duration) error {
	m, err := a.class.frame(m)
	if err != nil {
		return err
	}
	h := header{timeout: max(timeout, 0), addr: to}
	if a.class.hasRMPP() && m.IsRMPP() && m.Method().IsResponse() {
		h.retries = rmppRetries
	}
	err = a.dev.write(h, m)
	switch {
	case isClosed(err):
		return port.ErrClosed
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("TID %#x is still in flight, or the address is not valid: %w", uint64(m.TID()), err)
	}
	return err
}

func (a *agent) LastSegment(mad.TID) time.Time { return time.Time{} }

func (a *agent) Close() error {
	a.dev.file.Close()
	<-a.done
	return nil
}
