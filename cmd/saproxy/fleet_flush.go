package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/mad"
)

func newFleetFlushCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "flush [TARGET]",
		Short: "Make all nodes forget what they hold",
		Long: `Make all nodes forget everything that they hold, or what concerns one target.
A second later, no node that has this master answers from it. The exit status
is 1 if nodes ask another master, as after a failover.` + targetHelp,
		Example: `  saproxy fleet flush
  saproxy fleet flush node3`,
	}
	var req master.Flush
	parser := nameMapFlag(cmd)
	cmd.Flags().Func("gid", "the target is the port with this `GID`", once(&req.GID, mad.ParseGID))
	cmd.Flags().Func("lid", "the target is the port with this `LID`", once(&req.LID, mad.ParseLID))
	cmd.MarkFlagsMutuallyExclusive("gid", "lid")
	flush := func(ctx context.Context, client control.Client, _ control.None) (service.Flushed, error) {
		args := cmd.Flags().Args()
		if len(args) == 0 {
			return service.FlushCall.Do(ctx, client, req)
		}
		if req != (master.Flush{}) {
			return service.Flushed{}, usageError(errors.New("name one target: as an argument, or with one flag"))
		}
		t, err := parser.Parse(args[0])
		if err != nil {
			return service.Flushed{}, usageError(err)
		}
		return service.FlushTarget(ctx, client, t, nameTimeout)
	}
	callMaster(cmd, flush, func(f service.Flushed) error {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), f)
		return err
	})
	cmd.Args = cobra.MaximumNArgs(1)
	return cmd
}
