package sa

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Doer exchanges a request for its response. A Client is one. Any status is a response,
// and a table that was cut comes with ErrCut.
type Doer interface {
	Do(ctx context.Context, req mad.Message) (mad.Message, error)
}

// DoerFunc makes a Doer of a function, such as one that calls an embedded engine.
type DoerFunc func(ctx context.Context, req mad.Message) (mad.Message, error)

// Do calls f.
func (f DoerFunc) Do(ctx context.Context, req mad.Message) (mad.Message, error) { return f(ctx, req) }

// ErrNotFound is wrapped by the error of a lookup for which the SA has no records.
var ErrNotFound = errors.New("the SA has no such record")

// StatusError is a refusal by the SA, or by a proxy's policy.
type StatusError struct{ Status mad.Status }

func (e StatusError) Error() string { return fmt.Sprintf("refused with status %v", e.Status) }

// Lookup finds paths, nodes and services. Its methods are safe for concurrent use.
//
// A lookup returns at least one record or an error. Only ErrCut comes with records:
// those that arrived, of a table whose end may be missing.
type Lookup struct {
	SA Doer
	// GID and LID are the local port's, where paths start. See port.Info.
	GID mad.GID
	LID mad.LID
	// Timeout bounds each attempt at a query, and Retries is how many may follow the first
	// after silence or BUSY. With a zero Timeout, the Doer and the context alone bound it.
	Timeout time.Duration
	Retries int
}

// exchange returns the response to one query, whatever its status.
func (l Lookup) exchange(ctx context.Context, req mad.Message) (mad.Message, error) {
	const firstPause, longestPause = 10 * time.Millisecond, time.Second
	pause := firstPause
	for left := l.Retries; ; left-- {
		resp, err := l.attempt(ctx, req)
		if busy := err == nil && resp.Status() == mad.StatusBusy; left <= 0 || !busy && !errors.Is(err, ErrTimeout) {
			return resp, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
			pause = min(2*pause, longestPause)
		}
	}
}

func (l Lookup) attempt(ctx context.Context, req mad.Message) (mad.Message, error) {
	bounded := ctx
	if l.Timeout > 0 {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, l.Timeout)
		defer cancel()
	}
	resp, err := l.SA.Do(bounded, req)
	switch {
	case err == nil || errors.Is(err, ErrCut):
		if bad := resp.Check(); bad != nil {
			return nil, bad
		}
		return resp, err
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case bounded.Err() != nil:
		return nil, fmt.Errorf("%w within %v", ErrTimeout, l.Timeout)
	}
	return nil, err
}

// records asks, and decodes the answer.
func records[T any](ctx context.Context, l Lookup, req mad.Message, parse func([]byte) (T, error)) ([]T, error) {
	resp, err := l.exchange(ctx, req)
	switch {
	case resp == nil:
		return nil, err
	case resp.Status() == mad.StatusNoRecords:
		return nil, ErrNotFound
	case resp.Status() != mad.StatusOK:
		return nil, StatusError{resp.Status()}
	}
	var list []T
	for b := range resp.Records() {
		record, err := parse(b)
		if err != nil {
			return nil, err
		}
		list = append(list, record)
	}
	if len(list) == 0 && err == nil {
		return nil, ErrNotFound
	}
	return list, err
}

// perPort joins the answers for several ports, of which some may have none.
func perPort[T any](gids []mad.GID, cut error, ask func(mad.GID) ([]T, error)) ([]T, error) {
	var all []T
	for _, gid := range gids {
		list, err := ask(gid)
		if errors.Is(err, ErrCut) {
			cut = err
		} else if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		all = append(all, list...)
	}
	if len(all) == 0 && cut == nil {
		return nil, ErrNotFound
	}
	return all, cut
}

func about(what string, t Target, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %v: %w", what, t, err)
}
