package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/inspect"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/replay"
	"github.com/saproxy/saproxy/proxy/sa"
)

// maxReplayWindow bounds --window.
const maxReplayWindow = 4096

type replayFlags struct {
	options                 replay.Options
	filter                  capture.Filter
	port                    string
	timeout                 time.Duration
	proxy, mapSource, serve bool
	json                    *bool
}

func newReplayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Send a capture's requests again and compare the answers, or play its SA",
		Long: `Send the requests that clients made in a capture to a port's SA, and compare each
answer with the recorded one, field by field. The exit status is 0 if all match,
and 1 if not, or if nothing could be compared.

With --serve, answer the port's SA requests from the capture instead, and send
its notices to those who subscribe.`,
		Example: `  saproxy replay sa.pcapng --port mlx5_0:1 --speed 10
  saproxy replay other-node.pcap --speed 0 --map-source --proxy
  saproxy replay sa.pcapng --serve --port ibsim:host2`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.json = jsonFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.port, "port", "", "the `PORT` to use; it may be left out if the host has only one")
	flags.Float64Var(&f.options.Speed, "speed", 1, "a multiple of the recorded pace; 0 is flat out")
	flags.IntVar(&f.options.Window, "window", 32, "requests in flight at most")
	flags.DurationVar(&f.timeout, "timeout", time.Second, "how long the first of a request's three tries waits")
	flags.BoolVar(&f.options.Writes, "writes", false, "send Sets and Deletes too, which change the SA's state")
	flags.BoolVar(&f.proxy, "proxy", false, "ask the saproxy that runs on the port, not the SA")
	flags.BoolVar(&f.mapSource, "map-source", false, "put this port's GID and LID in place of the recorded port's")
	flags.StringSliceVar(&f.options.Ignore, "ignore", nil, "`FIELDS` that may differ, such as dlid,slid")
	flags.BoolVar(&f.serve, "serve", false, "play the SA from the capture, until interrupted")
	flags.StringSliceVar(&f.filter.Ports, "recorded-port", nil, "only what a pcapng file recorded on these `PORTS`")
	filterFlags(cmd, "", &f.filter)
	for _, name := range []string{"speed", "window", "timeout", "writes", "proxy", "map-source", "ignore"} {
		cmd.MarkFlagsMutuallyExclusive("serve", name)
	}
	return cmd
}

func (f *replayFlags) check(path string) error {
	switch {
	case !(f.options.Speed >= 0) || math.IsInf(f.options.Speed, 0):
		return errors.New("--speed must be a positive number, or 0 for flat out")
	case f.options.Window < 1 || f.options.Window > maxReplayWindow:
		return fmt.Errorf("--window must be from 1 to %d", maxReplayWindow)
	case f.timeout <= 0:
		return errors.New("--timeout must be positive")
	case f.mapSource && !rereadable(path):
		return errors.New("--map-source reads the capture twice, so it takes a file, not a pipe")
	}
	for _, name := range f.options.Ignore {
		if !inspect.IsField(name) {
			return fmt.Errorf("--ignore: no record has a field %q; 'saproxy dump -v' shows their names", name)
		}
	}
	if f.port != "" {
		return ports.Check(f.port)
	}
	// Unlike other commands, a replay must not go to every port.
	all, err := ports.List()
	if err != nil || len(all) != 1 {
		return fmt.Errorf("choose a port with --port; this host has %s", cmp.Or(strings.Join(all, ", "), "no InfiniBand port"))
	}
	f.port = all[0]
	return nil
}

func (f *replayFlags) run(cmd *cobra.Command, path string) error {
	if err := f.check(path); err != nil {
		return usageError(err)
	}
	readAhead(cmd, path, &f.filter, inspect.Names{})
	t, err := openTrace(cmd, path)
	if err != nil {
		return err
	}
	defer t.file.Close()
	open := ports.OpenDirect // also on a steered port, the SA must be the real one
	if f.serve || f.proxy {
		open = ports.Open
	}
	p, err := open(f.port)
	if err != nil {
		return err
	}
	defer p.Close()
	info, err := p.Info()
	if err != nil {
		return err
	}
	if f.serve {
		return f.playSA(cmd, t, p, info.LID)
	}
	if f.filter.Sides == nil {
		f.filter.Sides = []capture.Side{capture.ClientSide}
	}
	f.options.Select = f.filter.Match
	if f.mapSource {
		if err := f.findSource(cmd, path, info); err != nil {
			return err
		}
	}
	client, err := f.newClient(p, info)
	if err != nil {
		return err
	}
	defer client.Close()
	return f.playClients(cmd, t, client)
}

func (f *replayFlags) findSource(cmd *cobra.Command, path string, info port.Info) error {
	t, err := openTrace(cmd, path)
	if err != nil {
		return err
	}
	defer t.file.Close()
	from, err := replay.FindSource(t.Reader, f.filter.Match)
	if err != nil {
		return fmt.Errorf("--map-source: %s: %w", path, err)
	}
	f.options.From, f.options.To = from, replay.Source{GID: info.GID, LID: info.LID}
	fmt.Fprintf(cmd.ErrOrStderr(), "Mapping %v (LID %d) to %v (LID %d)\n", from.GID, from.LID, info.GID, info.LID)
	return nil
}

func (f *replayFlags) newClient(p port.Port, info port.Info) (*sa.Client, error) {
	// The client keeps a part of its window from any one kind of query.
	client, err := sa.New(p, sa.Config{Timeout: f.timeout, Retries: 2, Window: 2 * f.options.Window, Queue: f.options.Window})
	if err == nil && f.proxy {
		own := info.SA()
		own.LID = info.LID
		client.SetSA(own)
	}
	return client, err
}

func (f *replayFlags) playClients(cmd *cobra.Command, t *trace, client *sa.Client) error {
	ctx, stop := interruptible(cmd)
	defer stop()
	log := inspect.NewReplayLog(cmd.OutOrStdout(), *f.json, cmd.ErrOrStderr(), view.TerminalOf(cmd.ErrOrStderr()).Width > 0)
	var failure error // of the port, as against the file
	end := replay.Run(ctx, t.Reader, sa.DoerFunc(func(ctx context.Context, req mad.Message) (mad.Message, error) {
		return client.DoWith(ctx, req, sa.Options{Alone: true})
	}), f.options, log.Add)
	totals, err := log.Close()
	switch {
	case ctx.Err() != nil:
		failure = errors.New("interrupted")
	case errors.Is(end, sa.ErrNoSA), errors.Is(end, port.ErrClosed):
		failure = fmt.Errorf("port %s: %w", f.port, end)
	default:
		failure = t.finish(cmd, end)
	}
	switch {
	case cmp.Or(failure, err) != nil:
		return cmp.Or(failure, err)
	case totals.Different+totals.Silent > 0:
		return exitStatus(1)
	case totals.Same+totals.Unchecked == 0:
		return fmt.Errorf("%s holds no request to send: see --side and --writes", t.name)
	case totals.Same == 0:
		return fmt.Errorf("nothing was compared: %s holds no answer to any of these requests", t.name)
	}
	return nil
}

func (f *replayFlags) playSA(cmd *cobra.Command, t *trace, p port.Port, lid mad.LID) error {
	recording, end := replay.Load(t.Reader, f.filter.Match)
	if err := t.finish(cmd, end); err != nil {
		return err
	}
	switch {
	case recording.Len()+recording.Notices() == 0:
		return fmt.Errorf("%s holds no request to answer", t.name)
	case recording.Silent() == recording.Len() && recording.Notices() == 0:
		return fmt.Errorf("%s holds no answer to any of its requests, so there is nothing to play", t.name)
	case recording.Silent() > 0:
		fmt.Fprintf(cmd.ErrOrStderr(), "saproxy: warning: %s: %d of the %d questions have no recorded answer, and will get none\n", t.name, recording.Silent(), recording.Len())
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	log := inspect.NewServeLog(cmd.OutOrStdout(), *f.json)
	server, err := recording.Serve(p, log.Add)
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Fprintf(cmd.ErrOrStderr(), "Playing the SA at LID %d on %s, with %d distinct questions and %d notices\n", lid, p.Name(), recording.Len(), recording.Notices())
	fmt.Fprintf(cmd.ErrOrStderr(), "To point a node's clients here, run on it: ibportstate -D 0 1 smlid %d\n", lid)
	return log.Print(ctx)
}
