package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newReloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Make the daemon read its configuration again",
		Long: `Make the daemon read its configuration again, as SIGHUP does.

The rules, the TTLs, the replica's periods, [master] and [access] group apply at
once. Other keys that changed are listed, and wait for a restart.
A file with a mistake changes nothing.`,
		Args: cobra.NoArgs,
	}
	client, asJSON := controlFlag(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := control.Promptly(cmd.Context())
		defer cancel()
		r, err := control.ReloadCall.Do(ctx, *client, control.None{})
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if *asJSON {
			return printJSON(out, r)
		}
		fmt.Fprintf(out, "reloaded %s: %s\n", cmp.Or(r.Config, "the defaults, as there is no file"), view.Plural(r.Rules, "rule", "rules"))
		if len(r.Restart) > 0 {
			fmt.Fprintf(out, "restart the daemon to apply: %s\n", strings.Join(r.Restart, ", "))
		}
		return nil
	}
	return cmd
}
