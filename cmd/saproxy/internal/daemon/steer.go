package daemon

import (
	"context"
	"sync"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/steer"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// steering steers each port under --steer. Without it, it repairs a port that an earlier
// daemon left steered. It needs the port's SMA, so no other feature may wrap the port first.
func (d *daemon) steering() (extension, error) {
	d.serveRedirects() // "saproxy exec" steers single programs
	dir := steer.DefaultDir()
	if !d.opts.Steer {
		return extension{wrap: func(p port.Port, _ *ports.Poller) (port.Port, error) {
			if sm, err := dir.Repair(p, 0, d.cfg.MKey); err != nil {
				d.log.Warn("cannot repair a steered port", "port", p.Name(), "error", err)
			} else if sm != 0 {
				d.log.Warn("the port was left steered, and points at the SM again", "port", p.Name(), "sm_lid", sm)
			}
			return p, nil
		}}, nil
	}

	var mu sync.Mutex
	steerers := map[string]*steer.Steerer{}
	steererOf := func(name string) *steer.Steerer {
		mu.Lock()
		defer mu.Unlock()
		return steerers[name]
	}
	options := steer.Options{Dir: dir, MKey: d.cfg.MKey, SAKey: d.cfg.Engine.SAKey, Guardian: []string{"/proc/self/exe", "unsteer", "--guardian"}, Logger: d.log}
	return extension{
		wrap: func(p port.Port, poller *ports.Poller) (port.Port, error) {
			s, err := steer.New(p, poller, options)
			if err != nil {
				return nil, err
			}
			mu.Lock()
			defer mu.Unlock()
			steerers[p.Name()] = s
			return s, nil
		},
		attach: func(p port.Port, e *proxy.Engine) func() { return d.keepSteered(steererOf(p.Name()), e) },
		report: func(status *control.Status) {
			for i := range status.Ports {
				if p := &status.Ports[i]; p.State != control.Unavailable {
					if steered, problem := steererOf(p.Name).State(); steered {
						p.WaysIn = append(p.WaysIn, "steer")
					} else if problem != nil {
						p.Degraded = append(p.Degraded, "not steered: "+problem.Error())
					}
				}
			}
		},
	}, nil
}

// keepSteered steers until stop, which gives the port its SM back while the engine still answers.
func (d *daemon) keepSteered(s *steer.Steerer, e *proxy.Engine) (stop func()) {
	serving := e.Status().Agent // an engine claims the methods once, at its start
	s.Step(serving)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx, serving) })
	return func() {
		cancel()
		running.Wait()
		if err := s.Release(); err != nil {
			d.log.Error("the port may be left steered: run 'saproxy unsteer'", "port", s.Name(), "error", err)
		}
	}
}
