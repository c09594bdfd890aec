package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newFleetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "fleet", Short: "See and direct all nodes, through their master"}
	cmd.AddCommand(newFleetStatusCommand(), newFleetLogCommand(), newFleetFlushCommand(), newFleetReloadCommand())
	return cmd
}

// masterFlags adds the flags that choose a master, and returns the function that finds it.
func masterFlags(cmd *cobra.Command) func() (control.Client, error) {
	var client control.Client
	cmd.Flags().StringVar(&client.Path, "control", "", "reach the master at `SOCKET` (default "+service.Socket+")")
	instance := cmd.Flags().String("port", "", "reach the master of the unit saproxy-master@`PORT`, on a host with one for each fabric")
	cmd.MarkFlagsMutuallyExclusive("control", "port")
	return func() (_ control.Client, err error) {
		if client.Path == "" {
			client.Path, err = service.FindSocket(*instance)
		}
		return client, err
	}
}

// masterCall is one or more calls to a master.
type masterCall[Item any] = func(context.Context, control.Client, control.None) (Item, error)

func askMaster[Item any](ctx context.Context, find func() (control.Client, error), call masterCall[Item]) (item Item, err error) {
	client, err := find()
	if err != nil {
		return item, err
	}
	ctx, cancel := control.Promptly(ctx)
	defer cancel()
	if item, err = call(ctx, client, control.None{}); errors.Is(err, control.ErrNoDaemon) {
		err = fmt.Errorf("no master is running at %s: run this on the host of 'saproxy master', or name its socket with --control", client.Path)
	}
	return item, err
}

// callMaster makes cmd call the master, and print the result with show or as JSON.
func callMaster[Item any](cmd *cobra.Command, call masterCall[Item], show func(Item) error) *cobra.Command {
	find, asJSON := masterFlags(cmd), jsonFlag(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		item, err := askMaster(cmd.Context(), find, call)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd.OutOrStdout(), item)
		}
		return show(item)
	}
	return cmd
}

func newFleetStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the master sees, and its hosts",
		Long: `Show what the master can and cannot see, and the hosts that report to it.
Of more than ten hosts, it names only those that need attention.

With --check, print one line, and exit with 1 unless the master has full coverage
and no host is silent, degraded or under other rules. A standby only has to watch.`,
	}
	all := cmd.Flags().Bool("all", false, "list every host; --json lists every port")
	check := cmd.Flags().Bool("check", false, "print one line, and exit with 1 unless all is well")
	cmd.MarkFlagsMutuallyExclusive("all", "check")
	find, asJSON := masterFlags(cmd), jsonFlag(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		out := cmd.OutOrStdout()
		status, err := askMaster(cmd.Context(), find, service.StatusCall.Do)
		switch {
		case *check:
			h := service.HealthOf(status, err)
			return printHealth(out, h, h.OK, *asJSON)
		case err != nil:
			return err
		case *asJSON:
			return printJSON(out, status)
		}
		return service.PrintStatus(out, view.TerminalOf(out), status, time.Now(), *all)
	}
	return cmd
}
