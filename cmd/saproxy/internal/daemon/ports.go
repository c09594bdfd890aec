package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

const noPorts = "this host has no InfiniBand port yet: load the HCA's driver, or try --port sim"

// A slot is a port that the daemon should serve. It has an engine, or the reason why not.
type slot struct {
	spec   string // as given or listed
	name   string // as the port calls itself
	port   port.Port
	poller *ports.Poller // of the port as it is, steered or not
	engine *proxy.Engine
	note   string // why the engine has no SA agent
	err    error

	loopback *ports.LoopbackProof // for the redirector alone
}

// openPorts opens the first ports. What the user named must work. Of what is merely found,
// the rest is tried again later, unless this user may open none of it.
func (d *daemon) openPorts() error {
	d.changing.Lock()
	defer d.changing.Unlock()
	for _, spec := range d.opts.Ports {
		if err := ports.Check(spec); err != nil {
			return control.Errorf(control.Invalid, "--port: %v", err)
		}
		s := d.open(spec)
		if s.err != nil {
			return s.err
		}
		d.put(s)
	}
	if len(d.opts.Ports) > 0 {
		return nil
	}
	d.discover()
	if len(d.slots) == 0 {
		d.log.Warn(noPorts)
		return nil
	}
	if !slices.ContainsFunc(d.slots, func(s slot) bool { return !errors.Is(s.err, fs.ErrPermission) }) {
		return d.slots[0].err
	}
	return nil
}

func (d *daemon) index(spec string) int {
	return slices.IndexFunc(d.slots, func(s slot) bool { return s.spec == spec })
}

// put records a slot's new state, and logs it if it is news.
func (d *daemon) put(s slot) {
	d.mu.Lock()
	i := d.index(s.spec)
	if i < 0 {
		i, d.slots = len(d.slots), append(d.slots, slot{})
	}
	wasFailing := d.slots[i].err != nil
	d.slots[i] = s
	d.mu.Unlock()
	if s.err == nil {
		d.log.Info("serving the port", "port", s.name)
	} else if !wasFailing {
		d.log.Warn("the port is unavailable; will keep trying", "port", s.name, "error", s.err)
	}
}

func (d *daemon) open(spec string) slot {
	failed := func(err error) slot { return slot{spec: spec, name: spec, err: err} }
	twice := func(name string) slot {
		return failed(control.Errorf(control.Invalid, "--port names %s twice", name))
	}
	if d.engine(spec) != nil {
		return twice(spec)
	}
	p, err := d.machine.open(spec)
	if err != nil {
		return failed(err)
	}
	s := slot{spec: spec, name: p.Name(), poller: ports.NewPoller(p), loopback: new(ports.LoopbackProof)}
	if d.engine(s.name) != nil {
		p.Close()
		return twice(s.name)
	}
	for _, x := range d.extensions {
		if x.wrap == nil {
			continue
		}
		wrapped, err := x.wrap(p, s.poller)
		if err != nil {
			p.Close()
			return failed(err)
		}
		p = wrapped
	}
	s.port = p

	cfg := d.engineConfig(s.name)
	cfg.Logger = d.log
	if s.note = d.yieldsToSM(spec, p); s.note != "" {
		cfg.Agent = false
		d.log.Info(s.note, "port", s.name)
	}
	if s.engine, err = proxy.New(watchedPort{p, d.portFailed}, cfg); err != nil {
		p.Close()
		return failed(err)
	}
	for _, f := range d.followers {
		f.add(s)
	}
	return s
}

// checkMasterPorts warns if master.ports, perhaps by a slip, leaves every port without a master.
func (d *daemon) checkMasterPorts() []string {
	d.mu.RLock()
	m := d.master
	d.mu.RUnlock()
	if len(m.PublicKeys) == 0 || slices.ContainsFunc(d.snapshot(), func(s slot) bool { return m.Includes(s.name) }) {
		return nil
	}
	return []string{"master.ports names no port of this host, so none follows a master"}
}

// yieldsToSM says why the port gets no SA agent, if that is for the sake of an SM.
func (d *daemon) yieldsToSM(spec string, p port.Port) string {
	if d.cfg.Agent != config.AgentAuto || !ports.IsUmad(spec) {
		return ""
	}
	if service := d.machine.smService(); service != "" {
		return fmt.Sprintf(`the SA agent is off, because it would keep %s from starting; [agent] mode = "on" overrides this`, service)
	}
	if info, _ := p.Info(); info.IsSM { // the engine reports a port that cannot be read
		return "the SA agent is off, because an SM runs on this port"
	}
	return ""
}

// shut undoes open.
func (d *daemon) shut(s slot, detach []func()) {
	for _, f := range slices.Backward(detach) {
		f()
	}
	if err := errors.Join(s.engine.Close(), s.port.Close()); err != nil {
		d.log.Warn("the port did not close cleanly", "port", s.name, "error", err)
	}
}

// closePorts closes all ports at once, because each may wait for a silent SA.
func (d *daemon) closePorts() {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.mu.Lock()
	slots := d.slots
	d.slots = nil
	d.mu.Unlock()
	var closing sync.WaitGroup
	for _, s := range slots {
		if s.engine != nil {
			detach := d.release(s)
			closing.Go(func() { d.shut(s, detach) })
		}
	}
	closing.Wait()
}

func (d *daemon) snapshot() []slot {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.slots)
}

// served returns the port that a user means by name, or with no name, all that have an
// engine. It never returns none.
func (d *daemon) served(name string) ([]slot, error) {
	var found []slot
	var names []string
	for _, s := range d.snapshot() {
		names = append(names, s.name)
		named := s.name == name || strings.HasPrefix(s.name, name+":")
		switch {
		case named && s.err != nil:
			return nil, fmt.Errorf("port %s is unavailable: %v", s.name, s.err)
		case named:
			return []slot{s}, nil
		case name == "" && s.err == nil:
			found = append(found, s)
		}
	}
	if name != "" {
		return nil, control.NoSuchPort(name, names)
	} else if found == nil {
		return nil, errors.New("the daemon has no working port: see 'saproxy status'")
	}
	return found, nil
}
