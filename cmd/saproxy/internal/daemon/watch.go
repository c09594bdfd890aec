package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// subscribeWait is how long a watch waits for the SA to confirm before it begins anyway.
const subscribeWait = 2 * time.Second

// watcher merges the notices of ports. They queue in each engine, which has the bound.
type watcher struct {
	merged chan control.Notice
	fail   context.CancelCauseFunc
}

// pump runs apart from its caller, because subscribing waits for the SA.
func (w watcher) pump(ctx context.Context, name string, e *proxy.Engine, subscribed chan<- error) {
	pass := func(n mad.Notice, problem string) {
		select {
		case w.merged <- control.Notice{Time: time.Now(), Port: name, Notice: n, Problem: problem}:
		case <-ctx.Done():
		}
	}
	notices, err := e.Watch(ctx)
	if subscribed <- err; err != nil {
		pass(mad.Notice{}, err.Error())
		return
	}
	for n := range notices {
		pass(n, "")
	}
	if ctx.Err() == nil {
		w.fail(errors.New("notices came faster than they were read, and some were lost"))
	}
}

func (d *daemon) watch(ctx context.Context, req control.Ports, out control.Sender[control.Notice]) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	w := watcher{make(chan control.Notice), fail}
	var results []chan error // under d.changing
	stop, err := d.followNamed(req.Port, func(p port.Port, e *proxy.Engine) func() {
		ctx, detach := context.WithCancel(ctx)
		subscribed := make(chan error, 1)
		results = append(results, subscribed)
		go w.pump(ctx, p.Name(), e, subscribed)
		return detach
	})
	if err != nil {
		return err
	}
	defer stop()
	d.changing.Lock()
	first := results
	d.changing.Unlock()
	if err := awaitSubscriptions(ctx, first); err != nil {
		return err
	}
	for err = out.Ready(); err == nil; {
		select {
		case n := <-w.merged:
			err = out.Send(n)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// awaitSubscriptions fails only if every port has refused.
func awaitSubscriptions(ctx context.Context, results []chan error) error {
	ctx, cancel := context.WithTimeout(ctx, subscribeWait)
	defer cancel()
	var refusals []error
	for _, result := range results {
		select {
		case err := <-result:
			if err != nil {
				refusals = append(refusals, err)
			}
		case <-ctx.Done():
		}
	}
	if len(refusals) < len(results) {
		return nil
	}
	return errors.Join(refusals...)
}
