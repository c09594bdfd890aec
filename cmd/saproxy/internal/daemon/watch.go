package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// watch merges the notices of the ports. They queue in each engine, which has the bound.
func (d *daemon) watch(ctx context.Context, req control.Ports, out control.Sender[control.Notice]) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	merged := make(chan control.Notice)
	stop, err := d.followNamed(req.Port, func(p port.Port, e *proxy.Engine) func() {
		ctx, detach := context.WithCancel(ctx)
		notices, err := e.Watch(ctx)
		pass := func(n mad.Notice, problem string) {
			select {
			case merged <- control.Notice{Time: time.Now(), Port: p.Name(), Notice: n, Problem: problem}:
			case <-ctx.Done():
			}
		}
		go func() {
			switch {
			case err == nil:
				for n := range notices {
					pass(n, "")
				}
				if ctx.Err() == nil {
					fail(errors.New("notices came faster than they were read, and some were lost"))
				}
			case req.Port != "" || len(d.snapshot()) == 1:
				fail(fmt.Errorf("port %s: %w", p.Name(), err))
			default:
				pass(mad.Notice{}, err.Error())
			}
		}()
		return detach
	})
	if err != nil {
		return err
	}
	defer stop()
	for err = out.Ready(); err == nil; {
		select {
		case n := <-merged:
			err = out.Send(n)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}
