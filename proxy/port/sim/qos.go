package sim

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// Link is the most that a route can carry. A zero field sets no limit.
type Link struct {
	MTU  mad.MTU
	Rate mad.Rate
}

// within returns l, lowered to limit.
func (l Link) within(limit Link) Link {
	if limit.MTU != 0 {
		l.MTU = min(l.MTU, limit.MTU)
	}
	if limit.Rate != 0 && limit.Rate.Mbps() < l.Rate.Mbps() {
		l.Rate = limit.Rate
	}
	return l
}

// QoSRule is a rule of the SA's QoS policy. A condition left zero always holds; any
// other holds only for a query that has the component.
type QoSRule struct {
	FirstID, LastID mad.ServiceID // a range; without LastID, just FirstID
	Class           mad.QoSClass
	PKey            mad.PKey

	SL    mad.SL
	Limit Link
}

// SetQoS switches QoS on or off, and replaces the policy. The first rule that matches a
// query decides. As with OpenSM, no notice tells of it.
func (f *Fabric) SetQoS(on bool, rules ...QoSRule) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.subnet.qos, f.subnet.qosRules = on, slices.Clone(rules)
}

func (s *subnet) qosLevel(q *pathQuery) (QoSRule, bool) {
	if s.qos {
		for _, r := range s.qosRules {
			if r.matches(q) {
				return r, true
			}
		}
	}
	return QoSRule{}, false
}

func (r QoSRule) matches(q *pathQuery) bool {
	last := max(r.FirstID, r.LastID)
	return (last == 0 || q.mask.Has(mad.PathServiceID) && q.ServiceID >= r.FirstID && q.ServiceID <= last) &&
		(r.Class == 0 || q.mask.Has(mad.PathQoSClass) && q.QoSClass == r.Class) &&
		(r.PKey == 0 || q.mask.Has(mad.PathPKey) && q.PKey.Partition() == r.PKey.Partition())
}
