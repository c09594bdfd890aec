package voucher

import (
	"context"
	"crypto/ed25519"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	checkInPeriod = time.Minute // of a node that has no queries
	firstBackoff  = time.Second
	longestBusy   = 8 * time.Second // the back-off's limit while queries come
)

// Client keeps a node supplied with vouchers. Its methods are safe for concurrent use,
// and only Close and Fetch wait for anything.
type Client struct {
	cfg    Config
	renew  chan struct{}
	moved  chan struct{} // the port, its SM or the Master has changed
	cancel context.CancelFunc
	done   chan struct{}

	// These belong to the client's goroutine.
	line      *line
	locator   locator
	documents documents
	last      mad.Voucher
	lastAsked time.Time
	signer    ed25519.PublicKey // of the last voucher
	form      mad.Attr          // of the request that was answered last, or 0
	reported  time.Time         // when this master last got a report

	mu     sync.Mutex
	info   port.Info
	status Status
	next   *Master   // until the goroutine has taken it
	master port.Addr // that gave the last voucher
}

// New registers the master's class on p. The client first asks after SetPort.
func New(p port.Port, cfg Config) (*Client, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	l, err := openLine(p, cfg.Keys)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &Client{
		cfg: cfg, renew: make(chan struct{}, 1), moved: make(chan struct{}, 1), cancel: cancel, done: make(chan struct{}),
		line: l, locator: locator{addresses: cfg.Addresses, sa: cfg.SA},
	}
	go c.run(ctx)
	return c, nil
}

// Renew asks for a voucher, unless a request is under way. It is cheap enough for every
// hit. While the master is away it only keeps the client's own attempts frequent, and
// nothing is delivered in return.
func (c *Client) Renew() { signal(c.renew) }

// SetPort gives the port's state, with the real SM's LID. If that or the port's own
// address has changed, the client looks for the master again and asks at once.
func (c *Client) SetPort(info port.Info) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.info
	c.info = info
	if old.State != info.State || old.LID != info.LID || old.GID != info.GID || old.SA() != info.SA() {
		signal(c.moved)
	}
}

// SetMaster replaces the keys and the addresses, and has the client ask at once. What the master
// has said so far stands, unless the key that it signed with is not among the new ones.
func (c *Client) SetMaster(m Master) error {
	if err := m.check(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next = &m
	signal(c.moved)
	return nil
}

// relocate follows a call of SetPort or SetMaster.
func (c *Client) relocate() {
	c.locator.forget()
	c.line.abandon()
	c.mu.Lock()
	next := c.next
	c.next = nil
	c.mu.Unlock()
	if next == nil {
		return
	}
	c.line.keys, c.locator = slices.Clone(next.Keys), locator{addresses: next.Addresses, sa: c.cfg.SA}
	if !slices.ContainsFunc(next.Keys, func(key ed25519.PublicKey) bool { return key.Equal(c.signer) }) {
		c.last = mad.Voucher{}
		c.documents.want(c.last, time.Now())
		c.passRulesOn()
	}
}

func (c *Client) passRulesOn() {
	if c.documents.rules.deliver() && c.cfg.Rules != nil {
		c.cfg.Rules(c.documents.text)
	}
}

// Status returns the state and the counters.
func (c *Client) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.status
	s.Forged, s.Replayed, s.Malformed = c.line.forged.Load(), c.line.replayed.Load(), c.line.malformed.Load()
	return s
}

// Close stops the client. It waits for a callback that is running, and none follows.
func (c *Client) Close() error {
	c.cancel()
	<-c.done
	return c.line.agent.Close()
}

func (c *Client) run(ctx context.Context) {
	defer close(c.done)
	var backoff time.Duration // zero while the master answers
	for c.pause(ctx, backoff) {
		v, err := c.attempt(ctx)
		if ctx.Err() != nil {
			return
		}
		drain(c.renew) // those calls share this attempt
		wasAway := backoff > 0
		backoff = min(max(2*backoff, firstBackoff), longestBusy)
		if err == nil {
			backoff = 0
		}
		c.record(err)
		if err == nil || !wasAway {
			c.cfg.Deliver(v)
		}
	}
}

// pause waits until the next attempt is due, and reports false if the client is closed.
func (c *Client) pause(ctx context.Context, backoff time.Duration) bool {
	renew, period := c.renew, checkInPeriod
	if backoff > 0 {
		renew, period = nil, backoff
	}
	timer := time.NewTimer(jitter(period))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-c.moved:
			c.relocate()
			return true
		case <-renew:
			return true
		case r := <-c.line.replies:
			if c.takeLate(r) && backoff == 0 {
				return true
			}
		case <-timer.C:
			if renew != nil || backoff < longestBusy {
				return true
			}
			// The master has been away for a while. Try again only for a query, or to check in.
			renew = c.renew
			timer.Reset(jitter(checkInPeriod - backoff))
		}
	}
}

// takeLate takes a reply that no attempt waits for, and reports whether it is a document.
func (c *Client) takeLate(m mad.Message) bool {
	if m.Attr() == mad.AttrDocument {
		return c.takeDocument(m)
	}
	c.line.verify(m)
	return false
}

func (c *Client) takeDocument(m mad.Message) bool {
	d, ok := c.line.document(m)
	return ok && c.documents.take(d)
}

func (c *Client) record(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.status
	s.LID, s.Vouched, s.Problem = c.locator.last, err == nil, ""
	forged := c.line.forged.Load()
	s.Rules, s.Classes = c.documents.rules.held, c.documents.classes.held
	s.WrongKey, s.Forged = err != nil && forged > s.Forged, forged
	if err != nil {
		s.Problem = err.Error()
		s.Failures++
		return
	}
	c.master = c.locator.chosen
	s.Vouchers++
	s.Last, s.FullCoverage, s.Ports = c.lastAsked, c.last.FullCoverage, int(c.last.Ports)
	s.HasClasses = c.last.Classes != mad.Digest{}
}

// Probe asks the master once on behalf of a port, without Config's callbacks. It
// returns the client's status after that, and why there was no voucher.
func Probe(ctx context.Context, p port.Port, info port.Info, cfg Config) (Status, error) {
	delivered := make(chan struct{}, 1)
	cfg.Report, cfg.Rules = nil, nil
	cfg.Deliver = func(*Voucher) { signal(delivered) }
	c, err := New(p, cfg)
	if err != nil {
		return Status{}, err
	}
	defer c.Close()
	c.SetPort(info)
	c.Renew()
	select {
	case <-ctx.Done():
		return Status{}, context.Cause(ctx)
	case <-delivered:
	}
	s := c.Status()
	if !s.Vouched {
		return s, errors.New(s.Problem)
	}
	return s, nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func drain(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// jitter returns between three and five quarters of d.
func jitter(d time.Duration) time.Duration { return d*3/4 + rand.N(d/2) }
