package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture/hosttap"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

const hostHint = "add --host to see all the SA traffic of this host, OpenSM's included"

// liveSource is where capture and top get traffic from: the daemon, or the host's kernel.
type liveSource struct {
	client *control.Client
	ports  control.Ports
	host   bool
}

// liveFlags adds the flags that choose a liveSource.
func liveFlags(cmd *cobra.Command) *liveSource {
	s := &liveSource{client: controlFlag(cmd)}
	cmd.Flags().StringVar(&s.ports.Port, "port", "", "only this `PORT`")
	cmd.Flags().BoolVar(&s.host, "host", false, "all the SA traffic of this host, with no daemon; takes root")
	cmd.MarkFlagsMutuallyExclusive("host", "control")
	return s
}

// liveCapture is a capture that has begun.
type liveCapture struct {
	io.Closer
	// copyTo writes the capture's file until a limit is reached, or its context ends.
	copyTo func(capture.Output) (capture.Totals, error)
}

// pipeOutput is a capture.Output that is no file.
type pipeOutput struct{ io.Writer }

func (pipeOutput) Rotate() error { return errors.ErrUnsupported }

func (s *liveSource) open(ctx context.Context, warnings io.Writer, o capture.Options) (liveCapture, error) {
	if s.host {
		return s.openHost(ctx, o)
	}
	// The stream outlasts an interrupt, to bring what is still queued.
	stream, err := control.CaptureCall.Open(context.WithoutCancel(ctx), *s.client, control.Capture{Ports: s.ports, Options: o})
	if errors.Is(err, control.ErrNoDaemon) {
		return liveCapture{}, fmt.Errorf("%w; or %s", err, hostHint)
	} else if err != nil {
		return liveCapture{}, err
	}
	for _, name := range s.blindPorts(ctx) {
		fmt.Fprintf(warnings, "saproxy: warning: the daemon takes no queries from the fabric on %s, so they are not seen: %s\n", name, hostHint)
	}
	return liveCapture{stream, func(out capture.Output) (capture.Totals, error) {
		totals, err := control.CopyCapture(ctx, stream, out)
		if errors.Is(err, control.ErrGone) {
			return totals, errors.New("the capture broke off: the daemon has died, or waited too long for the output; what was written is whole")
		}
		return totals, brokeOff(err)
	}}, nil
}

func brokeOff(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the capture broke off: %w", err)
}

// blindPorts returns those where the SA's methods are not the daemon's, as on the SM's port.
func (s *liveSource) blindPorts(ctx context.Context) (names []string) {
	status, _ := fetchStatus(ctx, *s.client) // the capture does not depend on it
	for _, p := range status.Ports {
		if !p.Agent && (s.ports.Port == "" || p.Name == s.ports.Port || strings.HasPrefix(p.Name, s.ports.Port+":")) {
			names = append(names, p.Name)
		}
	}
	return names
}

func (s *liveSource) openHost(ctx context.Context, o capture.Options) (liveCapture, error) {
	if sides := o.Filter.Sides; len(sides) > 0 && !slices.Contains(sides, capture.ClientSide) {
		return liveCapture{}, usageError(errors.New("--side sa is the daemon's: with --host, all queries count as clients'"))
	}
	tap, err := hosttap.Open(s.ports.Port)
	if err != nil {
		return liveCapture{}, fmt.Errorf("--host: %w", err)
	}
	return liveCapture{tap, func(out capture.Output) (capture.Totals, error) {
		recorder := capture.NewPacketRecorder(o, tap)
		err := recorder.Run(ctx, out)
		return recorder.Totals(), brokeOff(err)
	}}, nil
}

func (s *liveSource) String() string {
	name := "the daemon"
	if s.host {
		name = "this host"
	}
	if s.ports.Port != "" {
		name += " on " + s.ports.Port
	}
	return name
}

// firstPort returns a port whose traffic the source has, or "" for the host's first active one.
func (s *liveSource) firstPort(ctx context.Context) string {
	if s.ports.Port != "" || s.host {
		return s.ports.Port
	}
	status, _ := fetchStatus(ctx, *s.client) // open reports a daemon that is missing
	if len(status.Ports) == 0 {
		return ""
	}
	return status.Ports[0].Name
}

// unit is what the source's totals count.
func (s *liveSource) unit() string {
	if s.host {
		return "packets"
	}
	return "messages"
}

// whyNothing is for a capture that has stayed empty.
func (s *liveSource) whyNothing() string {
	if s.host {
		return "No SA packet that the filters select has passed this host.\nOther nodes' queries show on the SM's host."
	}
	return "Only what passes through the daemon is seen:\n" + hostHint + "."
}
