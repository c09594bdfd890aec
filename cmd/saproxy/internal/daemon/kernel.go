package daemon

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/host"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/proxy/kernel"
)

// kernelFront answers the kernel's path lookups for all ports, for as long as it can.
type kernelFront struct {
	d *daemon

	mu      sync.Mutex
	problem string // why it does not listen
	rival   string // who else does
}

func (d *daemon) kernel() (extension, error) {
	if !d.cfg.Kernel || len(d.opts.Ports) > 0 && !slices.ContainsFunc(d.opts.Ports, ports.IsUmad) {
		return extension{}, nil
	}
	// It serves from the start, declining for ports that are not open yet, so that it
	// is listening when the daemon says that it is ready.
	k := &kernelFront{d: d}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	front := k.listen()
	running.Go(func() { k.run(ctx, front) })
	stop := func() {
		cancel()
		running.Wait()
	}
	return extension{
		run:    func(ctx context.Context) error { <-ctx.Done(); stop(); return nil },
		report: k.report,
		close:  stop,
	}, nil
}

// run tries again after a failure: the RDMA modules may load after the daemon starts.
func (k *kernelFront) run(ctx context.Context, front *kernel.Front) {
	for {
		if front != nil {
			k.serve(ctx, front)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rescanPeriod):
			front = k.listen()
		}
	}
}

func (k *kernelFront) listen() *kernel.Front {
	front, err := kernel.Listen()
	if err != nil {
		k.set(&k.problem, "the kernel's path lookups go to the SA: "+err.Error())
		return nil
	}
	k.set(&k.problem, "")
	k.findRivals()
	return front
}

func (k *kernelFront) serve(ctx context.Context, front *kernel.Front) {
	ended := make(chan error, 1)
	go func() {
		ended <- front.Serve(ctx, func(name string) kernel.Asker {
			if e := k.d.engine(name); e != nil && ports.IsUmad(name) {
				return e
			}
			return nil
		})
	}()
	var overruns uint64
	for tick := time.Tick(calmPeriod); ; {
		select {
		case err := <-ended:
			if err != nil {
				k.set(&k.problem, "the kernel's path lookups go to the SA: "+err.Error())
			}
			return
		case <-tick:
			k.findRivals()
			if now := front.Stats().Overruns; now > overruns {
				k.d.log.Warn("the netlink socket overflowed, and the kernel sent some lookups to the SA", "times", now-overruns)
				overruns = now
			}
		}
	}
}

// findRivals matters because the kernel takes the first answer, whoever gives it.
func (k *kernelFront) findRivals() {
	rival := ""
	if others := host.Local.PathListeners(); len(others) > 0 {
		rival = fmt.Sprintf("%v also listens for the kernel's path lookups, and may answer first; "+
			"if that is ibacm or its socket, run '%s'", others[0], host.StopIbacm)
	}
	k.set(&k.rival, rival)
}

// set logs a complaint when it is new.
func (k *kernelFront) set(complaint *string, text string) {
	k.mu.Lock()
	news := *complaint != text
	*complaint = text
	k.mu.Unlock()
	if news && text != "" {
		k.d.log.Warn(text)
	}
}

func (k *kernelFront) report(status *control.Status) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.problem != "" {
		status.Degraded = append(status.Degraded, k.problem)
		return
	}
	if k.rival != "" {
		status.Degraded = append(status.Degraded, k.rival)
	}
	for i := range status.Ports {
		if p := &status.Ports[i]; ports.IsUmad(p.Name) && p.State != control.Unavailable {
			p.WaysIn = append(p.WaysIn, "kernel")
		}
	}
}
