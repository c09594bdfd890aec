package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

const controlDefault = " (default $" + control.SocketEnv + ", or " + control.SystemSocket + ")"

// controlFlag adds --control, and returns the client that it sets up.
func controlFlag(cmd *cobra.Command) *control.Client {
	var client control.Client
	cmd.Flags().StringVar(&client.Path, "control", "", "reach the daemon at `SOCKET`"+controlDefault)
	return &client
}

// daemonPortFlag adds a --port that chooses among the daemon's ports.
func daemonPortFlag(cmd *cobra.Command, ports *control.Ports) {
	cmd.Flags().StringVar(&ports.Port, "port", "", "only this `PORT` of the daemon")
}

func completeWith(cmd *cobra.Command, flag string, values ...string) {
	cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// collect returns all the items of a prompt call, so that a slow reader of our output does
// not hold the call open. With none, the list is empty, not nil.
func collect[Req, Item any](ctx context.Context, client control.Client, call control.Call[Req, Item], req Req) ([]Item, error) {
	ctx, cancel := control.Promptly(ctx)
	defer cancel()
	items := []Item{}
	err := call.Each(ctx, client, req, func(item Item) error {
		items = append(items, item)
		return nil
	})
	return items, err
}
