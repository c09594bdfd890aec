package steer

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
)

// maxSubscriptions bounds each table of a subscriberList. What it forgets is not held back.
const maxSubscriptions = 1024

// subscriberList knows which of the port's clients are subscribed at the SA as well as at the
// proxy. A heavy sweep points the port at the SM and tells clients to register again, so one
// with a QP of its own, such as srp_daemon, subscribes there before the port is steered again.
// Only that QP could end the subscription.
//
// An SA shows the QP of a subscription only to those with its key. Without that, a
// subscription is a client's if it appeared after the client's at the proxy: an older one
// may be a dead program's. In doubt a client gets a notice twice, rather than never.
type subscriberList struct {
	mu      sync.Mutex
	clients *simplelru.LRU[subscription, *standing]
	own     *simplelru.LRU[mad.InformInfo, struct{}] // filters that the proxy gave the SA
}

type subscription struct {
	qp     mad.QPN
	filter mad.InformInfo
}

// standing is what the SA's lists have shown of a client's subscription.
type standing struct {
	counted bool
	others  int // the fewest subscriptions with its filter that the SA has listed
	atSA    bool
}

func newSubscriberList() *subscriberList {
	// These fail only for a size below 1.
	clients, _ := simplelru.NewLRU[subscription, *standing](maxSubscriptions, nil)
	own, _ := simplelru.NewLRU[mad.InformInfo, struct{}](maxSubscriptions, nil)
	return &subscriberList{clients: clients, own: own}
}

func filterOf(info mad.InformInfo) mad.InformInfo {
	info.Subscribe, info.QPN = false, 0
	return info
}

// noteClient takes a client's Set(InformInfo) at the proxy.
func (l *subscriberList) noteClient(qp mad.QPN, info mad.InformInfo) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := subscription{qp, filterOf(info)}
	_, known := l.clients.Get(key)
	if !info.Subscribe {
		l.clients.Remove(key)
	} else if !known {
		l.clients.Add(key, new(standing))
	}
}

// noteOwn takes the proxy's Set(InformInfo) at the SA.
func (l *subscriberList) noteOwn(info mad.InformInfo) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.own.Add(filterOf(info), struct{}{})
}

func (l *subscriberList) empty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clients.Len() == 0
}

// compare takes the SA's list of the port's subscriptions, and reports whether it shows a
// client's for the first time.
func (l *subscriberList) compare(listed []mad.InformInfo) (news bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := map[subscription]int{} // under QP 0 where the SA hides it
	for _, info := range listed {
		count[subscription{info.QPN, filterOf(info)}]++
	}
	keys, standings := l.clients.Keys(), l.clients.Values()
	for i, s := range standings {
		if hidden := count[subscription{filter: keys[i].filter}]; !s.counted || hidden < s.others {
			s.counted, s.others = true, hidden
		}
	}
	for i, s := range standings {
		// Each client that came no earlier could have made a new subscription.
		candidates := 0
		for j, other := range standings {
			if keys[j].filter == keys[i].filter && other.others >= s.others {
				candidates++
			}
		}
		added := count[subscription{filter: keys[i].filter}] - s.others
		atSA := count[keys[i]] > 0 || added >= candidates && !l.own.Contains(keys[i].filter)
		news = news || atSA && !s.atSA
		s.atSA = atSA
	}
	return news
}

// doubt is for when the SA gives no list.
func (l *subscriberList) doubt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.clients.Values() {
		s.atSA = false
	}
}

// hearsFromSA reports whether the SA itself sends the notice to the QP.
func (l *subscriberList) hearsFromSA(qp mad.QPN, n mad.Notice) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range l.clients.Keys() {
		if s, _ := l.clients.Peek(key); s.atSA && key.qp == qp && key.filter.Matches(n) {
			return true
		}
	}
	return false
}
