package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// progressPeriod is the time between the lines that a long verify prints meanwhile.
var progressPeriod = 2 * time.Second

func newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [TARGET]",
		Short: "Ask the SA again for what is held, and show what differs",
		Long: `Ask the real SA again for what the daemon holds, or holds about one target. Each
entry and each row of a table gets its own query, at a pace that spares the SA.
Show the fields that differ, the last lookups that failed, and in shadow mode the last
answers that would have differed.` + targetHelp + `

Exit status: 0 the SA agrees, 1 something differed or could not be checked, 2 bad usage.`,
		Example: `  saproxy verify node3
  saproxy verify --fix`,
		Args: cobra.MaximumNArgs(1),
	}
	peers, asJSON := newPeerFlags(cmd), jsonFlag(cmd)
	fix := cmd.Flags().Bool("fix", false, "drop the entries that differ")
	newNamer := peers.namesFlag()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		namer, err := newNamer(ctx)
		if err != nil {
			return err
		}
		selections, err := peers.selections(ctx, args)
		if err != nil {
			return err
		}
		status, err := peers.daemon.Status(ctx)
		if err != nil {
			return err
		}
		verdict := view.NewVerdict(failuresAbout(status, selections))
		for _, s := range selections {
			err = errors.Join(err, verify(ctx, *peers.daemon, control.Verify{Selection: s, Fix: *fix}, &verdict, cmd.ErrOrStderr()))
		}
		err = errors.Join(err, silentSA(status, peers.ports))
		verdict.Complete = err == nil
		for i, v := range verdict.Differing {
			gid, lid := v.Held().Destination()
			verdict.Differing[i].Name = namer.Name(ctx, v.Port, gid, lid)
		}
		for i, f := range verdict.Failures {
			gid, lid := f.Asked().Destination()
			verdict.Failures[i].Name = namer.Name(ctx, f.Port, gid, lid)
		}
		for _, d := range status.ShadowDifferences(selections) {
			gid, lid := d.Held().Destination()
			d.Name = namer.Name(ctx, d.Port, gid, lid)
			verdict.Shadow = append(verdict.Shadow, d)
		}
		if *asJSON {
			err = errors.Join(err, printJSON(cmd.OutOrStdout(), verdict))
		} else {
			fmt.Fprint(cmd.OutOrStdout(), verdict.Text(time.Now()))
		}
		if err == nil && len(verdict.Differing)+len(verdict.Unchecked) > 0 {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}

func verify(ctx context.Context, daemon control.Client, req control.Verify, verdict *view.Verdict, progress io.Writer) error {
	shown := time.Now()
	return control.VerifyCall.Each(ctx, daemon, req, func(v control.Verified) error {
		verdict.Add(v)
		if time.Since(shown) >= progressPeriod {
			shown = time.Now()
			fmt.Fprintf(progress, "%s: checked %s of %s, %s differ so far\n", view.Text(v.Port), view.Count(v.Done), view.Count(v.Total), view.Count(len(verdict.Differing)))
		}
		return nil
	})
}

// silentSA keeps an outage from passing for agreement. Expired entries are not checked, yet they serve in one.
func silentSA(status control.Status, chosen control.Ports) error {
	for _, p := range status.Ports {
		if p.SASilent && chosen.Includes(p.Name) {
			return fmt.Errorf("the SA was silent on %s, where expired paths are served meanwhile: do not flush, and try again when it is back", p.Name)
		}
	}
	return nil
}

// failuresAbout returns the daemon's last failed lookups that one of the selections covers.
func failuresAbout(status control.Status, selections []control.Selection) []control.Failure {
	failures := []control.Failure{}
	for _, p := range status.Ports {
		for _, f := range p.Failures {
			failure := control.Failure{Port: p.Name, Failure: f}
			if slices.ContainsFunc(selections, func(s control.Selection) bool { return s.Covers(failure.Asked()) }) {
				failures = append(failures, failure)
			}
		}
	}
	return failures
}
