// Package kernel answers the path lookups of Linux's own SA clients (IPoIB, SRP and
// rdma_cm), which the kernel offers on netlink (RDMA_NL_LS) before it asks the SA.
//
// It fails open: the kernel asks the SA itself whenever a lookup is declined, and
// whenever nobody listens.
package kernel

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

const (
	// patience is how long an answer may take. The kernel waits 2 s.
	patience = 1500 * time.Millisecond
	// maxPending bounds the lookups in progress. Further ones are declined.
	maxPending = 4096
)

// Asker answers the queries of one port, as proxy.Engine does. If it also has the engine's
// AskOrDecline, that is called instead of Ask.
type Asker interface {
	// TryAsk returns the response if that takes no waiting, or else nil.
	TryAsk(client policy.Client, request mad.Message) mad.Message
	// Ask must return soon after its context ends.
	Ask(ctx context.Context, client policy.Client, request mad.Message) (mad.Message, error)
}

// decliner is an Asker that can tell when waiting for the SA is of no use. The kernel
// then asks for itself at once, with all of its client's time left.
type decliner interface {
	AskOrDecline(ctx context.Context, client policy.Client, request mad.Message) (mad.Message, error)
}

// Stats counts lookups by what became of them, and what else arrived.
type Stats struct {
	Answered uint64 `json:"answered"`
	Failed   uint64 `json:"failed"`   // denied, or without a path
	Declined uint64 `json:"declined"` // left to the kernel, malformed ones included
	Overruns uint64 `json:"overruns"` // times that the socket overflowed and lost lookups
	Foreign  uint64 `json:"foreign"`  // datagrams from other processes, which are ignored
}

// Front listens for the kernel's lookups on all of the host's ports.
type Front struct {
	conn conn

	answered, failed, declined, overruns, foreign atomic.Uint64
}

// Listen starts to receive lookups. Each waits for Serve, so call that next, or Close.
// It takes CAP_NET_ADMIN in the host's network namespace.
func Listen() (*Front, error) {
	s, err := dial()
	if err != nil {
		return nil, err
	}
	if err := s.join(); err != nil {
		s.Close()
		return nil, fmt.Errorf("listen for the kernel's path lookups: %w", err)
	}
	return &Front{conn: s}, nil
}

// Close stops listening.
func (f *Front) Close() error { return f.conn.Close() }

// Stats returns the counts so far.
func (f *Front) Stats() Stats {
	return Stats{f.answered.Load(), f.failed.Load(), f.declined.Load(), f.overruns.Load(), f.foreign.Load()}
}

// Serve answers lookups until ctx ends, declines those in progress, and closes the front.
// For a port's name, such as "mlx5_0:1", askerFor returns nil if the port is not served.
func (f *Front) Serve(ctx context.Context, askerFor func(port string) Asker) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pending := make(chan struct{}, maxPending)
	var closer sync.WaitGroup
	closer.Go(func() {
		<-ctx.Done()
		for range maxPending {
			pending <- struct{}{} // waits for every reply, and admits no more lookups
		}
		f.Close()
	})
	defer closer.Wait()

	buf := make([]byte, 8192)
	for {
		n, sender, err := f.conn.receive(buf)
		switch {
		case errors.Is(err, unix.ENOBUFS):
			f.overruns.Add(1) // the kernel sends the lost lookups to the SA
		case err != nil && ctx.Err() != nil:
			return nil
		case err != nil:
			cancel()
			return fmt.Errorf("receive the kernel's path lookups: %w", err)
		case sender != 0:
			f.foreign.Add(1)
		default:
			for m := range messages(buf[:n]) {
				f.handle(ctx, m, pending, askerFor)
			}
		}
	}
}

func (f *Front) handle(ctx context.Context, m message, pending chan struct{}, askerFor func(string) Asker) {
	if m.op == opIPResolve {
		f.conn.send(m.decline().bytes())
	}
	if m.op != opResolve {
		return
	}
	l, err := parseLookup(m.body)
	if err != nil {
		f.reply(m.decline(), &f.declined)
		return
	}
	asker, request := askerFor(l.port), l.request()
	if asker == nil {
		f.reply(m.decline(), &f.declined)
		return
	}
	// A goroutine and a deadline would take a hit as long again.
	if r := asker.TryAsk(l.client(), request); r != nil {
		f.conclude(m, r, nil)
		return
	}
	ask := asker.Ask
	if d, ok := asker.(decliner); ok {
		ask = d.AskOrDecline
	}
	select {
	case pending <- struct{}{}:
		go func() {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			r, err := ask(ctx, l.client(), request)
			f.conclude(m, r, err)
			<-pending
		}()
	default:
		f.reply(m.decline(), &f.declined)
	}
}

func (f *Front) conclude(m message, r mad.Message, err error) {
	switch {
	case err != nil || r.Check() != nil:
		f.reply(m.decline(), &f.declined)
	case r.Status() == mad.StatusOK && len(r.Data()) >= mad.PathRecordSize:
		f.reply(m.answer(r.Data()[:mad.PathRecordSize]), &f.answered)
	case r.Status() == mad.StatusNoRecords || r.Status() == mad.StatusDenied:
		f.reply(m.fail(), &f.failed)
	default:
		f.reply(m.decline(), &f.declined)
	}
}

// reply counts a reply that cannot be sent as declined, which is how the kernel takes silence.
func (f *Front) reply(m message, count *atomic.Uint64) {
	if f.conn.send(m.bytes()) != nil {
		count = &f.declined
	}
	count.Add(1)
}
