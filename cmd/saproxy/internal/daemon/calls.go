package daemon

import (
	"context"
	"errors"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

func (d *daemon) handleCalls() {
	control.StatusCall.Answer(d.control, func(context.Context, control.None) (control.Status, error) { return d.status(), nil })
	control.ReloadCall.Answer(d.control, func(context.Context, control.None) (control.Reloaded, error) { return d.reload() })
	control.AliveCall.Handle(d.control, func(ctx context.Context, _ control.None, out control.Sender[control.None]) error {
		return hold(ctx, out)
	})
	control.YieldReportsCall.Handle(d.control, d.yieldReports)
	control.CacheCall.Handle(d.control, d.cache)
	control.VerifyCall.Handle(d.control, d.verify)
	control.ClassCall.Answer(d.control, d.class)
	control.FlushCall.Handle(d.control, d.flush)
	control.PreloadCall.Handle(d.control, d.preload)
	control.WatchCall.Handle(d.control, d.watch)
	control.AskCall.Handle(d.control, d.ask)
	control.StorageCall.Answer(d.control, d.storage)
}

func hold(ctx context.Context, out control.Sender[control.None]) error {
	if err := out.Ready(); err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}

func (d *daemon) yieldReports(ctx context.Context, req control.Ports, out control.Sender[control.None]) error {
	stop, err := d.followNamed(req.Port, func(_ port.Port, e *proxy.Engine) func() { return e.YieldReports() })
	if err != nil {
		return err
	}
	defer stop()
	return hold(ctx, out)
}

func (d *daemon) cache(_ context.Context, req control.Cache, out control.Sender[control.Entry]) error {
	slots, err := d.served(req.Port)
	for _, s := range slots {
		var entries []proxy.Entry
		if req.Rows || !req.IsAll() {
			entries = s.engine.Rows(req.Peers())
		} else {
			entries = s.engine.Entries()
		}
		for _, e := range entries {
			if err := out.Send(control.Entry{Port: s.name, Entry: e}); err != nil {
				return err
			}
		}
	}
	return err
}

func (d *daemon) flush(_ context.Context, req control.Selection, out control.Sender[control.Flushed]) error {
	slots, err := d.served(req.Port)
	if err != nil {
		return err
	}
	// Every port is flushed before the client can hold anything up.
	results := make([]control.Flushed, len(slots))
	for i, s := range slots {
		r := &results[i]
		r.Port = s.name
		for _, gid := range req.GIDs {
			r.Dropped += s.engine.FlushGID(gid)
		}
		for _, lid := range req.LIDs {
			r.Dropped += s.engine.FlushLID(lid)
		}
		if req.IsAll() {
			r.Dropped = s.engine.Flush()
		}
		d.log.Info("flushed on request", "port", s.name, "dropped", r.Dropped)
	}
	for _, r := range results {
		if err := out.Send(r); err != nil {
			return err
		}
	}
	return nil
}

// active returns those of slots whose ports reach an SA. A second port without a cable is
// common, and must not fail a call that names no port.
func active(slots []slot) ([]slot, error) {
	up := slices.DeleteFunc(slices.Clone(slots), func(s slot) bool { return s.engine.Status().State != port.Active.String() })
	if len(up) == 0 {
		return nil, errors.New("no port is active: check the cable and the SM")
	}
	return up, nil
}

func (d *daemon) ask(ctx context.Context, req control.Ask, out control.Sender[control.Answer]) error {
	if err := req.Request.Check(); err != nil {
		return control.Errorf(control.Invalid, "%v", err)
	}
	slots, err := d.served(req.Port)
	if err == nil && len(slots) > 1 {
		slots, err = active(slots)
	}
	if err != nil {
		return err
	}
	var response mad.Message
	if req.As != nil {
		response, err = slots[0].engine.Ask(ctx, *req.As, req.Request)
	} else {
		response, err = slots[0].engine.AskFrom(ctx, req.Source, req.Request)
	}
	if response == nil {
		return err
	}
	// A cut table comes together with its error.
	return errors.Join(err, out.Send(control.Answer{Port: slots[0].name, Response: response}))
}
