package daemon

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/proxy/port"
)

// redirectPeriod is how soon "saproxy exec" hears of a new LID or SM.
const redirectPeriod = time.Second

// redirector serves control.RedirectsCall. It looks at the ports once for all callers, since
// each rank of a job may be one, and only while there are any.
type redirector struct {
	look func() []control.Redirect

	mu      sync.Mutex
	callers int
	next    *bulletin // nil while nothing looks
	latest  *bulletin
}

// A bulletin is one message to all callers. Its other fields are set once ready is closed.
type bulletin struct {
	ready     chan struct{}
	redirects []control.Redirect
	next      *bulletin
}

func newBulletin() *bulletin { return &bulletin{ready: make(chan struct{})} }

func (d *daemon) serveRedirects() {
	r := &redirector{look: func() (all []control.Redirect) {
		for _, s := range d.snapshot() {
			if ports.IsUmad(s.name) {
				all = append(all, s.redirect())
			}
		}
		return all
	}}
	control.RedirectsCall.Handle(d.control, r.serve)
}

func (s slot) redirect() control.Redirect {
	status := s.status()
	r := control.Redirect{Port: s.name, SMLID: status.SMLID}
	if !status.Agent {
		r.Problem = strings.Join(slices.Insert(status.Degraded, 0, "the daemon has no SA agent there"), "; ")
		return r
	}
	info, err := s.poller.Info()
	if err == nil && info.State == port.Active {
		err = s.loopback.Check(s.port, info)
	}
	if err != nil {
		r.Problem = err.Error()
	} else if info.State == port.Active {
		r.LID = info.LID
	}
	return r
}

func (r *redirector) serve(ctx context.Context, _ control.None, out control.Sender[[]control.Redirect]) error {
	defer r.leave()
	for b := r.join(); ; b = b.next {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.ready:
		}
		// An empty list must not be taken for no item.
		if err := out.Send(append([]control.Redirect{}, b.redirects...)); err != nil {
			return err
		}
	}
}

// join returns the bulletin that a new caller starts with.
func (r *redirector) join() *bulletin {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.callers++
	if r.next == nil {
		r.latest = newBulletin()
		r.next = r.latest
		go r.run()
	}
	return r.latest
}

func (r *redirector) leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.callers--
}

// run publishes until no caller is left. An engine that hangs silences it.
func (r *redirector) run() {
	var last []control.Redirect
	var lastAt time.Time
	for {
		redirects := r.look()
		if !slices.Equal(redirects, last) || time.Since(lastAt) >= control.RedirectsBeat {
			last, lastAt = redirects, time.Now()
			r.publish(redirects)
		}
		time.Sleep(redirectPeriod)
		if r.retire() {
			return
		}
	}
}

func (r *redirector) publish(redirects []control.Redirect) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest, r.next = r.next, newBulletin()
	r.latest.redirects, r.latest.next = redirects, r.next
	close(r.latest.ready)
}

// retire reports whether run is no longer needed.
func (r *redirector) retire() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.callers == 0 {
		r.next = nil
	}
	return r.callers == 0
}
