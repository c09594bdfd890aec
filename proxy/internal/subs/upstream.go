package subs

import (
	"math/rand/v2"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// sync takes the next step towards the SA holding in exactly while it is wanted.
func (m *Manager) sync(in interest, u *upstream) {
	wanted := m.enabled && u.refs > 0
	if !wanted {
		u.endBackoff()
	}
	switch {
	case u.busy:
	case wanted && !u.held && u.retry == nil:
		m.request(in, u, true)
	case !wanted && u.dirty:
		m.request(in, u, false)
	case u.refs == 0:
		delete(m.upstream, in)
	}
}

func (in interest) request(subscribe bool) mad.Message {
	info := in.filter
	// The SA overwrites the QPN when subscribing, and wants it back when unsubscribing.
	info.Subscribe, info.QPN = subscribe, port.GSIQP
	req := mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, info.Append(nil))
	req.SetSMKey(in.smKey)
	return req
}

func (m *Manager) request(in interest, u *upstream, subscribe bool) {
	u.busy, u.held, u.dirty = true, false, subscribe
	if !subscribe {
		u.tried = false
	}
	epoch := m.epoch
	done := func(r sa.Reply, err error) { m.answered(in, u, subscribe, epoch, r, err) }
	o := sa.Options{Lane: m.cfg.Lane}
	if u.putOff && subscribe && len(u.waiters) == 0 {
		o.Retries = -1 // an SA that stays busy gets one try for each backoff
	}
	if _, err := m.cfg.SA.Start(in.request(subscribe), o, done); err != nil {
		go done(sa.Reply{}, err)
	}
}

func (m *Manager) answered(in interest, u *upstream, subscribe bool, epoch int, r sa.Reply, err error) {
	var status mad.Status
	if err == nil {
		status = r.Message.Status()
	}
	m.mu.Lock()
	u.busy, u.putOff = false, status&mad.StatusBusy != 0
	var waiters []func(mad.Status, error)
	// A failed withdrawal is not repeated: the SA is gone, or never had the subscription.
	if subscribe && epoch == m.epoch {
		u.tried, u.held, u.dirty = true, err == nil && status == mad.StatusOK, status == mad.StatusOK
		waiters, u.waiters = u.waiters, nil
		if u.held {
			u.backoff = 0
		} else {
			m.backOff(in, u)
		}
	} else if !m.enabled {
		waiters, u.waiters, err = u.waiters, nil, ErrNoReports
	} else if u.refs == 0 {
		// They have unsubscribed again, so no request will be made that could answer them.
		waiters, u.waiters, status, err = u.waiters, nil, mad.StatusOK, nil
	}
	m.sync(in, u)
	m.noteQuiet()
	m.mu.Unlock()
	for _, w := range waiters {
		w(status, err)
	}
	m.cfg.Changed()
}

func (m *Manager) backOff(in interest, u *upstream) {
	u.backoff = min(max(firstRetry, 2*u.backoff), lastRetry)
	var timer *time.Timer
	timer = time.AfterFunc(u.backoff/2+rand.N(u.backoff), func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if u.retry == timer {
			u.retry = nil
			m.sync(in, u)
		}
	})
	u.retry = timer
}

func (m *Manager) noteQuiet() {
	for _, u := range m.upstream {
		if u.busy {
			return
		}
	}
	for _, ch := range m.quiet {
		close(ch)
	}
	m.quiet = nil
}
