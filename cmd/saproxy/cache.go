package main

import (
	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newCacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List what the daemon holds",
		Long:  "List the cache's entries and the replica's tables, with their age and source.",
		Args:  cobra.NoArgs,
	}
	var req control.Ports
	client, asJSON := controlFlag(cmd), jsonFlag(cmd)
	daemonPortFlag(cmd, &req)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		entries, err := collect(cmd.Context(), *client, control.CacheCall, req)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), struct {
				Entries []control.Entry `json:"entries"`
			}{entries})
		}
		return view.Entries(cmd.OutOrStdout(), entries)
	}
	return cmd
}
