package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Source is where a caller of AskFrom wants the answer to come from.
type Source uint8

// The sources. All but FromAny need Config.APIOverride, and none overrides a denial.
const (
	FromAny   Source = iota // as the policy decides
	FromSA                  // the SA, whose answer replaces what is held
	FromCache               // what is held, or else ErrNotHeld
)

var (
	// ErrOverride means that the configuration does not let callers choose the source.
	ErrOverride = errors.New("callers may not choose the source of an answer: set api_override = true under [access]")
	// ErrNotHeld means that only the SA could answer.
	ErrNotHeld = errors.New("the answer is not in the cache")

	errStalling = fmt.Errorf("%w lately, so the client was left to ask it itself", sa.ErrTimeout)
)

// Ask answers req as if the given kind of client had sent it to the port. A denial is a
// response with mad.StatusDenied. The errors are those of sa.Client.Do. A caller has no
// address for Reports, so while the engine takes those, Set(InformInfo) is denied: see Watch.
func (e *Engine) Ask(ctx context.Context, client policy.Client, req mad.Message) (mad.Message, error) {
	return e.ask(ctx, client, FromAny, req, false)
}

// AskOrDecline is Ask for a caller that can ask the SA itself, as the kernel does. While the
// SA is known to be silent, or to take over a second, a miss fails at once.
func (e *Engine) AskOrDecline(ctx context.Context, client policy.Client, req mad.Message) (mad.Message, error) {
	return e.ask(ctx, client, FromAny, req, true)
}

// AskFrom is Ask for the API client, with a choice of the source.
func (e *Engine) AskFrom(ctx context.Context, source Source, req mad.Message) (mad.Message, error) {
	if source != FromAny && !e.cfg.APIOverride {
		return nil, ErrOverride
	}
	return e.ask(ctx, policy.API, source, req, false)
}

// TryAsk is Ask for a caller that must not wait. It returns nil unless req is a hit, and
// then it has counted nothing, so that Ask can follow.
func (e *Engine) TryAsk(client policy.Client, req mad.Message) mad.Message {
	status, ok := screen(req)
	if !ok || int(client) >= clients {
		return nil
	}
	var d policy.Decision
	e.decide(&d, client, req)
	resp, outcome := e.hit(client, req, status, &d)
	if resp != nil {
		e.taps.answeredCall(e.taps.called(client, req), client, resp, outcome, d.Rule)
	}
	return resp
}

// hit answers a screened request from what is held, or returns nil. It takes the lock itself.
func (e *Engine) hit(client policy.Client, req mad.Message, status mad.Status, d *policy.Decision) (mad.Message, Outcome) {
	if status != mad.StatusOK {
		return nil, 0
	}
	now := e.loop.Now()
	e.loop.Lock()
	defer e.loop.Unlock()
	if e.shadow != nil {
		return nil, 0
	}
	resp, outcome := e.lookup(nil, req, d, now)
	if resp != nil {
		e.count.answered(client, outcome, d.Rule)
	}
	return resp, outcome
}

func (e *Engine) ask(ctx context.Context, client policy.Client, source Source, req mad.Message, impatient bool) (mad.Message, error) {
	status, ok := screen(req)
	if !ok || req.Method().IsResponse() {
		e.count.drop(dropMalformed)
		return nil, fmt.Errorf("these %d bytes are not a whole SA request", len(req))
	} else if int(client) >= clients || source > FromCache {
		return nil, fmt.Errorf("unknown client %v or source %d", client, source)
	}
	call := e.taps.called(client, req)
	var d policy.Decision
	e.decide(&d, client, req)
	switch {
	case d.Action == policy.Deny:
	case source == FromCache:
		d.Action = policy.Cache
	case source == FromSA && d.Action == policy.Cache:
		d.Action = policy.Refresh
	}
	if resp, outcome := e.hit(client, req, status, &d); resp != nil {
		e.taps.answeredCall(call, client, resp, outcome, d.Rule)
		return resp, nil
	}
	from := &caller{taps: &e.taps, kind: client, call: call, done: make(chan result, 1)}
	if deadline, ok := ctx.Deadline(); ok {
		from.wait = max(1, time.Until(deadline))
	}
	e.loop.Lock()
	e.router.admit(&query{from: from, req: req, decision: d, refusal: status, heldOnly: source == FromCache, impatient: impatient})
	e.loop.Unlock()
	select {
	case r := <-from.done:
		return r.resp, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx) // the query goes on, and its answer serves the next
	}
}
