package daemon

import (
	"slices"

	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// attachFunc begins something on an engine, and returns how to end it, or nil.
type attachFunc func(p port.Port, e *proxy.Engine) (detach func())

type follower struct {
	attach attachFunc
	detach map[*proxy.Engine]func()
}

func (f *follower) add(s slot) {
	if detach := f.attach(s.port, s.engine); detach != nil {
		f.detach[s.engine] = detach
	}
}

// follow calls attach for every engine, now and as they start, until stop. Each detach runs
// once: at stop, or before its engine closes. Neither may call follow or stop.
func (d *daemon) follow(attach attachFunc) (stop func()) {
	f := &follower{attach, map[*proxy.Engine]func(){}}
	d.changing.Lock()
	defer d.changing.Unlock()
	d.followers = append(d.followers, f)
	for _, s := range d.slots {
		if s.engine != nil {
			f.add(s)
		}
	}
	return func() {
		d.changing.Lock()
		defer d.changing.Unlock()
		d.followers = slices.DeleteFunc(d.followers, func(g *follower) bool { return g == f })
		for _, detach := range f.detach {
			detach()
		}
		clear(f.detach)
	}
}

// followNamed is follow for the port that a user means by name, or with no name, for all.
func (d *daemon) followNamed(name string, attach attachFunc) (stop func(), err error) {
	if name == "" {
		return d.follow(attach), nil
	}
	slots, err := d.served(name)
	if err != nil {
		return nil, err
	}
	return d.follow(func(p port.Port, e *proxy.Engine) func() {
		if p.Name() != slots[0].name {
			return nil
		}
		return attach(p, e)
	}), nil
}

// release takes an engine from its followers, and returns what is to be undone.
func (d *daemon) release(s slot) (detach []func()) {
	for _, f := range d.followers {
		if undo, ok := f.detach[s.engine]; ok {
			detach = append(detach, undo)
			delete(f.detach, s.engine)
		}
	}
	return detach
}
