package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newFleetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "fleet", Short: "See and direct all nodes, through their master"}
	cmd.AddCommand(newFleetStatusCommand(), newFleetFlushCommand(), newFleetReloadCommand())
	return cmd
}

// callMaster makes cmd call the master, and print the result with show or as JSON.
func callMaster[Item any](cmd *cobra.Command, call func(context.Context, control.Client, control.None) (Item, error), show func(Item) error) *cobra.Command {
	var client control.Client
	cmd.Flags().StringVar(&client.Path, "control", "", "reach the master at `SOCKET` (default "+service.Socket+")")
	instance := cmd.Flags().String("port", "", "reach the master of the unit saproxy-master@`PORT`, on a host with one for each fabric")
	cmd.MarkFlagsMutuallyExclusive("control", "port")
	asJSON := jsonFlag(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if client.Path == "" {
			if client.Path, err = service.FindSocket(*instance); err != nil {
				return err
			}
		}
		ctx, cancel := promptly(cmd.Context())
		defer cancel()
		item, err := call(ctx, client, control.None{})
		switch {
		case errors.Is(err, control.ErrNoDaemon):
			return fmt.Errorf("no master is running at %s: run this on the host of 'saproxy master', or name its socket with --control", client.Path)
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
		Short: "Show what the master sees, and its nodes",
		Long: `Show what the master can and cannot see, and the nodes that report to it.
Of more than ten nodes, it lists only some that are silent or degraded.`,
	}
	all := cmd.Flags().Bool("all", false, "list every node, as --json does")
	return callMaster(cmd, service.StatusCall.Do, func(s master.Status) error {
		return service.PrintStatus(cmd.OutOrStdout(), s, time.Now(), *all)
	})
}

func newFleetReloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Make the master read its rules again",
		Long: `Make the master read the file of its --rules again, as SIGHUP does. Each node takes
the new rules as a whole with its next voucher. A file with a mistake changes nothing.`,
	}
	return callMaster(cmd, service.ReloadCall.Do, func(r service.Reloaded) error {
		if r.File == "" {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "nothing to reload: the master was started without --rules FILE")
			return err
		}
		for _, warning := range r.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", view.Text(warning))
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "reloaded %s: %s\n", view.Text(r.File), view.Plural(r.Rules, "rule", "rules"))
		return err
	})
}
