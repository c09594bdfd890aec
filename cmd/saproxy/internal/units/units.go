// Package units finds the I/O units of a fabric for "saproxy query storage", and prints them.
package units

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/reach"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/target"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Held returns the daemon's units on the target's ports.
func Held(ctx context.Context, daemon control.Client, portName string, targets []sa.Target) (proxy.Storage, error) {
	held, err := control.StorageCall.Do(ctx, daemon, control.Ports{Port: portName})
	if err != nil {
		return held, reach.OrDirect(err)
	}
	held.Units, err = gather(targets, func(t sa.Target) ([]sa.IOUnit, error) { return t.Select(held.Units), nil })
	return held, err
}

// gather joins the units of all readings of a target. To find none is no error.
func gather(readings []sa.Target, ask func(sa.Target) ([]sa.IOUnit, error)) ([]sa.IOUnit, error) {
	type key struct {
		gid  mad.GID
		pkey mad.PKey
	}
	byKey := map[key]sa.IOUnit{}
	keys, err := target.Gather(readings, func(t sa.Target) (keys []key, err error) {
		units, err := ask(t)
		for _, u := range units {
			byKey[key{u.GID, u.PKey}] = u
			keys = append(keys, key{u.GID, u.PKey})
		}
		return keys, err
	})
	var units []sa.IOUnit
	for _, k := range keys {
		units = append(units, byKey[k])
	}
	if errors.Is(err, sa.ErrNotFound) {
		err = nil
	}
	return units, err
}

// Scan is Held without a daemon.
func Scan(ctx context.Context, portName string, targets []sa.Target) (proxy.Storage, error) {
	found := proxy.Storage{Swept: time.Now()}
	direct, err := reach.SA(portName, sa.DefaultConfig())
	if err != nil {
		return found, err
	}
	defer direct.Close()
	devices, err := sa.NewDeviceClient(direct.Port, sa.DefaultDeviceTimeout)
	if err != nil {
		return found, err
	}
	defer devices.Close()
	lookup := sa.StorageLookup{Lookup: direct.Lookup, Devices: devices, Local: direct.Info}
	found.Units, err = gather(targets, func(t sa.Target) ([]sa.IOUnit, error) { return lookup.Units(ctx, t) })
	return found, cmp.Or(context.Cause(ctx), err)
}

// Problems tells of the units that could not be read whole.
func Problems(units []sa.IOUnit) error {
	var errs []error
	for _, u := range units {
		if u.Problem != "" {
			errs = append(errs, fmt.Errorf("%v (%q), P_Key %v, is %s: %s", u.GID, u.Description, u.PKey, u.State, u.Problem))
		}
	}
	return errors.Join(errs...)
}

// Print gives a row to each service, and one to a unit or controller that has none.
func Print(out io.Writer, units []sa.IOUnit) error {
	var rows []string
	for _, u := range units {
		unit := fmt.Sprintf("%v\t%d\t%v\t%q\t%s", u.GID, u.LID, u.PKey, u.Description, u.State)
		if len(u.Controllers) == 0 {
			rows = append(rows, unit+"\t-\t-\t-\t-\t-")
		}
		for _, c := range u.Controllers {
			controller := fmt.Sprintf("%s\t%d\t%v\t%q", unit, c.Slot, c.GUID, c.ID)
			if len(c.Services) == 0 {
				rows = append(rows, controller+"\t-\t-")
			}
			for _, s := range c.Services {
				rows = append(rows, fmt.Sprintf("%s\t%v\t%q", controller, s.ID, s.Name))
			}
		}
	}
	const header = "GID\tLID\tP_KEY\tNODE\tSTATE\tSLOT\tIOC GUID\tCONTROLLER\tSERVICE ID\tSERVICE"
	return view.PrintRecords(out, header, rows, func(row string) string { return row })
}
