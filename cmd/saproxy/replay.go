package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/replayer"
)

func newReplayCommand() *cobra.Command {
	var f replayer.Job
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Send a capture's requests again and compare the answers, or play its SA",
		Long: `Send the requests that clients made in a capture to a port's SA, and compare each
answer with the recorded one, field by field. The exit status is 0 if all match,
and 1 if not, or if nothing could be compared.

With --serve, answer the port's SA requests from the capture instead, and send
its notices to those who subscribe.`,
		Example: `  saproxy replay sa.pcapng --port mlx5_0:1 --speed 10
  saproxy replay other-node.pcap --speed 0 --map-source --proxy
  saproxy replay sa.pcapng --serve --port ibsim:host2`,
		Args: cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.Port, "port", "", "the `PORT` to use; it may be left out if the host has only one")
	flags.Float64Var(&f.Options.Speed, "speed", 1, "a multiple of the recorded pace; 0 is flat out")
	flags.IntVar(&f.Options.Window, "window", 32, "requests in flight at most")
	flags.DurationVar(&f.Timeout, "timeout", time.Second, "how long the first of a request's three tries waits")
	flags.BoolVar(&f.Options.Writes, "writes", false, "send Sets and Deletes too, which change the SA's state")
	flags.BoolVar(&f.Proxy, "proxy", false, "ask the saproxy that runs on the port, not the SA")
	flags.BoolVar(&f.MapSource, "map-source", false, "put this port's GID and LID in place of the recorded port's")
	flags.StringSliceVar(&f.Options.Ignore, "ignore", nil, "`FIELDS` that may differ, such as dlid,slid")
	flags.BoolVar(&f.Serve, "serve", false, "play the SA from the capture, until interrupted")
	flags.StringSliceVar(&f.Filter.Ports, "recorded-port", nil, "only what a pcapng file recorded on these `PORTS`")
	filterFlags(cmd, "", &f.Filter)
	for _, name := range []string{"speed", "window", "timeout", "writes", "proxy", "map-source", "ignore"} {
		cmd.MarkFlagsMutuallyExclusive("serve", name)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f.Input, f.JSON, f.Stdout, f.Stderr = input(cmd, args[0]), *asJSON, cmd.OutOrStdout(), cmd.ErrOrStderr()
		if err := f.Check(); err != nil {
			return usageError(err)
		}
		err := f.Run(func() (context.Context, context.CancelFunc) { return interruptible(cmd) })
		if errors.Is(err, replayer.ErrDiffers) {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}
