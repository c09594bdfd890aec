package proxy

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
)

// decide sets d, which must be zero. It runs the user's policy, so never under the lock.
func (e *Engine) decide(d *policy.Decision, client policy.Client, req mad.Message) {
	p := policies{*e.policy.Load(), e.master.policy()}
	if p.own != nil || p.master != nil || isIPoIB(client, req) {
		p.decide(d, client, e.name, req)
	}
}

// policies is a node's own policy, and its master's for the queries that that leaves alone.
// Either may be nil.
type policies struct{ own, master policy.Policy }

// decide sets d, which must be zero, to what is done with a query. It reports whether that
// is not the policies' own action, because the query is IPoIB's.
func (p *policies) decide(d *policy.Decision, client policy.Client, portName string, req mad.Message) (overruled bool) {
	if p.own != nil {
		*d = p.own.Decide(policy.Query{Client: client, Port: portName, Request: req})
	}
	if p.master != nil && *d == (policy.Decision{}) {
		*d = p.master.Decide(policy.Query{Client: client, Port: portName, Request: req})
	}
	if d.Action != policy.Cache || d.CacheIPoIB || !isIPoIB(client, req) {
		return false
	}
	if client != policy.IPoIB {
		// A rule that names IPoIB covers it on a steered port too.
		var named policy.Decision
		p.decide(&named, policy.IPoIB, portName, req)
		if named.Action == policy.Cache {
			*d = named
			return false
		}
	}
	d.Action = policy.Refresh
	return true
}

// isIPoIB reports whether req comes from IPoIB: by netlink, or as a MAD on a steered port.
func isIPoIB(client policy.Client, req mad.Message) bool {
	return client == policy.IPoIB ||
		client == policy.MAD && req.Mask() == mad.MaskIPoIB && req.Attr() == mad.AttrPathRecord && req.Method() == mad.Get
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
	overruled := (&policies{own: p}).decide(&t.Decision, q.Client, q.Port, q.Request)
	if overruled {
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
