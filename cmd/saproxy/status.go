package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

const minStatusInterval = 100 * time.Millisecond

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the daemon does, port by port",
		Long: `Show each port's state, its ways in, what it holds, what it has saved the SA,
and anything that is degraded. Any user may ask. Of more than two ports it shows
a line each, and --port shows one in full.

With --check, print one line, and exit with 1 if anything is degraded, no port
is active, or no daemon answers. A port that was never used may be down.`,
		Args: cobra.NoArgs,
	}
	client, asJSON := controlFlag(cmd), jsonFlag(cmd)
	var only control.Ports
	daemonPortFlag(cmd, &only)
	watch := cmd.Flags().BoolP("watch", "w", false, "keep the view up to date, with rates; with --json, print an object a line")
	interval := cmd.Flags().Duration("interval", time.Second, "`TIME` between the updates of --watch")
	check := cmd.Flags().Bool("check", false, "print one line, and exit with 1 unless all is well")
	cmd.MarkFlagsMutuallyExclusive("check", "watch")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *interval < minStatusInterval {
			return usageError(fmt.Errorf("--interval must be at least %v", minStatusInterval))
		}
		out := cmd.OutOrStdout()
		if *watch {
			ctx, stop := interruptible(cmd)
			defer stop()
			return watchStatus(ctx, out, *client, only, *interval, *asJSON)
		}
		status, err := client.StatusOf(cmd.Context(), only)
		if *check && control.CodeOf(err) != control.Invalid {
			h := view.HealthOf(status, err)
			return printHealth(out, h, h.OK, *asJSON)
		}
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(out, status)
		}
		_, err = io.WriteString(out, view.TerminalOf(out).Status(view.Sample{Status: status, Time: time.Now()}, view.Sample{}))
		return err
	}
	return cmd
}

func printHealth(out io.Writer, h fmt.Stringer, ok, asJSON bool) (err error) {
	if asJSON {
		err = view.NewJSONEncoder(out).Encode(h)
	} else {
		_, err = fmt.Fprintln(out, h)
	}
	if err == nil && !ok {
		return exitStatus(1)
	}
	return err
}

// watchStatus needs a daemon to begin with. On a terminal it then outlasts a restart.
func watchStatus(ctx context.Context, out io.Writer, client control.Client, only control.Ports, interval time.Duration, asJSON bool) error {
	var before view.Sample
	for tick := time.Tick(interval); ; {
		status, err := client.StatusOf(ctx, only)
		now, terminal := view.Sample{Status: status, Time: time.Now()}, view.TerminalOf(out)
		live := terminal.Width > 0 && !asJSON
		absent := errors.Is(err, control.ErrNoDaemon) || errors.Is(err, control.ErrGone)
		switch {
		case ctx.Err() != nil:
			return nil
		case absent && live && !before.Time.IsZero():
			_, err = io.WriteString(out, terminal.Redraw("The daemon is gone. Waiting for it to return.\n"))
		case err != nil:
		case asJSON:
			err = view.NewJSONEncoder(out).Encode(status)
		case live:
			_, err = io.WriteString(out, terminal.Redraw(terminal.Status(now, before)))
		default:
			_, err = fmt.Fprintln(out, terminal.Status(now, before))
		}
		if err != nil {
			return err
		}
		before = now
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}
