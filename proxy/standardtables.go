package proxy

import (
	"cmp"
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/fetch"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
)

// standardTable is a table that Preload and ReplicaAlways fetch.
type standardTable struct {
	name   string
	attr   mad.Attr
	client policy.Client
	mask   mad.Mask
}

const (
	kernelPath = mad.PathDGID | mad.PathSGID | mad.PathNumbPath | mad.PathPKey
	cmPath     = kernelPath | mad.PathServiceID | mad.PathReversible
	// cmTCP is a ServiceID in rdma_cm's TCP port space.
	cmTCP mad.ServiceID = 0x0106<<16 | 1
)

var standardTables = []standardTable{
	{"ipoib", mad.AttrPathRecord, policy.IPoIB, ipoibMask},
	{"rdma_cm", mad.AttrPathRecord, policy.RDMACM, cmPath | mad.PathQoSClass},
	{"rdma_cm6", mad.AttrPathRecord, policy.RDMACM, cmPath | mad.PathTClass},
	{"srp", mad.AttrPathRecord, policy.SRP, kernelPath | mad.PathServiceID},
	{name: "nodes", attr: mad.AttrNodeRecord},
	{name: "services", attr: mad.AttrServiceRecord},
}

// Tables returns the names of the tables that Preload fetches.
func Tables() []string {
	var names []string
	for _, t := range standardTables {
		names = append(names, t.name)
	}
	return names
}

// sampleQuery is a query as a standard table's client sends it, and the policy's decision.
type sampleQuery struct {
	standardTable
	req      mad.Message // nil for a directory
	decision policy.Decision
}

// sampleOf asks the policy, so it must run without the lock.
func (e *Engine) sampleOf(t standardTable, info *port.Info) sampleQuery {
	q := sampleQuery{standardTable: t}
	if t.attr != mad.AttrPathRecord {
		return q
	}
	// The first P_Key is that of the port's IPoIB interface, and so of rdma_cm's addresses.
	pkey := mad.DefaultPKey
	if len(info.PKeys) > 0 && t.client != policy.SRP {
		pkey = cmp.Or(info.PKeys[0].Partition(), pkey) | 0x8000
	}
	path := mad.PathRecord{ServiceID: cmTCP, SGID: info.GID, DGID: info.GID, Reversible: true, NumbPath: 1, PKey: pkey}
	q.req = mad.NewRequest(mad.Get, mad.AttrPathRecord, t.mask, path.Append(nil))
	e.decide(&q.decision, t.client, q.req)
	return q
}

// spec returns the table that such queries will look in, or why it would be of no use.
func (q *sampleQuery) spec(s *store.Store, view *store.View) (_ fetch.Spec, useless string) {
	if q.req == nil {
		return fetch.Spec{ID: store.TableID{Attr: q.attr}}, ""
	}
	var p store.Plan
	d := &q.decision
	s.Plan(&p, q.req, d)
	shape, ok := p.Key.Shape()
	switch {
	case d.Action == policy.Refresh && q.client == policy.IPoIB:
		useless = "IPoIB's lookups go to the SA, unless a rule that names the client ipoib caches them"
	case d.Action != policy.Cache || !ok:
		useless = fmt.Sprintf("the policy does not answer %v from the replica", q.client)
	case q.mask.Has(mad.PathServiceID) && view.QoS != store.QoSOff && (d.QoS == nil || d.QoS.ServiceID == nil):
		useless = fmt.Sprintf("the SA's QoS is %v, so each ServiceID may have paths of its own", view.QoS)
	}
	return fetch.Spec{ID: store.TableID{Attr: mad.AttrPathRecord, Shape: shape}, Asked: p.Asked}, useless
}
