package subs

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// A Report is tried as often as OpenSM tries it. A subscriber that acknowledges
	// nothing for deadAfter Reports in a row is dead.
	reportTries   = 4
	reportTimeout = 200 * time.Millisecond
	deadAfter     = 3
	outboxSize    = 1024

	// An SA's retries of a Report, and its copies for overlapping subscriptions, arrive
	// within this time.
	copyWindow = 2 * time.Second
	logSize    = 4096
)

// reportLog tells a new event from another copy of an old one.
type reportLog struct {
	tids   *simplelru.LRU[sentReport, time.Time]
	events *simplelru.LRU[mad.Notice, event]
}

type sentReport struct {
	tid    mad.TID
	notice mad.Notice
}

type event struct {
	at     time.Time
	copies int // still to come
}

// isNew logs a Report of an event that the SA sends once for each of so many
// subscriptions. Equal notices beyond that number are the event happening again.
func (l *reportLog) isNew(tid mad.TID, n mad.Notice, subscriptions int) bool {
	if l.tids == nil {
		l.tids, _ = simplelru.NewLRU[sentReport, time.Time](logSize, nil)
		l.events, _ = simplelru.NewLRU[mad.Notice, event](logSize, nil)
	}
	now := time.Now()
	if at, ok := l.tids.Peek(sentReport{tid, n}); ok && now.Sub(at) < lastRetry {
		return false
	}
	l.tids.Add(sentReport{tid, n}, now)
	if e, ok := l.events.Peek(n); ok && e.copies > 0 && now.Sub(e.at) < copyWindow {
		l.events.Add(n, event{e.at, e.copies - 1})
		return false
	}
	if subscriptions > 1 {
		l.events.Add(n, event{now, subscriptions - 1})
	}
	return true
}

// Report passes a notice from the SA on to those who want it, unless it is a copy.
func (m *Manager) Report(tid mad.TID, n mad.Notice) (isNew bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	matching := 0
	for in, u := range m.upstream {
		if u.held && in.filter.Matches(n) {
			matching++
		}
	}
	if !m.reports.isNew(tid, n, matching) {
		return false
	}
	secret := n.Generic && n.Trap.IsSecurity()
	targets := map[endpoint]port.Addr{}
	for key, s := range m.subscribers {
		if s.confirmed && key.filter.Matches(n) && (!secret || s.interest.smKey != 0) {
			targets[key.to] = s.addr
		}
	}
	for to, addr := range targets {
		m.post(to, addr, n)
	}
	if secret || !n.Generic {
		return true
	}
	for ch := range m.watchers {
		select {
		case ch <- n:
		default:
			m.dropped++
			m.unwatch(ch)
		}
	}
	return true
}

// outbox is the Reports on their way to one endpoint. They go one at a time, so that a
// retry cannot put a port's leaving after its return.
type outbox struct {
	addr     port.Addr
	queue    []mad.Notice
	tid      uint32 // of the queue's head
	tries    int
	failures int // Reports given up in a row
	timer    *time.Timer
}

func (m *Manager) post(to endpoint, addr port.Addr, n mad.Notice) {
	o := m.outboxes[to]
	if o == nil {
		o = &outbox{}
		m.outboxes[to] = o
	}
	// The local QP1's Reports come to the proxy itself, so that subscriber can get none.
	if len(o.queue) == outboxSize || to == (endpoint{qp: port.GSIQP}) {
		m.bury(to)
		return
	}
	o.addr, o.queue = addr, append(o.queue, n)
	if len(o.queue) == 1 {
		m.sendHead(to, o)
	}
}

func (m *Manager) sendHead(to endpoint, o *outbox) {
	if o.tries++; o.tries == 1 {
		m.nextTID++
		o.tid = m.nextTID
	}
	report := mad.NewRequest(mad.Report, mad.AttrNotice, 0, o.queue[0].Append(nil))
	report.SetTID(mad.TID(o.tid))
	// The port must be done with this TID before a retry uses it again.
	m.cfg.Send(report, o.addr, reportTimeout*3/4)
	var timer *time.Timer
	timer = time.AfterFunc(reportTimeout, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		switch {
		case o.timer != timer:
		case o.tries < reportTries:
			m.sendHead(to, o)
		case o.failures+1 < deadAfter:
			o.failures++
			m.next(to, o)
		default:
			m.bury(to)
		}
	})
	o.timer = timer
}

func (m *Manager) next(to endpoint, o *outbox) {
	o.timer.Stop()
	o.timer, o.tries, o.queue = nil, 0, slices.Delete(o.queue, 0, 1)
	if len(o.queue) > 0 {
		m.sendHead(to, o)
	} else if o.failures == 0 || !m.subscribed(to) {
		delete(m.outboxes, to)
	}
}

func (m *Manager) subscribed(to endpoint) bool {
	for key := range m.subscribers {
		if key.to == to {
			return true
		}
	}
	return false
}

// Acknowledged takes a subscriber's ReportResp.
func (m *Manager) Acknowledged(tid mad.TID, from port.Addr, local bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	to := endpointOf(from, local)
	if o := m.outboxes[to]; o != nil && len(o.queue) > 0 && o.tid == uint32(tid) {
		o.failures = 0
		m.next(to, o)
	}
}

// bury drops all subscriptions of a dead endpoint.
func (m *Manager) bury(to endpoint) {
	m.closeOutbox(to)
	for key := range m.subscribers {
		if key.to == to {
			m.dropped++
			m.remove(key)
		}
	}
}

func (m *Manager) closeOutbox(to endpoint) {
	if o := m.outboxes[to]; o != nil && o.timer != nil {
		o.timer.Stop()
		o.timer = nil
	}
	delete(m.outboxes, to)
}
