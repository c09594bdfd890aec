package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/units"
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
			found, err = units.Scan(ctx, *portName, targets)
		} else {
			found, err = units.Held(ctx, *daemon, *portName, targets)
		}
		if err != nil && !errors.Is(err, sa.ErrCut) {
			return err
		}
		if found.Stale {
			fmt.Fprintf(cmd.ErrOrStderr(), "saproxy: this list may be out of date: the daemon has not finished rereading it since %s\n", found.Swept.Format(time.DateTime))
		}
		lacks := errors.Join(err, units.Problems(found.Units))
		switch out := cmd.OutOrStdout(); {
		case *asJSON:
			err = printJSON(out, storageResult{queryResult[sa.IOUnit]{lacks == nil, append([]sa.IOUnit{}, found.Units...)}, found.Swept, found.Stale})
		case *asLines:
			err = units.PrintSRPTargets(out, found.Units)
		case len(found.Units) > 0:
			err = units.Print(out, found.Units)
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
