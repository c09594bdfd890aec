package logs

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

const (
	maxQueued = 1024        // lines
	maxLine   = 16 << 10    // bytes; a longer line is dropped
	closeWait = time.Second // for the last lines
)

// Queue is a writer that never blocks, so that a log's stalled reader cannot stall the
// daemon. Each Write is one line, which is dropped and counted if the queue is full.
type Queue struct {
	lines   chan []byte
	closing chan struct{}
	drained chan struct{}
	dropped atomic.Uint64
}

// NewQueue returns a queue that passes lines on to w until Close.
func NewQueue(w io.Writer) *Queue {
	q := &Queue{lines: make(chan []byte, maxQueued), closing: make(chan struct{}), drained: make(chan struct{})}
	go q.drain(w)
	return q
}

func (q *Queue) drain(w io.Writer) {
	defer close(q.drained)
	for {
		select {
		case line := <-q.lines:
			if _, err := w.Write(line); err != nil {
				q.dropped.Add(1)
			}
		case <-q.closing:
			if len(q.lines) == 0 {
				return
			}
		}
	}
}

func (q *Queue) Write(line []byte) (int, error) {
	if len(line) <= maxLine {
		select {
		case q.lines <- bytes.Clone(line):
			return len(line), nil
		default:
		}
	}
	q.dropped.Add(1)
	return len(line), nil
}

// Dropped returns how many lines were lost.
func (q *Queue) Dropped() uint64 { return q.dropped.Load() }

// Close waits for the queued lines to be written, but not for a reader that has stalled.
func (q *Queue) Close() {
	close(q.closing)
	select {
	case <-q.drained:
	case <-time.After(closeWait):
	}
}
