package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/inspect"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/live"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

type topFlags struct {
	source   *live.Source
	filter   capture.Filter
	names    nameFlags
	json     *bool
	interval time.Duration
	frames   uint
	top      int
}

func newTopCommand() *cobra.Command {
	var f topFlags
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show live who asks the SA what",
		Long: `Show the requesters by queries and by records, the kinds of query, their statuses
and the latency, of the daemon's clients or with --host of all that passes this
host. On the SM's host, that is every node's queries.

The lists go by the rate in the last interval. Press q to end it. Into a pipe, it
prints one view after the other.`,
		Example: `  saproxy top --host --names
  saproxy top --side sa
  saproxy top --host --interval 10s --count 1 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.source, f.json = liveFlags(cmd), jsonFlag(cmd)
	cmd.Flags().DurationVar(&f.interval, "interval", time.Second, "`TIME` between the views")
	cmd.Flags().UintVar(&f.frames, "count", 0, "end after `N` views")
	cmd.Flags().IntVar(&f.top, "top", 0, "`N` lines in each list (default: what fits the terminal, or 10)")
	filterFlags(cmd, "", &f.filter)
	cmd.Flags().MarkHidden("class")
	f.names.add(cmd, "name ports, which takes one query for the SA's table of nodes")
	return cmd
}

func (f *topFlags) run(cmd *cobra.Command) error {
	switch {
	case f.interval < minStatusInterval:
		return usageError(fmt.Errorf("--interval must be at least %v", minStatusInterval))
	case f.top < 0 || f.top > maxTop:
		return usageError(fmt.Errorf("--top must be from 1 to %d", maxTop))
	case f.filter.Classes != nil:
		return usageError(errors.New("top counts SA traffic only, so it takes no --class"))
	}
	if f.source.Host {
		f.filter.Classes = []capture.Class{capture.SA}
	}
	names, err := f.names.load(cmd, func() string { return f.source.FirstPort(cmd.Context()) })
	if err != nil {
		return err
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	traffic, err := openLive(ctx, cmd, f.source, capture.Options{Filter: f.filter})
	if err != nil {
		return err
	}
	counts := inspect.NewLive(time.Now(), names, slices.Equal(f.filter.Sides, []capture.Side{capture.SASide}))
	ended := make(chan error, 1)
	go func() {
		defer traffic.Close()
		ended <- traffic.Each(counts.Add)
	}()
	return f.show(ctx, cmd, counts, ended)
}

func (f *topFlags) show(ctx context.Context, cmd *cobra.Command, counts *inspect.Live, ended <-chan error) error {
	out := cmd.OutOrStdout()
	var quit <-chan struct{}
	if !*f.json && view.TerminalOf(out).Width > 0 {
		var restore func()
		quit, restore = view.QuitKey(cmd.InOrStdin())
		defer restore()
	}
	tick := time.Tick(f.interval)
	for n := uint(0); f.frames == 0 || n < f.frames; n++ {
		select {
		case <-tick:
		case <-quit:
			return nil
		case <-ctx.Done():
			return nil
		case err := <-ended:
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		if err := f.print(out, counts); err != nil {
			return err
		}
	}
	return nil
}

func (f *topFlags) print(out io.Writer, counts *inspect.Live) error {
	terminal := view.TerminalOf(out)
	if *f.json {
		return view.NewJSONEncoder(out).Encode(counts.Frame(time.Now(), cmp.Or(f.top, 10)))
	}
	frame := counts.Frame(time.Now(), cmp.Or(f.top, terminal.Height, 10))
	if frame.Queries.Total == 0 {
		frame.Hint = f.source.WhyNothing()
	}
	text := frame.Text(f.source.String(), terminal)
	if terminal.Width > 0 {
		text = terminal.Redraw(text)
	} else {
		text += "\n"
	}
	_, err := io.WriteString(out, text)
	return err
}
