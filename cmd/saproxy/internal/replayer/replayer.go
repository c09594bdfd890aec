// Package replayer carries out "saproxy replay": it joins a capture, a port and package replay.
package replayer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/inspect"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/replay"
	"github.com/saproxy/saproxy/proxy/sa"
)

// maxWindow bounds --window.
const maxWindow = 4096

// ErrDiffers means that some answer was not the recorded one. The log has said which.
var ErrDiffers = errors.New("the answers differ from the recorded ones")

// Job is one replay. Its fields are the command's flags.
type Job struct {
	Input                   inspect.Input
	Options                 replay.Options
	Filter                  capture.Filter
	Port                    string
	Timeout                 time.Duration
	Proxy, MapSource, Serve bool

	JSON           bool
	Stdout, Stderr io.Writer
}

// Interrupter begins to catch the user's interrupt. Until it is called, as while a capture
// is being read, an interrupt ends the program.
type Interrupter func() (context.Context, context.CancelFunc)

// Check finds mistakes in the flags, and chooses the port if there is only one.
func (j *Job) Check() error {
	switch {
	case !(j.Options.Speed >= 0) || math.IsInf(j.Options.Speed, 0):
		return errors.New("--speed must be a positive number, or 0 for flat out")
	case j.Options.Window < 1 || j.Options.Window > maxWindow:
		return fmt.Errorf("--window must be from 1 to %d", maxWindow)
	case j.Timeout <= 0:
		return errors.New("--timeout must be positive")
	case j.MapSource && !j.Input.Rereadable():
		return errors.New("--map-source reads the capture twice, so it takes a file, not a pipe")
	}
	for _, name := range j.Options.Ignore {
		if !inspect.IsField(name) {
			return fmt.Errorf("--ignore: no record has a field %q; 'saproxy dump -v' shows their names", name)
		}
	}
	if j.Port != "" {
		return ports.Check(j.Port)
	}
	// Unlike other commands, a replay must not go to every port.
	all, err := ports.List()
	if err != nil || len(all) != 1 {
		return fmt.Errorf("choose a port with --port; this host has %s", cmp.Or(strings.Join(all, ", "), "no InfiniBand port"))
	}
	j.Port = all[0]
	return nil
}

// Run carries out a job that Check has passed.
func (j *Job) Run(interruptible Interrupter) error {
	j.Input.ReadAhead(&j.Filter, inspect.Names{})
	t, err := j.Input.Open()
	if err != nil {
		return err
	}
	defer t.Close()
	open := ports.OpenDirect // also on a steered port, the SA must be the real one
	if j.Serve || j.Proxy {
		open = ports.Open
	}
	p, err := open(j.Port)
	if err != nil {
		return err
	}
	defer p.Close()
	info, err := p.Info()
	if err != nil {
		return err
	}
	if j.Serve {
		return j.playSA(interruptible, t, p, info.LID)
	}
	if j.Filter.Sides == nil {
		j.Filter.Sides = []capture.Side{capture.ClientSide}
	}
	j.Options.Select = j.Filter.Match
	if j.MapSource {
		if err := j.findSource(info); err != nil {
			return err
		}
	}
	client, err := j.newClient(p, info)
	if err != nil {
		return err
	}
	defer client.Close()
	return j.playClients(interruptible, t, client)
}

func (j *Job) findSource(info port.Info) error {
	t, err := j.Input.Open()
	if err != nil {
		return err
	}
	defer t.Close()
	from, err := replay.FindSource(t.Reader, j.Filter.Match)
	if err != nil {
		return fmt.Errorf("--map-source: %s: %w", j.Input.Path, err)
	}
	j.Options.From, j.Options.To = from, replay.Source{GID: info.GID, LID: info.LID}
	fmt.Fprintf(j.Stderr, "Mapping %v (LID %d) to %v (LID %d)\n", from.GID, from.LID, info.GID, info.LID)
	return nil
}

func (j *Job) newClient(p port.Port, info port.Info) (*sa.Client, error) {
	// The client keeps a part of its window from any one kind of query.
	client, err := sa.New(p, sa.Config{Timeout: j.Timeout, Retries: 2, Window: 2 * j.Options.Window, Queue: j.Options.Window})
	if err == nil && j.Proxy {
		own := info.SA()
		own.LID = info.LID
		client.SetSA(own)
	}
	return client, err
}

func (j *Job) playClients(interruptible Interrupter, t *inspect.File, client *sa.Client) error {
	ctx, stop := interruptible()
	defer stop()
	log := inspect.NewReplayLog(j.Stdout, j.JSON, j.Stderr, view.TerminalOf(j.Stderr).Width > 0)
	var failure error // of the port, as against the file
	end := replay.Run(ctx, t.Reader, sa.DoerFunc(func(ctx context.Context, req mad.Message) (mad.Message, error) {
		return client.DoWith(ctx, req, sa.Options{Alone: true})
	}), j.Options, log.Add)
	totals, err := log.Close()
	switch {
	case ctx.Err() != nil:
		failure = errors.New("interrupted")
	case errors.Is(end, sa.ErrNoSA), errors.Is(end, port.ErrClosed):
		failure = fmt.Errorf("port %s: %w", j.Port, end)
	default:
		failure = t.Finish(j.Stderr, end)
	}
	switch {
	case cmp.Or(failure, err) != nil:
		return cmp.Or(failure, err)
	case totals.Different+totals.Silent > 0:
		return ErrDiffers
	case totals.Same+totals.Unchecked == 0:
		return fmt.Errorf("%s holds no request to send: see --side and --writes", t.Name)
	case totals.Same == 0:
		return fmt.Errorf("nothing was compared: %s holds no answer to any of these requests", t.Name)
	}
	return nil
}

func (j *Job) playSA(interruptible Interrupter, t *inspect.File, p port.Port, lid mad.LID) error {
	recording, end := replay.Load(t.Reader, j.Filter.Match)
	if err := t.Finish(j.Stderr, end); err != nil {
		return err
	}
	switch {
	case recording.Len()+recording.Notices() == 0:
		return fmt.Errorf("%s holds no request to answer", t.Name)
	case recording.Silent() == recording.Len() && recording.Notices() == 0:
		return fmt.Errorf("%s holds no answer to any of its requests, so there is nothing to play", t.Name)
	case recording.Silent() > 0:
		fmt.Fprintf(j.Stderr, "saproxy: warning: %s: %d of the %d questions have no recorded answer, and will get none\n", t.Name, recording.Silent(), recording.Len())
	}
	ctx, stop := interruptible()
	defer stop()
	log := inspect.NewServeLog(j.Stdout, j.JSON)
	server, err := recording.Serve(p, log.Add)
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Fprintf(j.Stderr, "Playing the SA at LID %d on %s, with %d distinct questions and %d notices\n", lid, p.Name(), recording.Len(), recording.Notices())
	fmt.Fprintf(j.Stderr, "To point a node's clients here, run on it: ibportstate -D 0 1 smlid %d\n", lid)
	return log.Print(ctx)
}
