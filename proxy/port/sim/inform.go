package sim

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// maxSubscriptions bounds the subscriptions that the SA holds for one port.
const maxSubscriptions = 1024

// subscription is identified by all of it: the source address and the filter.
type subscription struct {
	to   port.Addr
	info mad.InformInfo
}

func (s *subnet) inform(q query, records *table) mad.Status {
	info, _ := mad.ParseInformInfo(q.Data()) // a MAD is long enough
	const subscribeByte = 23
	if q.Data()[subscribeByte] > 1 || info.Generic && info.Trap.IsSecurity() && q.SMKey() != s.key {
		return mad.StatusInvalidRequest
	}
	n, sub := q.requester, subscription{q.from, info}
	sub.info.Subscribe = true
	if info.Subscribe {
		sub.info.QPN = q.from.QP // so whoever unsubscribes must name that QP
	}
	switch i := slices.Index(n.subscriptions, sub); {
	case info.Subscribe && !s.maySubscribe(n, info), !info.Subscribe && i < 0:
		return mad.StatusInvalidRequest
	case i < 0 && len(n.subscriptions) >= maxSubscriptions:
		return mad.StatusNoResources
	case q.dryRun:
	case !info.Subscribe:
		n.subscriptions = slices.Delete(n.subscriptions, i, i+1)
	case i < 0:
		n.subscriptions = append(n.subscriptions, sub)
	}
	records.add(info.Append(records.data))
	return mad.StatusOK
}

// maySubscribe reports whether n shares a partition with each issuer that info names.
func (s *subnet) maySubscribe(n *node, info mad.InformInfo) bool {
	if info.GID != (mad.GID{}) {
		issuer := s.byGID(info.GID)
		return issuer != nil && n.sees(issuer)
	}
	if info.LIDBegin == mad.AnyLID {
		return true
	}
	lids := len(s.blocks) << s.lmc
	for lid := int(info.LIDBegin); lid <= int(max(info.LIDBegin, info.LIDEnd)) && lid < lids; lid++ {
		if issuer := s.byLID(mad.LID(lid)); issuer != nil && !n.sees(issuer) {
			return false
		}
	}
	return int(info.LIDBegin) < lids
}

func (s *subnet) informRecords(q query, records *table) mad.Status {
	template, _ := mad.ParseInformInfoRecord(q.Data()) // a MAD is long enough
	nodes, _ := s.end(q.Mask().Has(mad.InformSubscriberGID), template.Subscriber, false, 0)
	for i := range nodes {
		n := &nodes[i]
		if !n.known || !q.requester.sees(n) {
			continue
		}
		for _, sub := range n.subscriptions {
			if q.SMKey() != s.key {
				sub.info.QPN = 0
			}
			records.add(mad.InformInfoRecord{Subscriber: n.gid(), Info: sub.info}.Append(records.data))
		}
	}
	return mad.StatusOK
}

// audience returns an address for each subscription that the notice is reported to.
func (s *subnet) audience(notice mad.Notice) (to []port.Addr) {
	about, ok := notice.Subject()
	if !ok {
		about = notice.IssuerGID
	}
	subject := s.everByGID(about)
	for i := range s.nodes {
		for _, sub := range s.nodes[i].subscriptions {
			if !sub.info.Matches(notice) {
				continue
			}
			if n := s.byLID(sub.to.LID); n != nil && (subject == nil || n.sees(subject)) {
				to = append(to, sub.to)
			}
		}
	}
	return to
}
