package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/proxy"
)

func (d *daemon) verify(ctx context.Context, req control.Verify, out control.Sender[control.Verified]) error {
	slots, err := d.served(req.Port)
	if err != nil {
		return err
	}
	var errs []error
	for _, s := range slots {
		err := s.engine.Verify(ctx, req.Peers(), req.Fix, func(v proxy.Verified) {
			if v.Fixed {
				d.log.Info("verify dropped an entry that differed from the SA", "port", s.name, "differences", v.Differences)
			}
			out.Send(control.Verified{Port: s.name, Verified: v}) // a failure ends ctx
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("port %s: %w", s.name, err))
		}
	}
	return errors.Join(errs...)
}

// class answers for the first of the chosen ports that has classes.
func (d *daemon) class(_ context.Context, req control.Class) (control.Class, error) {
	slots, err := d.served(req.Port)
	if err != nil {
		return req, err
	}
	for _, s := range slots {
		if classes := s.engine.Classes(); classes != nil {
			return control.Class{Ports: control.Ports{Port: s.name}, ServiceID: classes.ServiceID(req.ServiceID), QoSClass: classes.QoSClass(req.QoSClass)}, nil
		}
	}
	return req, errors.New("the daemon has no QoS classes: they come from a master that reads OpenSM's policy file; see 'saproxy status'")
}
