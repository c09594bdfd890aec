package loop

import "log/slog"

// Log is an engine's logger. It never blocks, so it may be used under the loop's lock.
type Log struct {
	*slog.Logger
	queue *Queue // nil if the logger came with one
}

// NewLog returns a log that writes to logger. A handler that counts dropped lines is taken to
// have a Queue behind it already.
func NewLog(logger *slog.Logger) *Log {
	if _, queued := logger.Handler().(interface{ Dropped() uint64 }); queued {
		return &Log{Logger: logger}
	}
	q := NewQueue(logger.Handler())
	return &Log{slog.New(q), &q}
}

// Dropped returns how many lines were lost in the log's own queue.
func (l *Log) Dropped() uint64 {
	if l.queue == nil {
		return 0
	}
	return l.queue.Dropped()
}

// Flush waits a moment for the lines to be written. The loop must not be locked.
func (l *Log) Flush() {
	if l.queue != nil {
		l.queue.Flush()
	}
}
