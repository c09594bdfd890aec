package subs

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Finding is what the SA's list of a port's subscriptions shows.
type Finding uint8

// The findings.
const (
	Intact  Finding = iota // it has ours, as far as can be seen
	Missing                // it lacks one of ours
	Refused                // the SA gave an error in its place
)

// Audit returns the query for the subscriptions of the port with the given GID, and a
// function that judges its response. With nothing subscribed, the query is nil.
func (m *Manager) Audit(gid mad.GID) (query mad.Message, judge func(sa.Reply) Finding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	expected := m.confirmed()
	if len(expected) == 0 {
		return nil, nil
	}
	query = mad.NewRequest(mad.GetTable, mad.AttrInformInfoRecord, mad.InformSubscriberGID,
		mad.InformInfoRecord{Subscriber: gid}.Append(nil))
	epoch := m.epoch
	return query, func(r sa.Reply) Finding {
		if status := r.Message.Status(); status != mad.StatusOK && status != mad.StatusNoRecords {
			return Refused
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
			// The rest of a cut table may have had it.
			if u.held && !listed[in.filter] && epoch == m.epoch && !r.Cut {
				return Missing
			}
		}
		return Intact
	}
}

// Renewals returns the requests that make the confirmed subscriptions again. An SA that still
// has them takes no harm, and one that has lost them unnoticed has them back.
func (m *Manager) Renewals() (requests []mad.Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for in := range m.confirmed() {
		requests = append(requests, in.request(true))
	}
	return requests
}

func (m *Manager) confirmed() map[interest]*upstream {
	held := map[interest]*upstream{}
	for in, u := range m.upstream {
		if u.held {
			held[in] = u
		}
	}
	return held
}
