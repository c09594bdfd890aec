package execns

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
)

const (
	// patience is how long the daemon may be silent before it counts as hung.
	patience = 5 * time.Second
	// Without a daemon, a new one and a new SM are looked for this far apart, doubling.
	firstRetry = time.Second
	lastRetry  = 4 * time.Second
)

var errHung = errors.New("the daemon does not answer")

// follower keeps an overlay pointing at a live SA, while daemons come and go.
type follower struct {
	opts    Options
	overlay *overlay
	call    *call // nil without a daemon
	last    []control.Redirect
	direct  bool // the user was told that queries go to the SA
}

// newFollower covers the ports that the daemon can answer on now. It fails if there are none.
func newFollower(ctx context.Context, opts Options, sysfs string) (*follower, error) {
	c, redirects, err := dial(ctx, opts)
	if err != nil {
		return nil, err
	}
	names, problem := usable(redirects)
	if len(names) == 0 {
		c.hangUp(nil)
		return nil, problem
	}
	o, err := newOverlay(sysfs, names)
	if err != nil {
		c.hangUp(nil)
		return nil, err
	}
	if problem != nil {
		opts.Say(fmt.Sprintf("warning: on some ports the command will ask the SA directly: %v", problem))
	}
	f := &follower{opts: opts, overlay: o, call: c}
	f.apply(redirects)
	return f, nil
}

func (f *follower) run(ctx context.Context) {
	for {
		redirects, err := f.call.next()
		if err != nil {
			f.call.hangUp(nil)
			redirects, err = f.awaitDaemon(ctx, err)
		}
		if err != nil {
			return
		}
		f.apply(redirects)
	}
}

// awaitDaemon names the real SM until a daemon answers. It fails only when ctx ends.
func (f *follower) awaitDaemon(ctx context.Context, lost error) (redirects []control.Redirect, err error) {
	f.last = nil
	for pause := firstRetry; ctx.Err() == nil; pause = min(2*pause, lastRetry) {
		f.overlay.point(nil) // fails only for a device that has gone
		f.announce(lost)
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause/2)):
			f.call, redirects, err = dial(ctx, f.opts)
			if err == nil {
				return redirects, nil
			}
		}
	}
	return nil, ctx.Err()
}

func (f *follower) apply(redirects []control.Redirect) {
	if f.last != nil && slices.Equal(redirects, f.last) {
		return
	}
	f.last = redirects
	lids := map[string]mad.LID{}
	var covered []control.Redirect
	for _, file := range f.overlay.files {
		r := control.Redirect{Port: file.port, Problem: "the daemon no longer serves it"}
		if i := slices.IndexFunc(redirects, func(r control.Redirect) bool { return r.Port == file.port }); i >= 0 {
			r = redirects[i]
		}
		lids[r.Port], covered = r.LID, append(covered, r)
	}
	_, problem := usable(covered)
	f.announce(errors.Join(problem, f.overlay.point(lids)))
}

// announce tells the user when queries start or stop going past the daemon.
func (f *follower) announce(problem error) {
	switch {
	case problem != nil && !f.direct:
		f.opts.Say(fmt.Sprintf("warning: the command now asks the SA directly: %v", problem))
	case problem == nil && f.direct:
		f.opts.Say("the command asks the daemon again")
	}
	f.direct = problem != nil
}

// call is a control.RedirectsCall that ends if the daemon falls silent.
type call struct {
	stream *control.Stream[[]control.Redirect]
	hangUp context.CancelCauseFunc
}

// dial makes the call, and returns its first item.
func dial(ctx context.Context, opts Options) (*call, []control.Redirect, error) {
	ctx, hangUp := context.WithCancelCause(ctx)
	c := &call{hangUp: hangUp}
	defer c.watch()()
	var redirects []control.Redirect
	var err error
	if opts.Reports {
		_, err = opts.Client.YieldReports(ctx, "")
	}
	if err == nil {
		c.stream, err = control.RedirectsCall.Open(ctx, opts.Client, control.None{})
	}
	if err == nil {
		redirects, err = c.stream.Next()
	}
	if err != nil {
		hangUp(nil)
		return nil, nil, err
	}
	return c, redirects, nil
}

func (c *call) next() ([]control.Redirect, error) {
	defer c.watch()()
	return c.stream.Next()
}

// watch hangs up unless stop is called in time. The last second is counted apart, so that
// a job that was suspended reads what came meanwhile before it blames the daemon.
func (c *call) watch() (stop func()) {
	answered, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(patience-time.Second, func() {
		select {
		case <-answered.Done():
		case <-time.After(time.Second):
			c.hangUp(errHung)
		}
	})
	return func() {
		cancel()
		timer.Stop()
	}
}
