package subs

import (
	"errors"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// MaxSubscribers bounds the subscriptions of local clients.
	MaxSubscribers = 256
	maxWatchers    = 1024
	watchQueue     = 256
)

var (
	// ErrNoReports means that another program receives the port's Reports.
	ErrNoReports = errors.New("the proxy does not hold the port's Report method")
	// ErrTooManyWatchers means what it says.
	ErrTooManyWatchers = errors.New("too many programs are watching notices already")
)

// endpoint is a subscriber's address. Local ones have LID 0, and so survive a new LID.
type endpoint struct {
	lid  mad.LID
	qp   mad.QPN
	guid mad.GUID // from the GRH: the functions of one adapter share a LID
}

func endpointOf(from port.Addr, local bool) endpoint {
	if local {
		return endpoint{qp: from.QP}
	}
	return endpoint{from.LID, from.QP, from.GRH.GID.GUID()}
}

// subscription is what the SA would tell a client's subscriptions apart by.
type subscription struct {
	to       endpoint
	filter   mad.InformInfo
	respTime uint8
}

type subscriber struct {
	addr      port.Addr
	interest  interest
	confirmed bool
}

// Inform handles a client's Set(InformInfo) as the SA would. It returns the response if
// that is known at once. If later is true, done gets it, or nil for the SA's silence.
// With neither, the request is not the manager's, and should be relayed.
func (m *Manager) Inform(req mad.Message, from port.Addr, local bool, done func(mad.Message)) (resp mad.Message, later bool) {
	info, err := mad.ParseInformInfo(req.Data())
	in := interestOf(info, req.SMKey())
	key := subscription{endpointOf(from, local), interestOf(info, 0).filter, info.RespTime}

	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.subscribers[key]
	switch {
	case !m.enabled && (s == nil || info.Subscribe):
		return nil, false
	case err != nil || req.Data()[subscribeAt] > 1 || info.Generic && info.Trap.IsSecurity() && in.smKey == 0:
		return req.AppendError(nil, mad.StatusInvalidRequest), false
	case !info.Subscribe && (s == nil || info.QPN != from.QP):
		return respond(req, mad.StatusInvalidRequest), false
	case !info.Subscribe:
		m.remove(key)
		return respond(req, mad.StatusOK), false
	case s != nil && s.interest == in && s.confirmed:
		return respond(req, mad.StatusOK), false
	case s == nil && len(m.subscribers) >= MaxSubscribers:
		return respond(req, mad.StatusNoResources), false
	}
	at, u := m.ref(in, 1)
	m.remove(key)
	s = &subscriber{addr: from, interest: in, confirmed: u.held}
	m.subscribers[key] = s
	if u.held {
		return respond(req, mad.StatusOK), false
	}
	// Only the SA can judge an SM_Key, or a filter's GID and LIDs.
	u.waiters = append(u.waiters, func(status mad.Status, err error) {
		m.mu.Lock()
		if s.confirmed = err == nil && status == mad.StatusOK; !s.confirmed && m.subscribers[key] == s {
			m.remove(key)
		}
		m.mu.Unlock()
		if err != nil {
			done(nil)
		} else {
			done(respond(req, status))
		}
	})
	u.endBackoff()
	m.sync(at, u)
	return nil, true
}

// subscribeAt is the place of the Subscribe field in an InformInfo.
const subscribeAt = 23

func respond(req mad.Message, status mad.Status) mad.Message {
	if status == mad.StatusOK {
		return req.AppendReply(nil, mad.InformInfoSize, req.Data()[:mad.InformInfoSize])
	}
	resp := req.AppendError(nil, status)
	resp.Data()[subscribeAt] = 0
	return resp
}

func (m *Manager) remove(key subscription) {
	if s := m.subscribers[key]; s != nil {
		delete(m.subscribers, key)
		m.sync(m.ref(s.interest, -1))
	}
}

// Relocate tells the manager the local port's new LID.
func (m *Manager) Relocate(lid mad.LID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, s := range m.subscribers {
		if key.to.lid == 0 {
			s.addr.LID = lid
		}
	}
}

var watchInterest = interestOf(trapFilter(true, mad.TrapAny), 0)

// Watch returns a channel of all generic notices but the security traps. It is closed by
// stop, by Close, and when its reader falls too far behind. ready gets the outcome of the
// first attempt to subscribe; later ones go on regardless.
func (m *Manager) Watch() (notices <-chan mad.Notice, ready <-chan mad.Status, stop func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !m.enabled:
		return nil, nil, nil, ErrNoReports
	case len(m.watchers) >= maxWatchers:
		return nil, nil, nil, ErrTooManyWatchers
	}
	ch, outcome := make(chan mad.Notice, watchQueue), make(chan mad.Status, 1)
	m.watchers[ch] = struct{}{}
	at, u := m.ref(watchInterest, 1)
	if u.held {
		outcome <- mad.StatusOK
	} else {
		u.waiters = append(u.waiters, func(status mad.Status, _ error) { outcome <- status })
		u.endBackoff()
		m.sync(at, u)
	}
	return ch, outcome, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.unwatch(ch)
	}, nil
}

func (m *Manager) unwatch(ch chan mad.Notice) {
	if _, ok := m.watchers[ch]; ok {
		delete(m.watchers, ch)
		close(ch)
		m.sync(m.ref(watchInterest, -1))
	}
}
