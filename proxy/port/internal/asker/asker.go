// Package asker makes an agent whose lost requests hold up no others.
//
// Since 2025, Linux lets an agent await only so many of the SA's answers. It keeps further
// requests back until one is answered or times out, and a request can be cancelled only by
// closing its agent. A slow SA's answers are worth a long wait, so in an outage one agent
// would soon be jammed for minutes. An asker moves on to a new agent instead.
package asker

import (
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// maxAgents bounds the agents of one asker. Beyond it, the oldest requests are given up.
const maxAgents = 64

// Opener registers an agent without methods.
type Opener func(port.Handler) (port.Agent, error)

type asker struct {
	open  Opener
	limit int

	handling sync.Mutex // the handler takes one message at a time
	handler  port.Handler

	mu      sync.Mutex
	members []*member // the last one takes new requests; none once closed
	closing sync.WaitGroup
}

// member is one of an asker's agents.
type member struct {
	port.Agent
	// unanswered includes the requests that have timed out, since the kernel's timers may be late.
	unanswered int
	deadline   time.Time   // the latest of its requests'
	expiry     *time.Timer // set for the deadline once it takes no more requests
}

// New returns an agent that sends through as many of open's as it takes for none to await
// more than limit answers.
func New(open Opener, limit int, h port.Handler) (port.Agent, error) {
	a := &asker{open: open, limit: limit, handler: h}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.add(); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *asker) add() (err error) {
	m := new(member)
	if m.Agent, err = a.open(func(p port.Packet) { a.receive(m, p) }); err == nil {
		a.members = append(a.members, m)
	}
	return err
}

func (a *asker) newest() *member { return a.members[len(a.members)-1] }

// Send implements [port.Agent].
func (a *asker) Send(message mad.Message, to port.Addr, timeout time.Duration) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.members) == 0 {
		return port.ErrClosed
	}
	// If no agent can be added, the request has to wait in the kernel.
	if full := a.newest(); full.unanswered >= a.limit && a.add() == nil {
		a.retire(full)
	}
	m := a.newest()
	if err := m.Send(message, to, timeout); err != nil || timeout <= 0 {
		return err
	}
	m.unanswered++
	if deadline := time.Now().Add(timeout); deadline.After(m.deadline) {
		m.deadline = deadline
	}
	return nil
}

// retire keeps a full agent only for the answers that may still come.
func (a *asker) retire(m *member) {
	m.expiry = time.AfterFunc(time.Until(m.deadline), func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.drop(m)
	})
	if len(a.members) > maxAgents {
		a.drop(a.members[0])
	}
}

// drop closes an agent in the background: that waits for the handler, which may be the caller.
func (a *asker) drop(m *member) {
	i := slices.Index(a.members, m)
	if i < 0 {
		return
	}
	a.members = slices.Delete(a.members, i, i+1)
	if m.expiry != nil {
		m.expiry.Stop()
	}
	a.closing.Go(func() { m.Close() })
}

func (a *asker) receive(m *member, p port.Packet) {
	a.mu.Lock()
	m.unanswered--
	if m.unanswered == 0 && m.expiry != nil {
		a.drop(m)
	}
	a.mu.Unlock()

	a.handling.Lock()
	defer a.handling.Unlock()
	a.handler(p)
}

// LastSegment implements [port.Agent].
func (a *asker) LastSegment(tid mad.TID) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.members {
		if last := m.LastSegment(tid); !last.IsZero() {
			return last
		}
	}
	return time.Time{}
}

// Close implements [port.Agent].
func (a *asker) Close() error {
	a.mu.Lock()
	for len(a.members) > 0 {
		a.drop(a.newest())
	}
	a.mu.Unlock()
	a.closing.Wait()
	return nil
}
