package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
)

func newFlushCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "flush",
		Short: "Make the daemon forget what it holds",
		Long:  "Make the daemon forget everything that it holds, or what concerns one GID or LID.",
		Example: `  saproxy flush
  saproxy flush --port mlx5_0:1
  saproxy flush --gid fe80::2:c903:a1:b2c3`,
		Args: cobra.NoArgs,
	}
	var req control.Flush
	client, asJSON := controlFlag(cmd), jsonFlag(cmd)
	daemonPortFlag(cmd, &req.Ports)
	cmd.Flags().Func("gid", "only what concerns the port with this `GID`", once(&req.GID, mad.ParseGID))
	cmd.Flags().Func("lid", "only what concerns the port with this `LID`", once(&req.LID, mad.ParseLID))
	cmd.MarkFlagsMutuallyExclusive("gid", "lid")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		results, err := collect(cmd.Context(), *client, control.FlushCall, req)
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
