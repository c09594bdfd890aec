package main

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/demo"
)

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Launch a job on a simulated fabric, without and with saproxy",
		Long: `Demo starts an all-to-all job on a simulated fabric three times: without saproxy,
with a proxy on each node, and with those proxies preloaded. It checks every answer,
and shows what each launch cost the SA. Then it edits a partition, which only a node
with a master learns of. It needs no hardware and no privileges.`,
		Example: "  saproxy demo\n  saproxy demo --nodes 256 --json",
		Args:    cobra.NoArgs,
	}
	size := demo.DefaultSize
	cmd.Flags().IntVar(&size.Nodes, "nodes", size.Nodes, "nodes of the fabric")
	cmd.Flags().IntVar(&size.Ranks, "ranks", size.Ranks, "ranks on each node")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := size.Check(); err != nil {
			return usageError(err)
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		shown := cmd.OutOrStdout()
		if *asJSON {
			shown = io.Discard
		}
		report, err := demo.Run(ctx, size, demo.NewScreen(shown))
		if ctx.Err() != nil {
			return errors.New("the demo was interrupted")
		}
		if err == nil && *asJSON {
			err = printJSON(cmd.OutOrStdout(), report)
		}
		return errors.Join(err, report.Check())
	}
	return cmd
}
