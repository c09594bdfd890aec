package steer

import (
	"errors"
	"time"
)

// A failure is tried again this much later, doubling.
const (
	firstRetry = time.Second
	lastRetry  = time.Minute
)

// backoff spaces out attempts to change a port while they fail.
type backoff struct {
	err   error
	pause time.Duration
	until time.Time
}

// do makes the attempt if it is due, and else returns the last failure.
func (b *backoff) do(attempt func() error) error {
	if time.Now().Before(b.until) {
		return b.err
	}
	b.err = attempt()
	switch {
	case b.err == nil:
		b.pause = 0
	case errors.Is(b.err, ErrMKey):
		b.pause = lastRetry // the port counts each wrong M_Key, and reports it to the SM
	default:
		b.pause = min(max(firstRetry, 2*b.pause), lastRetry)
	}
	b.until = time.Now().Add(b.pause)
	return b.err
}
