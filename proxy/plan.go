package proxy

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// plan is how a path query is answered: under which key, and what is done to the answer.
type plan struct {
	key    cache.Key
	asked  cache.Class // what to ask the SA, where the key leaves it out
	spread bool
	local  *policy.QoS // to apply to the paths
}

const mappedComponents = mad.PathSL | mad.PathMTUSelector | mad.PathMTU | mad.PathRateSelector | mad.PathRate

// set plans req, and reports whether its answer may be cached.
func (p *plan) set(req mad.Message, d *policy.Decision, qos qosMode, lmc uint8) bool {
	if p.key.Set(req) != "" {
		return false
	}
	p.asked, p.local = p.key.Class(), nil
	if qos == qosOff {
		// Neither field matters to the SA. Asking with a zero would hide whether it echoes it.
		p.asked.ServiceID, p.asked.QoSClass = max(1, p.asked.ServiceID), max(1, p.asked.QoSClass)
		p.key.SetClass(cache.Class{})
	} else if qos == qosOn && d.QoS != nil {
		p.localQoS(d.QoS)
	}
	p.spread = d.Spread && lmc > 0 && p.key.Method() == mad.Get && p.key.HasEnds()
	if p.spread {
		p.key.AllPaths()
	}
	return true
}

func (p *plan) localQoS(q *policy.QoS) {
	if q.SL != nil || q.MTU != 0 || q.Rate != 0 {
		if p.key.Mask()&mappedComponents != 0 {
			return // the mapping could contradict what the client demands, so the SA decides
		}
		p.local = q
	}
	if q.ServiceID != nil {
		p.asked.ServiceID = *q.ServiceID
	}
	if q.QoSClass != nil {
		p.asked.QoSClass = *q.QoSClass
	}
	p.key.SetClass(p.asked)
}

// appendReply appends the response to req. turn picks among the paths of a spread query.
func (p *plan) appendReply(dst []byte, req mad.Message, a *cache.Answer, turn uint32) mad.Message {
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

func applyQoS(resp mad.Message, q *policy.QoS) {
	for record := range resp.Records() {
		path, _ := mad.ParsePathRecord(record)
		if q.SL != nil {
			path.SL = *q.SL
		}
		if q.MTU != 0 {
			path.MTU = min(path.MTU, q.MTU)
		}
		if q.Rate != 0 && q.Rate.Mbps() < path.Rate.Mbps() {
			path.Rate = q.Rate
		}
		path.Append(record[:0])
	}
}
