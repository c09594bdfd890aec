package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newFleetReloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Make the master read its rules again",
		Long: `Make the master read the file of its --rules again, as SIGHUP does. Each node takes
the new rules as a whole with its next voucher. A file with a mistake changes nothing.

With --dry-run, apply nothing, and show the warnings and what would change on how many
nodes. Its exit status is 1 after a warning, and 2 for a mistake.`,
		Args: cobra.NoArgs,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "only show what would change")
	find, asJSON := masterFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *dryRun {
			return tryRules(cmd, find, *asJSON)
		}
		out := cmd.OutOrStdout()
		r, err := askMaster(cmd.Context(), find, service.ReloadCall.Do)
		switch {
		case err != nil:
		case *asJSON:
			err = printJSON(out, r)
		case r.File == "":
			_, err = fmt.Fprintln(out, "nothing to reload: the master was started without --rules FILE")
		default:
			printWarnings(cmd, r.Warnings)
			_, err = fmt.Fprintf(out, "reloaded %s: %s\n", view.Text(r.File), view.Plural(r.Rules, "rule", "rules"))
		}
		return err
	}
	return cmd
}

func tryRules(cmd *cobra.Command, find func() (control.Client, error), asJSON bool) error {
	d, err := askMaster(cmd.Context(), find, service.DryRunCall.Do)
	switch {
	case err != nil:
	case asJSON:
		err = printJSON(cmd.OutOrStdout(), d)
	default:
		printWarnings(cmd, d.Warnings)
		err = service.PrintDryRun(cmd.OutOrStdout(), d)
	}
	if err == nil && len(d.Warnings) > 0 {
		return exitStatus(1)
	}
	return err
}

func printWarnings(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", view.Text(warning))
	}
}
