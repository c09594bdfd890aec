package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

func newPreloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preload",
		Short: "Fetch whole tables ahead of a job",
		Long: `Fetch the paths that the usual clients ask for, and all nodes and services,
so that a job's lookups cost the SA nothing. Each table is shown as it arrives;
with --json, as one object on a line.

In a job's prolog, give --if-needed and --job-nodes. A table is then fetched only
if the job is large enough for it to spare the SA work, and the nodes take turns.`,
		Example: `  saproxy preload
  saproxy preload --only rdma_cm --if-needed --job-nodes 256`,
		Args: cobra.NoArgs,
	}
	var req control.Preload
	client, asJSON := controlFlag(cmd), jsonFlag(cmd)
	daemonPortFlag(cmd, &req.Ports)
	cmd.Flags().StringSliceVar(&req.Only, "only", nil, "only these `TABLES`: "+strings.Join(proxy.Tables(), ", "))
	completeWith(cmd, "only", proxy.Tables()...)
	cmd.Flags().BoolVar(&req.IfNeeded, "if-needed", false, "skip tables that are held and still good, and ports without an IPoIB address")
	var pkey *mad.PKey
	cmd.Flags().Func("pkey", "fetch IPoIB's and rdma_cm's paths in the partition `PKEY` (default: each port's first)", once(&pkey, mad.ParsePKey))
	jobNodes := cmd.Flags().Int("job-nodes", 0, "the job has `N` nodes, which all run this command now")
	timeout := cmd.Flags().Duration("timeout", time.Minute, "give up `TIME` after asking")
	jitter := cmd.Flags().Duration("jitter", 0, "first wait a random time of up to `TIME`, so that many nodes do not ask at once")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *timeout <= 0:
			return usageError(errors.New("--timeout must be positive"))
		case *jitter < 0:
			return usageError(errors.New("--jitter must not be negative"))
		case cmd.Flags().Changed("only") && len(req.Only) == 0:
			return usageError(errors.New("--only names no table"))
		case pkey != nil && pkey.Partition() == 0:
			return usageError(fmt.Errorf("--pkey: no partition has the P_Key %v", *pkey))
		case pkey != nil:
			req.PKey = *pkey
		}
		if cmd.Flags().Changed("job-nodes") {
			req.Job = &control.Job{Nodes: *jobNodes, MaxWait: *timeout / 4 * 3} // the rest is for the table
		}
		if err := req.Check(); err != nil {
			return err
		}
		time.Sleep(rand.N(*jitter + 1))
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), *timeout, fmt.Errorf("the tables did not all arrive within %v: see 'saproxy status'", *timeout))
		defer cancel()
		return control.PreloadCall.Each(ctx, *client, req, func(p control.Preloaded) error {
			if *asJSON {
				return view.NewJSONEncoder(cmd.OutOrStdout()).Encode(p)
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), view.Preloaded(p))
			return err
		})
	}
	return cmd
}
