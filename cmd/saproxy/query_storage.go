package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/target"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/sa"
)

func newQueryStorageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "storage [TARGET]",
		Short: "Show I/O units, their controllers and services",
		Long: `Show the storage on the target's ports, or on every port: a row for each
service in each partition. The daemon answers from a replica, which it builds
on first use. A unit that could not be read is listed with its state, and
makes the exit status 1.` + queryHelp,
		Example: `  saproxy query storage
  saproxy query storage array1 --targets`,
	}
	pickTargets, daemon, asJSON := targetFlags(cmd), controlFlag(cmd), jsonFlag(cmd)
	flags := cmd.Flags()
	direct := flags.Bool("direct", false, "ask the SA and the targets without the daemon")
	portName := flags.String("port", "", "ask on this `PORT` (default: the first active one)")
	asLines := flags.Bool("targets", false, "print SRP targets as 'ibsrpdm -c' does, for add_target")
	timeout := flags.Duration("timeout", time.Minute, "give up after `TIME`")
	cmd.MarkFlagsMutuallyExclusive("direct", "control")
	cmd.MarkFlagsMutuallyExclusive("targets", "json")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		targets, err := pickTargets(args)
		if err == nil && *portName != "" {
			err = ports.Check(*portName)
		}
		if err == nil && *timeout <= 0 {
			err = errors.New("--timeout must be positive")
		}
		if err != nil {
			return usageError(err)
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		ctx, cancel := context.WithTimeoutCause(ctx, *timeout, fmt.Errorf("no whole answer within %v", *timeout))
		defer cancel()

		var found proxy.Storage
		if *direct {
			found, err = scanStorage(ctx, *portName, targets)
		} else {
			found, err = heldStorage(ctx, *daemon, *portName, targets)
		}
		if err != nil && !errors.Is(err, sa.ErrCut) {
			return err
		}
		if found.Stale {
			fmt.Fprintf(cmd.ErrOrStderr(), "saproxy: this list may be out of date: the daemon has not finished rereading it since %s\n", found.Swept.Format(time.DateTime))
		}
		lacks := errors.Join(err, unitProblems(found.Units))
		switch out := cmd.OutOrStdout(); {
		case *asJSON:
			err = printJSON(out, storageResult{queryResult[sa.IOUnit]{lacks == nil, append([]sa.IOUnit{}, found.Units...)}, found.Swept, found.Stale})
		case *asLines:
			err = printSRPTargets(out, found.Units, immediateDataSize(os.DirFS(srpParameters)))
		case len(found.Units) > 0:
			err = printUnits(out, found.Units)
		}
		if len(found.Units) == 0 && lacks == nil {
			lacks = fmt.Errorf("storage of %v: there is no I/O unit", targets[0])
		}
		return errors.Join(lacks, err)
	}
	return cmd
}

type storageResult struct {
	queryResult[sa.IOUnit]
	Swept time.Time `json:"swept"`
	Stale bool      `json:"stale"`
}

// heldStorage returns the daemon's units on the target's ports.
func heldStorage(ctx context.Context, daemon control.Client, portName string, targets []sa.Target) (proxy.Storage, error) {
	held, err := control.StorageCall.Do(ctx, daemon, control.Ports{Port: portName})
	if errors.Is(err, control.ErrNoDaemon) {
		err = fmt.Errorf("%w; --direct asks the SA without one", err)
	}
	if err != nil {
		return held, err
	}
	held.Units, err = gatherUnits(targets, func(t sa.Target) ([]sa.IOUnit, error) { return t.Select(held.Units), nil })
	return held, err
}

// gatherUnits joins the units of all readings of a target. To find none is no error.
func gatherUnits(readings []sa.Target, ask func(sa.Target) ([]sa.IOUnit, error)) ([]sa.IOUnit, error) {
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

// scanStorage is heldStorage without a daemon.
func scanStorage(ctx context.Context, portName string, targets []sa.Target) (proxy.Storage, error) {
	found := proxy.Storage{Swept: time.Now()}
	p, info, err := ports.OpenActive(portName)
	if err != nil {
		return found, err
	}
	defer p.Close()
	client, err := sa.New(p, sa.DefaultConfig())
	if err != nil {
		return found, err
	}
	defer client.Close()
	devices, err := sa.NewDeviceClient(p, sa.DefaultDeviceTimeout)
	if err != nil {
		return found, err
	}
	defer devices.Close()
	lookup := sa.StorageLookup{Lookup: sa.Lookup{SA: client, GID: info.GID, LID: info.LID}, Devices: devices, Local: info}
	found.Units, err = gatherUnits(targets, func(t sa.Target) ([]sa.IOUnit, error) { return lookup.Units(ctx, t) })
	return found, cmp.Or(context.Cause(ctx), err)
}

func unitProblems(units []sa.IOUnit) error {
	var errs []error
	for _, u := range units {
		if u.Problem != "" {
			errs = append(errs, fmt.Errorf("%v (%q), P_Key %v, is %s: %s", u.GID, u.Description, u.PKey, u.State, u.Problem))
		}
	}
	return errors.Join(errs...)
}

// printUnits gives a row to each service, and one to a unit or controller that has none.
func printUnits(out io.Writer, units []sa.IOUnit) error {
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
	return printRecords(out, header, rows, func(row string) string { return row })
}
