package loop

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	maxLogLines = 256         // that wait to be written
	logPatience = time.Second // of Flush
)

// Log passes lines to a logger from a goroutine of its own, so that a logger that blocks
// holds up no query. Lines that find its queue full are dropped and counted. It is safe
// for concurrent use, with or without the loop's lock.
type Log struct {
	handler slog.Handler

	mu      sync.Mutex
	queue   []slog.Record
	idle    chan struct{} // closed when the writer ends; nil while there is none
	dropped uint64
}

// NewLog returns a log that writes to logger.
func NewLog(logger *slog.Logger) *Log { return &Log{handler: logger.Handler()} }

// Debug logs as slog.Logger.Debug does.
func (l *Log) Debug(msg string, args ...any) { l.add(slog.LevelDebug, msg, args) }

// Info logs as slog.Logger.Info does.
func (l *Log) Info(msg string, args ...any) { l.add(slog.LevelInfo, msg, args) }

// Warn logs as slog.Logger.Warn does.
func (l *Log) Warn(msg string, args ...any) { l.add(slog.LevelWarn, msg, args) }

func (l *Log) add(level slog.Level, msg string, args []any) {
	line := slog.NewRecord(time.Now(), level, msg, 0)
	line.Add(args...)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == maxLogLines {
		l.dropped++
		return
	}
	l.queue = append(l.queue, line)
	if l.idle == nil {
		l.idle = make(chan struct{})
		go l.write()
	}
}

func (l *Log) write() {
	for lines := l.take(); len(lines) > 0; lines = l.take() {
		for _, line := range lines {
			if l.handler.Enabled(context.Background(), line.Level) {
				_ = l.handler.Handle(context.Background(), line) // there is nowhere to report it
			}
		}
	}
}

// take empties the queue. If it was empty already, the writer must end.
func (l *Log) take() (lines []slog.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, l.queue = l.queue, nil
	if len(lines) == 0 {
		close(l.idle)
		l.idle = nil
	}
	return lines
}

// Dropped returns how many lines were lost.
func (l *Log) Dropped() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropped
}

// Flush waits a moment for the lines to be written. The loop must not be locked.
func (l *Log) Flush() {
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(logPatience):
	}
}
