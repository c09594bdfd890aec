package store

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// Plan is how a path query is answered: under which key, and what is done to the answer.
type Plan struct {
	Key    cache.Key
	Asked  cache.Class // what to ask the SA, where the key leaves it out
	spread bool
	local  *policy.QoS // to apply to the paths
}

const mappedComponents = mad.PathSL | mad.PathMTUSelector | mad.PathMTU | mad.PathRateSelector | mad.PathRate

// Plan sets p to the plan for req, and reports whether its answer may be cached.
func (s *Store) Plan(p *Plan, req mad.Message, d *policy.Decision) bool {
	return s.plan(p, req, d, s.view.Classes)
}

func (s *Store) plan(p *Plan, req mad.Message, d *policy.Decision, classes *mad.Classes) bool {
	if p.Key.Set(req) != "" {
		return false
	}
	p.Asked, p.local = p.Key.Class(), nil
	if p.Key.IsNode() {
		p.spread = false
		return true
	}
	if s.view.QoS == QoSOff {
		// Neither field matters to the SA. Asking with a zero would hide whether it echoes it.
		p.Asked.ServiceID, p.Asked.QoSClass = max(1, p.Asked.ServiceID), max(1, p.Asked.QoSClass)
		p.Key.SetClass(cache.Class{})
	} else if s.view.QoS == QoSOn {
		if d.QoS != nil {
			p.localQoS(d.QoS)
		}
		if classes != nil {
			p.Asked = cache.Class{ServiceID: classes.ServiceID(p.Asked.ServiceID), QoSClass: classes.QoSClass(p.Asked.QoSClass)}
			p.Key.SetClass(p.Asked)
		}
	}
	p.spread = d.Spread && s.view.Port.LMC > 0 && p.Key.Method() == mad.Get && p.Key.HasEnds()
	if p.spread {
		p.Key.AllPaths()
	}
	return true
}

func (p *Plan) localQoS(q *policy.QoS) {
	if q.SL != nil || q.MTU != 0 || q.Rate != 0 {
		if p.Key.Mask()&mappedComponents != 0 {
			return // the mapping could contradict what the client demands, so the SA decides
		}
		p.local = q
	}
	if q.ServiceID != nil {
		p.Asked.ServiceID = *q.ServiceID
	}
	if q.QoSClass != nil {
		p.Asked.QoSClass = *q.QoSClass
	}
	p.Key.SetClass(p.Asked)
}

// AppendReply appends the response to req. turn picks among the paths of a spread query.
func (p *Plan) AppendReply(dst []byte, req mad.Message, a *cache.Answer, turn uint32) mad.Message {
	var resp mad.Message
	if p.spread {
		one := a.Pick(turn)
		resp = one.AppendReply(dst, req)
	} else {
		resp = a.AppendReply(dst, req)
	}
	if p.local != nil {
		applyQoS(resp[len(dst):], p.local)
	}
	return resp
}

// Question returns what to ask the SA on behalf of a client, under a rule's own TTL or zero.
func (p *Plan) Question(client policy.Client, rule time.Duration) Question {
	return Question{Key: p.Key, Asked: p.Asked, TTL: rule, Client: client}
}

// CanAnswer reports whether a client's response can be made from a, which may be inexact.
func (p *Plan) CanAnswer(a *cache.Answer, exact bool) bool { return exact || p.spread && a.Len() > 0 }

func applyQoS(resp mad.Message, q *policy.QoS) {
	for record := range resp.Records() {
		path, _ := mad.ParsePathRecord(record)
		if q.SL != nil {
			path.SL = *q.SL
		}
		if q.MTU != 0 {
			path.MTU = min(path.MTU, q.MTU)
		}
		// A code that is unknown here is newer, and so faster, than those that a rule can name.
		if mbps := path.Rate.Mbps(); q.Rate != 0 && (mbps == 0 || mbps > q.Rate.Mbps()) {
			path.Rate = q.Rate
		}
		path.Append(record[:0])
	}
}
