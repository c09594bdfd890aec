package proxy

import (
	"log/slog"

	"github.com/saproxy/saproxy/proxy/internal/loop"
)

// LogQueue is a log handler that never blocks: up to 1,024 lines wait for the handler behind it.
//
// An engine puts one in front of Config.Logger, unless that logger's handler has a method
// Dropped, as a LogQueue has. So a program can have one queue for all its lines.
type LogQueue interface {
	slog.Handler
	// Dropped returns how many lines were lost.
	Dropped() uint64
	// Flush waits up to a second for the lines to be written.
	Flush()
}

// NewLogQueue returns a queue in front of out.
func NewLogQueue(out slog.Handler) LogQueue { return loop.NewQueue(out) }
