package ports

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/proxy/port"
)

// PollPeriod is the time between a Poller's readings.
const PollPeriod = 500 * time.Millisecond

// Poller reads a port for all in the daemon that follow its state, besides its engine. A reading
// costs commands to the HCA's firmware, so while the port is polled, all share its readings.
type Poller struct {
	port   port.Port
	latest atomic.Pointer[reading] // nil while the port is not polled
}

type reading struct {
	info port.Info
	err  error
}

// NewPoller returns a poller that is idle until Poll.
func NewPoller(p port.Port) *Poller { return &Poller{port: p} }

// Info returns the latest reading while the port is polled, and else a new one.
func (p *Poller) Info() (port.Info, error) {
	if r := p.latest.Load(); r != nil {
		return r.info, r.err
	}
	return p.port.Info()
}

// Poll reads the port once in each PollPeriod until ctx ends, and calls after with each
// reading in place. One Poll may run at a time.
func (p *Poller) Poll(ctx context.Context, after func()) {
	defer p.latest.Store(nil)
	for tick := time.Tick(PollPeriod); ; after() {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		info, err := p.port.Info()
		p.latest.Store(&reading{info, err})
	}
}
