package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
)

func newFlushCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "flush [TARGET]",
		Short: "Make the daemon forget what it holds",
		Long:  "Make the daemon forget everything that it holds, or what concerns one target." + targetHelp,
		Example: `  saproxy flush
  saproxy flush --port mlx5_0:1
  saproxy flush node3`,
		Args: cobra.MaximumNArgs(1),
	}
	var gid *mad.GID
	var lid *mad.LID
	peers, asJSON := newPeerFlags(cmd), jsonFlag(cmd)
	cmd.Flags().Func("gid", "the target is the port with this `GID`", once(&gid, mad.ParseGID))
	cmd.Flags().Func("lid", "the target is the port with this `LID`", once(&lid, mad.ParseLID))
	cmd.MarkFlagsMutuallyExclusive("gid", "lid")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && (gid != nil || lid != nil) {
			return usageError(errors.New("name one target: as an argument, or with one flag"))
		}
		selections, err := peers.selections(cmd.Context(), args)
		if err != nil {
			return err
		}
		if gid != nil {
			selections[0].GIDs = []mad.GID{*gid}
		} else if lid != nil {
			selections[0].LIDs = []mad.LID{*lid}
		}
		results, err := collectEach(cmd.Context(), *peers.daemon, control.FlushCall, selections)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), struct {
				Ports []control.Flushed `json:"ports"`
			}{results})
		}
		for _, r := range results {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: dropped %s\n", view.Text(r.Port), view.Plural(r.Dropped, "entry", "entries"))
		}
		return nil
	}
	return cmd
}

// once parses a flag that a second use must not silently replace.
func once[T any](dst **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		if *dst != nil {
			return fmt.Errorf("it is already %v, and takes one value", **dst)
		}
		v, err := parse(text)
		*dst = &v
		return err
	}
}
