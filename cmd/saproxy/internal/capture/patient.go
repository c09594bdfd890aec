package capture

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// How long an output may take nothing, and how long a pipe may once the capture should have ended.
	patience     = 30 * time.Second
	lastPatience = 2 * time.Second

	// pipeChunk is what a pipe's reader must take to count as making progress.
	pipeChunk = 16 << 10
)

// PatientOutput is an Output that a command can give up on, though a write to a pipe or a
// dead file server cannot be interrupted. Any failure of it ends the capture.
type PatientOutput struct {
	Output
	whole bool // it is a file, which takes a write whole or not at all
	over  chan struct{}
	stuck error
}

// NewPatientOutput returns one without an Output, for a capture that should end with ctx
// or, unless it is 0, after duration.
func NewPatientOutput(ctx context.Context, duration time.Duration) *PatientOutput {
	o := &PatientOutput{over: make(chan struct{})}
	var limit <-chan time.Time
	if duration > 0 {
		limit = time.After(duration)
	}
	go func() {
		defer close(o.over)
		select {
		case <-ctx.Done():
		case <-limit:
		}
	}()
	return o
}

// Create makes new files the Output. For a named pipe, that waits for its reader.
func (o *PatientOutput) Create(to Destination) (*Files, error) {
	var files *Files
	err := o.await(nil, func() (err error) {
		files, err = Create(to)
		return err
	})
	if err != nil {
		return nil, err
	}
	o.Output, o.whole = files, files.regular
	return files, nil
}

func (o *PatientOutput) Write(p []byte) (int, error) {
	size := pipeChunk
	if o.whole {
		size = max(1, len(p))
	}
	for chunk := range slices.Chunk(slices.Clone(p), size) { // a write that is given up on keeps its bytes
		err := o.await(time.After(patience), func() error {
			_, err := o.Output.Write(chunk)
			return err
		})
		if err != nil {
			return 0, fatal{err}
		}
	}
	return len(p), nil
}

// Rotate implements Output.
func (o *PatientOutput) Rotate() error {
	if err := o.await(time.After(patience), o.Output.Rotate); err != nil {
		return fatal{err}
	}
	return nil
}

// await runs call, and leaves it behind at the limit, or soon after the capture is over.
func (o *PatientOutput) await(limit <-chan time.Time, call func() error) error {
	if o.stuck != nil {
		return o.stuck
	}
	start, done := time.Now(), make(chan error, 1)
	go func() { done <- call() }()
	for over := o.over; ; {
		select {
		case err := <-done:
			return err
		case <-over:
			over = nil
			if !o.whole {
				limit = time.After(lastPatience)
			}
		case <-limit:
			o.stuck = fmt.Errorf("the output has taken nothing for %v: see that something reads it", time.Since(start).Round(time.Second))
			return o.stuck
		}
	}
}

// fatal is an error that matches ErrOutputGone.
type fatal struct{ error }

func (f fatal) Unwrap() []error { return []error{f.error, ErrOutputGone} }
