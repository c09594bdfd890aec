package proxy

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// ipoibMask is the component mask of IPoIB's lookups. No other known client sends it.
const ipoibMask = mad.PathDGID | mad.PathSGID | mad.PathTClass | mad.PathNumbPath | mad.PathPKey

// decide sets d, which must be zero. It runs the user's policy, so never under the lock.
func (e *Engine) decide(d *policy.Decision, client policy.Client, req mad.Message) {
	decide(d, *e.policy.Load(), policy.Query{Client: client, Port: e.name, Request: req})
}

// decide sets d, which must be zero, to what is done with q under p, which may be nil.
// It reports whether that is not p's own action, because q is IPoIB's.
func decide(d *policy.Decision, p policy.Policy, q policy.Query) (overruled bool) {
	if p != nil {
		*d = p.Decide(q)
	}
	if d.Action != policy.Cache || d.CacheIPoIB || !isIPoIB(&q) {
		return false
	}
	if p != nil && q.Client != policy.IPoIB {
		// A rule that names IPoIB covers it on a steered port too.
		q.Client = policy.IPoIB
		if named := p.Decide(q); named.Action == policy.Cache && named.CacheIPoIB {
			*d = named
			return false
		}
	}
	d.Action = policy.Refresh
	return true
}

// isIPoIB reports whether q comes from IPoIB: by netlink, or as a MAD on a steered port.
func isIPoIB(q *policy.Query) bool {
	req := q.Request
	return q.Client == policy.IPoIB ||
		q.Client == policy.MAD && req.Mask() == ipoibMask && req.Attr() == mad.AttrPathRecord && req.Method() == mad.Get
}

// Treatment is what an engine does with a query.
type Treatment struct {
	Decision policy.Decision // as it is carried out, which for IPoIB may not be the policy's own
	Held     bool            // whether an answer to such a query is ever held
	Remark   string          // for people: why the action is not the policy's, or when an answer is held
}

// Explain returns what an engine with the policy p, which may be nil, does with q.
func Explain(p policy.Policy, q policy.Query) Treatment {
	var t Treatment
	if decide(&t.Decision, p, q) {
		t.Remark = "IPoIB keeps a path for good, so only a rule that names the client ipoib lets it use the cache"
	}
	var key cache.Key
	refusal := key.Set(q.Request)
	switch {
	case refusal == "":
		t.Held = true
	case replica.Searchable(q.Request):
		t.Held, t.Remark = true, "it is answered only while the replica holds that table"
	default:
		t.Remark = string(refusal)
	}
	return t
}
