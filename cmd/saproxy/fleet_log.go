package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newFleetLogCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log [TARGET]",
		Short: "Show what changed on the fabric, and what nodes dropped",
		Long: `Show the ports that left, came or changed, the SM's sweeps and changes, edits,
flushes, reloads and changes of coverage. Events that are alike share a line.

With a target, which may be down, show its events and those that made nodes drop
everything. The master's own log has the same events, also from before its start.` + targetHelp,
		Example: `  saproxy fleet log --since 03:00
  saproxy fleet log gpu017`,
	}
	parser := nameMapFlag(cmd)
	sinceText := cmd.Flags().String("since", "24h", "begin at `TIME`: an age such as 90m, a time such as 03:00, or a date")
	all := cmd.Flags().Bool("all", false, "list each event and port, as --json does")
	logView := service.LogView{Zone: time.Local}
	var nothing string // what to say if no event is as asked

	fetch := func(ctx context.Context, client control.Client, _ control.None) (l history.Log, err error) {
		since, err := history.ParseSince(*sinceText, time.Now())
		if err != nil {
			return l, usageError(fmt.Errorf("--since: %w", err))
		}
		if logView.Names, err = parser.Map(); err != nil {
			return l, usageError(err)
		}
		args, period := cmd.Flags().Args(), "since "+since.Local().Format(time.DateTime)
		if l, err = service.LogCall.Do(ctx, client, service.Since{Time: since}); err != nil || len(args) == 0 {
			if len(l.Events) == 0 {
				nothing = "No event " + period + "."
			}
			return l, err
		}
		t, err := parser.Parse(args[0])
		if err != nil {
			return l, usageError(err)
		}
		l, named := l.About(func(p history.Port) bool { return t.Means(p.Node, p.GUID, p.LIDs, p.Name) })
		if !named {
			nothing = fmt.Sprintf("No event %s names %s.", period, view.Text(args[0]))
		}
		return l, nil
	}
	callMaster(cmd, fetch, func(l history.Log) error {
		if nothing != "" {
			fmt.Fprintln(cmd.OutOrStdout(), nothing)
		}
		logView.Terminal, logView.All = view.TerminalOf(cmd.OutOrStdout()), *all
		return logView.Print(cmd.OutOrStdout(), l)
	})
	cmd.Args = cobra.MaximumNArgs(1)
	return cmd
}
