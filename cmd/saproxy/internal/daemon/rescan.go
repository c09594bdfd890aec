package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// How soon a device that came or went is noticed. A port's state and LID are its engine's
// business. Looking wakes the node, so it is done seldom while all is well.
const (
	rescanPeriod = 5 * time.Second
	calmPeriod   = 30 * time.Second
	// eagerRescans is how many looks in a row may find a port missing or failing as before.
	// After that it is taken to stay so.
	eagerRescans = 12
)

// watchedPort has the devices looked at as soon as an engine cannot read its port.
type watchedPort struct {
	port.Port
	failed chan<- struct{}
}

func (p watchedPort) Info() (port.Info, error) {
	info, err := p.Port.Info()
	if err != nil {
		select {
		case p.failed <- struct{}{}:
		default:
		}
	}
	return info, err
}

func (p watchedPort) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	return ports.RegisterClass(p.Port, c, h, methods...)
}

func (d *daemon) supervise(ctx context.Context) {
	// The first look is soon, since a node's HCAs do not all appear at once.
	period, unchanged := rescanPeriod, 0
	for {
		failed := d.portFailed
		if period == rescanPeriod {
			failed = nil // a port that fails as it opens must not make this spin
		}
		select {
		case <-time.After(period):
		case <-failed:
		case <-ctx.Done():
			return
		}
		before := d.snapshot()
		d.rescan()
		unchanged++
		if !slices.EqualFunc(before, d.snapshot(), func(a, b slot) bool { return a.engine == b.engine }) {
			unchanged = 0
		}
		allServed := len(before) > 0 && !slices.ContainsFunc(before, func(s slot) bool { return s.engine == nil })
		period = rescanPeriod
		if unchanged > 0 && allServed || unchanged >= eagerRescans {
			period = calmPeriod
		}
	}
}

// rescan closes the ports that have failed, and opens those that are new or back. It also
// follows the host's name.
func (d *daemon) rescan() {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.readHostName()
	for _, s := range slices.Clone(d.slots) {
		if s.engine != nil {
			_, err := s.poller.Info()
			if err == nil {
				continue
			}
			d.put(slot{spec: s.spec, name: s.name, err: err})
			d.shut(s, d.release(s))
		}
		again := d.open(s.spec)
		if again.err != nil {
			again.name = s.name
		}
		d.put(again)
	}
	if len(d.opts.Ports) == 0 {
		d.discover()
	}
}

func (d *daemon) discover() {
	names, err := d.machine.list()
	if err != nil {
		d.log.Warn("cannot look for ports", "error", err)
		return
	}
	d.mu.Lock()
	d.slots = slices.DeleteFunc(d.slots, func(s slot) bool { return s.engine == nil && !slices.Contains(names, s.spec) })
	d.mu.Unlock()
	for _, name := range names {
		if d.index(name) >= 0 {
			continue
		}
		// Some ports show only when opened that they cannot reach an SA.
		s := d.open(name)
		if !errors.Is(s.err, errors.ErrUnsupported) {
			d.put(s)
		}
	}
}
