// Package live takes SA traffic as it passes, from the daemon or from the host's kernel.
package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture/hosttap"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/pcap"
)

const hostHint = "add --host to see all the SA traffic of this host, OpenSM's included"

// Source is where capture and top get traffic from: the daemon, or the host's kernel.
type Source struct {
	Daemon *control.Client
	Ports  control.Ports
	Host   bool
}

// Capture is a capture that has begun.
type Capture struct {
	io.Closer
	// CopyTo writes the capture's file until a limit is reached, or its context ends.
	CopyTo func(capture.Output) (capture.Totals, error)
}

// Each passes the capture's messages to take until it ends.
func (c Capture) Each(take func(*pcap.Record)) error {
	file, feed := io.Pipe()
	copied := make(chan error, 1)
	go func() {
		_, err := c.CopyTo(Pipe{feed})
		feed.CloseWithError(err)
		copied <- err
	}()
	trace, err := pcap.NewReader(file)
	for err == nil {
		var r *pcap.Record
		if r, err = trace.Next(); err == nil {
			take(r)
		}
	}
	file.CloseWithError(capture.ErrOutputGone)
	return cmp.Or(<-copied, errors.New("the daemon has ended"))
}

// Pipe is a capture.Output that is no file.
type Pipe struct{ io.Writer }

func (Pipe) Rotate() error { return errors.ErrUnsupported }

// Open begins a capture, and warns of ports whose queries it will not see.
func (s *Source) Open(ctx context.Context, warnings io.Writer, o capture.Options) (Capture, error) {
	if s.Host {
		return s.openHost(ctx, o)
	}
	// The stream outlasts an interrupt, to bring what is still queued.
	stream, err := control.CaptureCall.Open(context.WithoutCancel(ctx), *s.Daemon, control.Capture{Ports: s.Ports, Options: o})
	if errors.Is(err, control.ErrNoDaemon) {
		return Capture{}, fmt.Errorf("%w; or %s", err, hostHint)
	} else if err != nil {
		return Capture{}, err
	}
	for _, name := range s.blindPorts(ctx) {
		fmt.Fprintf(warnings, "saproxy: warning: the daemon takes no queries from the fabric on %s, so they are not seen: %s\n", name, hostHint)
	}
	return Capture{stream, func(out capture.Output) (capture.Totals, error) {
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
func (s *Source) blindPorts(ctx context.Context) (names []string) {
	status, _ := s.Daemon.Status(ctx) // the capture does not depend on it
	for _, p := range status.Ports {
		if !p.Agent && s.Ports.Includes(p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}

func (s *Source) openHost(ctx context.Context, o capture.Options) (Capture, error) {
	tap, err := hosttap.Open(s.Ports.Port)
	if err != nil {
		return Capture{}, fmt.Errorf("--host: %w", err)
	}
	return Capture{tap, func(out capture.Output) (capture.Totals, error) {
		recorder := capture.NewPacketRecorder(o, tap)
		err := recorder.Run(ctx, out)
		return recorder.Totals(), brokeOff(err)
	}}, nil
}

func (s *Source) String() string {
	name := "the daemon"
	if s.Host {
		name = "this host"
	}
	if s.Ports.Port != "" {
		name += " on " + s.Ports.Port
	}
	return name
}

// FirstPort returns a port whose traffic the source has, or "" for the host's first active one.
func (s *Source) FirstPort(ctx context.Context) string {
	if s.Ports.Port != "" || s.Host {
		return s.Ports.Port
	}
	status, _ := s.Daemon.Status(ctx) // Open reports a daemon that is missing
	if len(status.Ports) == 0 {
		return ""
	}
	return status.Ports[0].Name
}

// Unit is what the source's totals count.
func (s *Source) Unit() string {
	if s.Host {
		return "packets"
	}
	return "messages"
}

// WhyNothing is for a capture that has stayed empty.
func (s *Source) WhyNothing() string {
	if s.Host {
		return "No SA packet that the filters select has passed this host.\nOther nodes' queries show on the SM's host."
	}
	return "Only what passes through the daemon is seen:\n" + hostHint + "."
}
