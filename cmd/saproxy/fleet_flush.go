package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/target"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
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
	flush := func(ctx context.Context, client control.Client, _ control.None) (flushed service.Flushed, err error) {
		requests := []master.Flush{req}
		if args := cmd.Flags().Args(); len(args) > 0 {
			if req != (master.Flush{}) {
				return flushed, usageError(errors.New("name one target: as an argument, or with one flag"))
			}
			t, err := parser.Parse(args[0])
			if err != nil {
				return flushed, usageError(err)
			}
			if requests, err = flushesOf(ctx, cmd, client, t); err != nil {
				return flushed, err
			}
		}
		var failure error
		for _, r := range requests { // a master that fails one still keeps it for nodes that ask later
			flushed, err = service.FlushCall.Do(ctx, client, r)
			failure = cmp.Or(failure, err)
		}
		return flushed, failure
	}
	callMaster(cmd, flush, func(f service.Flushed) error {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), f)
		return err
	})
	cmd.Args = cobra.MaximumNArgs(1)
	return cmd
}

// flushesOf returns a request for each of t's ports, which the SA at the master's port knows.
func flushesOf(ctx context.Context, cmd *cobra.Command, client control.Client, t target.Target) (requests []master.Flush, err error) {
	status, err := service.StatusCall.Do(ctx, client, control.None{})
	if err != nil {
		return nil, err
	}
	lookup, done, err := (&route{cmd: cmd, port: status.Port}).toSA(sa.Lookup{Timeout: nameTimeout})
	if err != nil {
		return nil, fmt.Errorf("%w; --gid and --lid need no port", err)
	}
	defer done()
	gids, lids, err := t.Ports(ctx, lookup)
	for _, gid := range gids {
		requests = append(requests, master.Flush{GID: &gid})
	}
	for _, lid := range lids {
		requests = append(requests, master.Flush{LID: &lid})
	}
	return requests, err
}
