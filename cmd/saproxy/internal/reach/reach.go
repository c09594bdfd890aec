// Package reach gives a command its way to the SA: straight through a port, or through the daemon.
package reach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Direct is a port with a client of its real SA.
type Direct struct {
	Lookup sa.Lookup
	Port   port.Port
	Info   port.Info
	client *sa.Client
}

// SA opens the named port, or with no name this host's first active one. It needs no daemon.
func SA(portName string, cfg sa.Config) (*Direct, error) {
	p, info, err := ports.OpenActive(portName)
	if err != nil {
		return nil, err
	}
	client, err := sa.New(p, cfg)
	if err != nil {
		p.Close()
		return nil, err
	}
	return &Direct{sa.Lookup{SA: client, GID: info.GID, LID: info.LID}, p, info, client}, nil
}

// Close closes the client and the port.
func (d *Direct) Close() error { return errors.Join(d.client.Close(), d.Port.Close()) }

// Daemon is how the daemon is to take a command's queries.
type Daemon struct {
	Client control.Client
	Source proxy.Source
	As     policy.Client // whose path queries these count as
}

// Through returns the way through one of the daemon's ports.
func (d Daemon) Through(p control.PortStatus) sa.Lookup {
	return sa.Lookup{GID: p.GID, LID: p.LID, SA: sa.DoerFunc(func(ctx context.Context, req mad.Message) (mad.Message, error) {
		if d.As != policy.API && req.Attr() == mad.AttrPathRecord {
			return d.Client.AskAs(ctx, p.Name, d.As, req)
		}
		return d.Client.Ask(ctx, p.Name, d.Source, req)
	})}
}

// FirstActive returns the way through the first of the chosen ports that is active.
func (d Daemon) FirstActive(ctx context.Context, chosen control.Ports) (sa.Lookup, error) {
	status, err := d.Client.Status(ctx)
	if err != nil {
		return sa.Lookup{}, OrDirect(err)
	}
	i := slices.IndexFunc(status.Ports, func(p control.PortStatus) bool {
		return p.State == port.Active.String() && chosen.Includes(p.Name)
	})
	if i < 0 {
		return sa.Lookup{}, fmt.Errorf("the daemon has no active port %s: see 'saproxy status'", cmp.Or(chosen.Port, "at all"))
	}
	return d.Through(status.Ports[i]), nil
}

// OrDirect adds the way out to an error that says that no daemon runs.
func OrDirect(err error) error {
	if errors.Is(err, control.ErrNoDaemon) {
		return fmt.Errorf("%w; --direct asks the SA without one", err)
	}
	return err
}
