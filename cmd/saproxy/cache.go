package main

import (
	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newCacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache [TARGET]",
		Short: "List what the daemon holds",
		Long: `List the cache's entries and the replica's tables, with their age and the
client that asked. With a target, list the entries and the tables' rows about it.` + targetHelp,
		Example: `  saproxy cache --names
  saproxy cache node3`,
		Args: cobra.MaximumNArgs(1),
	}
	peers, asJSON := newPeerFlags(cmd), jsonFlag(cmd)
	rows := cmd.Flags().Bool("rows", false, "list each table's rows, in place of the table")
	newNamer := peers.namesFlag()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		selections, err := peers.selections(ctx, args)
		if err != nil {
			return err
		}
		var requests []control.Cache
		for _, s := range selections {
			requests = append(requests, control.Cache{Selection: s, Rows: *rows})
		}
		entries, err := collectEach(ctx, *peers.daemon, control.CacheCall, requests)
		if err != nil {
			return err
		}
		namer, err := newNamer(ctx)
		if err != nil {
			return err
		}
		for i, e := range entries {
			gid, lid := e.Destination()
			entries[i].Name = namer.Name(ctx, e.Port, gid, lid)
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
