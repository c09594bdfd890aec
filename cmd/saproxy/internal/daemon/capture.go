package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// maxCaptures bounds the captures through the control socket, since each costs every query a copy.
	maxCaptures = 4
	// captureFarewell is how long a daemon that is ending waits for its capture's disk.
	captureFarewell = 5 * time.Second
	// dropReportPeriod is how often new drops are logged.
	dropReportPeriod = 10 * time.Second
)

// CaptureOptions is run's --capture and its relatives. An empty path is no capture.
type CaptureOptions struct {
	capture.Destination
	capture.Options
}

type captures struct {
	*daemon
	taps  capture.Taps
	slots chan struct{}
}

func (d *daemon) capture() (extension, error) {
	c := &captures{daemon: d, slots: make(chan struct{}, maxCaptures)}
	control.CaptureCall.Handle(d.control, c.stream)
	if d.opts.Capture.Path == "" {
		return extension{}, nil
	}
	return c.toFiles(d.opts.Capture)
}

func (c *captures) attach(r *capture.Recorder) attachFunc {
	return func(p port.Port, e *proxy.Engine) func() { return c.taps.Add(e, r.Tap(p)) }
}

func (c *captures) stream(ctx context.Context, req control.Capture, out control.Sender[control.Captured]) error {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	default:
		return control.Errorf(control.Failed, "%d captures are running already: end one first", maxCaptures)
	}
	recorder := capture.NewRecorder(req.Options)
	stop, err := c.followNamed(req.Port, c.attach(recorder))
	if err != nil {
		return err
	}
	c.log.Info("capturing for a client", "keys", req.Options.Keys)
	if err = out.Ready(); err == nil {
		err = recorder.Run(ctx, control.CaptureOutput{Sender: out})
	}
	stop()
	totals := recorder.Totals()
	c.log.Info("a client's capture has ended", "messages", totals.Written, "dropped", totals.Dropped)
	if err != nil {
		return err
	}
	return out.Send(control.Captured{Totals: &totals})
}

func (c *captures) toFiles(o CaptureOptions) (extension, error) {
	o.Resume = true // a restart must neither fail nor replace what led up to it
	files, err := capture.Create(o.Destination)
	if err != nil {
		return extension{}, fmt.Errorf("--capture: %w", err)
	}
	o.Path = files.Name()
	c.log.Info("capturing", "file", o.Path)
	recorder := capture.NewRecorder(o.Options)
	stop := c.follow(c.attach(recorder))
	// The capture outlasts the daemon's context, and its end is not the daemon's.
	recording, finish := context.WithCancel(context.Background())
	var done chan struct{}
	return extension{
		run: func(ctx context.Context) error {
			done = make(chan struct{})
			go func() {
				defer close(done)
				err := errors.Join(recorder.Run(recording, files), files.Close())
				stop()
				c.logEnd(o.Path, recorder.Totals(), err)
			}()
			c.logDrops(ctx, o.Path, recorder)
			return nil
		},
		report: func(s *control.Status) {
			if t := recorder.Totals(); t.Dropped > 0 || t.Problem != "" {
				s.Degraded = append(s.Degraded, fmt.Sprintf("the capture to %s is incomplete (%d messages dropped): %s", o.Path, t.Dropped, t.Reason()))
			}
		},
		close: func() {
			if finish(); done == nil {
				files.Close()
				return
			}
			select {
			case <-done:
			case <-time.After(captureFarewell):
				c.log.Warn("gave up waiting for the capture's disk", "file", o.Path)
			}
		},
	}, nil
}

func (c *captures) logDrops(ctx context.Context, path string, r *capture.Recorder) {
	var told uint64
	for tick := time.Tick(dropReportPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if t := r.Totals(); t.Dropped > told {
			c.log.Warn("the capture is dropping messages", "file", path, "dropped", t.Dropped, "reason", t.Reason())
			told = t.Dropped
		}
	}
}

func (c *captures) logEnd(path string, t capture.Totals, err error) {
	log := c.log.With("file", path, "messages", t.Written, "dropped", t.Dropped)
	if err != nil {
		log.Error("the capture has failed", "error", err)
	} else {
		log.Info("the capture has ended")
	}
}
