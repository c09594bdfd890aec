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

func (m *Manager) request(in interest, u *upstream, subscribe bool) {
	info := in.filter
	// The SA overwrites the QPN when subscribing, and wants it back when unsubscribing.
	info.Subscribe, info.QPN = subscribe, port.GSIQP
	req := mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, info.Append(nil))
	req.SetSMKey(in.smKey)
	u.busy, u.held, u.dirty = true, false, subscribe
	if !subscribe {
		u.tried = false
	}
	epoch := m.epoch
	done := func(r sa.Reply, err error) { m.answered(in, u, subscribe, epoch, r, err) }
	if _, err := m.cfg.SA.Start(req, sa.Options{Lane: m.cfg.Lane}, done); err != nil {
		go done(sa.Reply{}, err)
	}
}

func (m *Manager) answered(in interest, u *upstream, subscribe bool, epoch int, r sa.Reply, err error) {
	var status mad.Status
	if err == nil {
		status = r.Message.Status()
	}
	m.mu.Lock()
	u.busy = false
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

// Audit returns the query for the subscriptions of the port with the given GID, and a
// function that says whether its response shows that the SA has lost one of ours.
// With nothing subscribed, the query is nil.
func (m *Manager) Audit(gid mad.GID) (query mad.Message, lost func(sa.Reply) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	expected := map[interest]*upstream{}
	for in, u := range m.upstream {
		if u.held {
			expected[in] = u
		}
	}
	if len(expected) == 0 {
		return nil, nil
	}
	query = mad.NewRequest(mad.GetTable, mad.AttrInformInfoRecord, mad.InformSubscriberGID,
		mad.InformInfoRecord{Subscriber: gid}.Append(nil))
	epoch := m.epoch
	return query, func(r sa.Reply) bool {
		if status := r.Message.Status(); status != mad.StatusOK && status != mad.StatusNoRecords {
			return false
		}
		listed := map[mad.InformInfo]bool{}
		for b := range r.Message.Records() {
			if record, err := mad.ParseInformInfoRecord(b); err == nil {
				filter := interestOf(record.Info, 0).filter
				filter.RespTime = record.Info.RespTime
				listed[filter] = true
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		for in, u := range expected {
			if u.held && !listed[in.filter] {
				return epoch == m.epoch && !r.Cut // the rest of a cut table may have had it
			}
		}
		return false
	}
}
