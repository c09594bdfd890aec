// Package subs manages a port's subscriptions to notices. The SA sees one subscription
// for each distinct interest, however many local subscribers share it, and each Report
// goes on to the subscribers that the SA would have sent it to.
package subs

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// An SA tells subscriptions of one address apart by their filter and RespTime. Ours have
// RespTimes of their own, so that a trusted one is not merged with its untrusted twin,
// and so that they can be recognized among the port's InformInfoRecords.
const (
	respTime        = 17 // 0.54 s
	trustedRespTime = 18

	firstRetry = time.Second
	lastRetry  = time.Minute
)

// Config connects a Manager to its port. It calls Changed with no lock held, and never
// from within one of its own methods.
type Config struct {
	SA   *sa.Client
	Lane sa.Lane
	// Send sends a Report to a subscriber.
	Send func(m mad.Message, to port.Addr, timeout time.Duration)
	// Changed tells that the SA answered a subscription, or failed to.
	Changed func()
	// All replaces the untrusted interests with one wildcard.
	All bool
}

// interest is a filter, and the SM_Key that it was asked with.
type interest struct {
	filter mad.InformInfo
	smKey  uint64
}

func interestOf(info mad.InformInfo, smKey uint64) interest {
	info.Subscribe, info.QPN, info.RespTime = false, 0, respTime
	if smKey != 0 {
		info.RespTime = trustedRespTime
	}
	if info.GID != (mad.GID{}) {
		info.LIDBegin, info.LIDEnd = 0, 0
	} else if info.LIDBegin == mad.AnyLID {
		info.LIDEnd = 0
	}
	return interest{info, smKey}
}

func trapFilter(generic bool, trap mad.Trap) mad.InformInfo {
	return mad.InformInfo{LIDBegin: mad.AnyLID, Generic: generic, Type: mad.AnyType, Trap: trap, Producer: mad.AnyProducer}
}

// upstream is an interest's subscription at the SA.
type upstream struct {
	refs    int
	held    bool // the SA has confirmed it
	dirty   bool // the SA may have it
	busy    bool // a request is under way
	tried   bool // since the SA last lost our subscriptions
	putOff  bool // the SA's last answer was BUSY
	backoff time.Duration
	retry   *time.Timer // while backing off
	waiters []func(mad.Status, error)
}

// Manager is safe for concurrent use.
type Manager struct {
	cfg Config

	mu          sync.Mutex
	enabled     bool
	epoch       int // of the SA's memory
	upstream    map[interest]*upstream
	own         map[mad.Trap]bool
	subscribers map[subscription]*subscriber
	watchers    map[chan mad.Notice]struct{}
	reports     reportLog
	outboxes    map[endpoint]*outbox
	nextTID     uint32
	dropped     uint64
	quiet       []chan struct{} // closed once no request is under way
}

// New returns a manager that is not yet enabled.
func New(cfg Config) *Manager {
	return &Manager{
		cfg: cfg, upstream: map[interest]*upstream{}, own: map[mad.Trap]bool{},
		subscribers: map[subscription]*subscriber{}, watchers: map[chan mad.Notice]struct{}{},
		outboxes: map[endpoint]*outbox{}, nextTID: rand.Uint32(),
	}
}

// covering returns the interest under which the SA is asked for in.
func (m *Manager) covering(in interest) interest {
	if m.cfg.All && in.smKey == 0 {
		return interestOf(trapFilter(in.filter.Generic, mad.TrapAny), 0)
	}
	return in
}

// ref adds n references to an interest. The caller must sync it.
func (m *Manager) ref(in interest, n int) (interest, *upstream) {
	in = m.covering(in)
	u := m.upstream[in]
	if u == nil {
		u = &upstream{}
		m.upstream[in] = u
	}
	u.refs += n
	return in, u
}

// Want says whether the proxy itself needs a trap.
func (m *Manager) Want(trap mad.Trap, want bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.own[trap] == want {
		return
	}
	m.own[trap] = want
	n := -1
	if want {
		n = 1
	}
	m.sync(m.ref(interestOf(trapFilter(true, trap), 0), n))
}

// Holds reports whether the SA has confirmed a trap that the proxy wants, and if not,
// whether the first attempt is still under way.
func (m *Manager) Holds(trap mad.Trap) (held, pending bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	u := m.upstream[m.covering(interestOf(trapFilter(true, trap), 0))]
	if u == nil || !m.enabled || !m.own[trap] {
		return false, false
	}
	return u.held, !u.held && !u.tried
}

// Enable says whether Reports can reach the proxy. Without that it withdraws its
// subscriptions, but remembers who wants them. The channel is closed once the SA has
// answered the requests that this takes, or failed to.
func (m *Manager) Enable(on bool) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.enabled = on
	m.syncAll()
	done := make(chan struct{})
	m.quiet = append(m.quiet, done)
	m.noteQuiet()
	return done
}

// Lost subscribes again to everything, since the SA may have forgotten it.
func (m *Manager) Lost() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.epoch++
	for _, u := range m.upstream {
		u.held, u.tried = false, false
	}
	m.syncAll()
}

// Retry ends the backoff of failed subscriptions, since the SA answers again.
func (m *Manager) Retry() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.syncAll()
}

func (m *Manager) syncAll() {
	for in, u := range m.upstream {
		u.endBackoff()
		m.sync(in, u)
	}
}

func (u *upstream) endBackoff() {
	if u.retry != nil {
		u.retry.Stop()
		u.retry = nil
	}
}

// Counts returns the subscriptions at the SA, the local subscribers and watchers, and
// how many of those were dropped so far for not keeping up.
func (m *Manager) Counts() (subscriptions, subscribers int, dropped uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, u := range m.upstream {
		if u.held {
			subscriptions++
		}
	}
	return subscriptions, len(m.subscribers) + len(m.watchers), m.dropped
}

// Close drops the subscribers and ends the watches. Call Enable(false) first.
func (m *Manager) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ch := range m.watchers {
		m.unwatch(ch)
	}
	for to := range m.outboxes {
		m.closeOutbox(to)
	}
}
