// Package sa is a client of the Subnet Administrator. Client exchanges messages with
// it: equal queries share one, a bounded window is in flight, and silence and BUSY are
// retried with backoff. The typed lookups hide MADs and RMPP altogether.
package sa

import (
	"bytes"
	"container/list"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

var (
	// ErrTimeout means that the SA stayed silent through every retry.
	ErrTimeout = errors.New("the SA did not answer")
	// ErrOverload means that too many queries wait for the SA already.
	ErrOverload = errors.New("too many queries are waiting for the SA")
	// ErrNoSA means that the port is not active, or knows of no SM.
	ErrNoSA = errors.New("the port has no SA: check that its link is up and that an SM runs")
	// ErrCut means that a table may lack its end, as those of C programs under ibsim do.
	ErrCut = errors.New("the SA's table was cut after its first MAD")
)

const (
	automaticWindow = 16
	// maxDelay is the most that an automatic window, or the sharing of a try, holds a query up.
	maxDelay = 250 * time.Millisecond
)

// Config configures a Client. Start from DefaultConfig.
type Config struct {
	Timeout time.Duration // of the first try; each retry waits about twice that
	Retries int
	// Window is the most queries in flight. With 0 it is automatic: 16 go at once, and the
	// others follow within a quarter of a second, so that a slow SA does not cap their rate.
	Window int
	Queue  int // queries waiting for the window, per lane
}

// DefaultConfig returns a configuration that thousands of nodes can use at once.
func DefaultConfig() Config {
	return Config{Timeout: time.Second, Retries: 2, Window: automaticWindow, Queue: 4096}
}

// Options adjust one query. The zero value adjusts nothing.
type Options struct {
	Timeout time.Duration // if not zero, replaces Config.Timeout
	Retries int           // if not zero, replaces Config.Retries; negative for none
	Alone   bool          // never share the query with an equal one
	Lane    Lane
	// Via supplies the SL, P_Key index and path bits, in place of the port's own for the SA.
	Via *port.Addr
	// Arrived, if not zero, is when the query began to wait. An automatic window counts from then.
	Arrived time.Time
	// Linger is how long a late answer is still taken after the last try, outside the window.
	Linger time.Duration
}

// Lane is one of a client's queues. The lanes take turns, and none may fill the whole
// window, so that one kind of query cannot starve another.
type Lane uint8

// Lanes is the number of lanes.
const Lanes = 8

// Reply is the SA's response. Message is valid only during the call that delivers it.
type Reply struct {
	Message mad.Message
	Cut     bool // see ErrCut
}

// Client queries the SA through one port. It is safe for concurrent use.
type Client struct {
	port  port.Port
	agent port.Agent
	cfg   Config

	mu       sync.Mutex
	sa       port.Addr
	pinned   bool // by SetSA
	closed   bool
	nextTID  uint32
	tries    map[uint32]try   // by the low TID bits
	shared   map[string]*call // by the request, without its TID
	lanes    [Lanes]lane
	turn     Lane
	window   list.List // the calls that hold a place in it, oldest first
	inFlight int       // those, and the ones that an automatic window has stopped counting
	repeats  repeats
	stats    counters
}

// New returns a client of the SA that p names. It looks at p again whenever the SA is
// silent, and so follows a new SM. Closing the client leaves p open.
func New(p port.Port, cfg Config) (*Client, error) {
	if cfg.Timeout <= 0 || cfg.Retries < 0 || cfg.Window < 0 || cfg.Queue < 1 {
		return nil, fmt.Errorf("SA client: the timeout and queue must be positive, and the window and retries not negative, not %+v", cfg)
	}
	c := &Client{
		port: p, cfg: cfg, nextTID: rand.Uint32(),
		tries: map[uint32]try{}, shared: map[string]*call{},
	}
	if err := c.locate(); err != nil {
		return nil, err
	}
	agent, err := p.Register(c.receive)
	if err != nil {
		return nil, fmt.Errorf("register an SA client on %s: %w", p.Name(), err)
	}
	c.agent = agent
	return c, nil
}

// locate takes the SA's address from the port, unless SetSA gave one.
func (c *Client) locate() error {
	c.mu.Lock()
	pinned := c.pinned
	c.mu.Unlock()
	if pinned {
		return nil
	}
	info, err := c.port.Info()
	if err != nil {
		return fmt.Errorf("find the SA of %s: %w", c.port.Name(), err)
	}
	if info.State != port.Active {
		info.SMLID = 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.pinned {
		c.sa = info.SA()
	}
	return nil
}

// SetSA directs all queries to addr from now on, those in flight included, unless they
// are only awaited in case of a late answer. With LID 0, new queries fail with ErrNoSA.
func (c *Client) SetSA(addr port.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	moved := addr.LID != c.sa.LID
	c.sa, c.pinned = addr, true
	if !moved {
		return
	}
	for _, k := range c.flying() {
		k.refusal = nil
		if c.isLeftOver(k) {
			c.void(k)
		} else {
			c.forget(k) // the former SA's answers count no more
			c.send(k)
		}
	}
}

// Do sends req, whose TID it ignores, and returns the response whatever its status.
// A cut table comes together with ErrCut.
func (c *Client) Do(ctx context.Context, req mad.Message) (mad.Message, error) {
	return c.DoWith(ctx, req, Options{})
}

// DoWith is Do with options.
func (c *Client) DoWith(ctx context.Context, req mad.Message, o Options) (mad.Message, error) {
	type result struct {
		m   mad.Message
		err error
	}
	done := make(chan result, 1)
	deliver := func(r Reply, err error) {
		if r.Cut {
			err = ErrCut
		}
		done <- result{bytes.Clone(r.Message), err}
	}
	q, err := c.Start(req, o, deliver)
	if errors.Is(err, ErrNoSA) && c.locate() == nil {
		q, err = c.Start(req, o, deliver)
	}
	if err != nil {
		return nil, err
	}
	select {
	case r := <-done:
		return r.m, r.err
	case <-ctx.Done():
		q.Cancel()
		return nil, context.Cause(ctx)
	}
}

// Close fails the queries that are under way with port.ErrClosed.
func (c *Client) Close() error {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil
	}
	c.closed = true
	calls := c.flying()
	for i := range c.lanes {
		for e := c.lanes[i].queue.Front(); e != nil; e = e.Next() {
			calls = append(calls, e.Value.(*call))
		}
	}
	var waiters []*Query
	for _, k := range calls {
		waiters = append(waiters, c.finish(k)...)
	}
	c.mu.Unlock()
	deliver(waiters, Reply{}, port.ErrClosed)
	return c.agent.Close()
}
