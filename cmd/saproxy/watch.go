package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newWatchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Print the fabric's notices as they come",
		Long: `Print the fabric's notices as they come, until interrupted.

All watchers of a port share the daemon's subscription. With --json, each notice
is one object on a line.`,
		Args: cobra.NoArgs,
	}
	var req control.Ports
	client, asJSON := controlFlag(cmd), jsonFlag(cmd)
	daemonPortFlag(cmd, &req)
	count := cmd.Flags().Uint("count", 0, "end after `N` notices")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		stream, err := control.WatchCall.Open(ctx, *client, req)
		if err != nil {
			return err
		}
		defer stream.Close()
		fmt.Fprintln(cmd.ErrOrStderr(), "watching for notices")
		for seen := uint(0); *count == 0 || seen < *count; {
			n, err := stream.Next()
			switch {
			case ctx.Err() != nil:
				return nil
			case err != nil:
				return err
			case n.Problem != "":
				fmt.Fprintf(cmd.ErrOrStderr(), "saproxy: %s\n", view.Text(n.Problem))
				continue
			case *asJSON:
				err = view.NewJSONEncoder(cmd.OutOrStdout()).Encode(view.EventOf(n))
			default:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), view.EventOf(n))
			}
			if err != nil {
				return err
			}
			seen++
		}
		return nil
	}
	return cmd
}
