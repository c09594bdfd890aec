package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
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
	peers, asJSON := newPeerFlags(cmd), jsonFlag(cmd)
	newNamer := peers.namesFlag()
	count := cmd.Flags().Uint("count", 0, "end after `N` notices")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		namer, err := newNamer(ctx)
		if err != nil {
			return err
		}
		namer.LearnAll(ctx)
		stream, err := control.WatchCall.Open(ctx, *peers.daemon, peers.ports)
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
			}
			event := view.EventOf(n)
			if n.Notice.Generic && n.Notice.Trap == mad.TrapPortUp {
				namer.Arrived(event.Port, event.GID)
			}
			event.Name = namer.Name(ctx, event.Port, event.GID, event.LID)
			if *asJSON {
				err = view.NewJSONEncoder(cmd.OutOrStdout()).Encode(event)
			} else {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), event)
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
