package proxy

import (
	"cmp"
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/fetch"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// standardTable is a table that Preload and ReplicaAlways fetch.
type standardTable struct {
	name   string
	attr   mad.Attr
	client policy.Client
	mask   mad.Mask
}

const storageTable = "storage"

var standardTables = func() (tables []standardTable) {
	for _, s := range policy.KernelShapes() {
		tables = append(tables, standardTable{s.Name, mad.AttrPathRecord, s.Client, s.Mask})
	}
	return append(tables,
		standardTable{name: "nodes", attr: mad.AttrNodeRecord},
		standardTable{name: "services", attr: mad.AttrServiceRecord},
		standardTable{name: storageTable})
}()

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

// sampleOf asks the policy, so it must run without the lock. A zero partition is the port's first.
func (e *Engine) sampleOf(t standardTable, view *store.View, partition mad.PKey) sampleQuery {
	q, info := sampleQuery{standardTable: t}, &view.Port
	if t.attr != mad.AttrPathRecord {
		return q
	}
	// The first P_Key is that of the port's IPoIB interface, and so of rdma_cm's addresses.
	pkey := mad.DefaultPKey
	if len(info.PKeys) > 0 && t.client != policy.SRP {
		pkey = cmp.Or(partition, info.PKeys[0].Partition(), pkey) | 0x8000
	}
	path := mad.PathRecord{ServiceID: mad.TCPService(1), SGID: info.GID, DGID: info.GID, Reversible: true, NumbPath: 1, PKey: pkey}
	decideFor := func(id mad.ServiceID) {
		path.ServiceID, q.decision = id, policy.Decision{}
		path.Append(q.req.Data()[:0])
		e.decide(&q.decision, t.client, q.req)
	}
	q.req = mad.NewRequest(mad.Get, mad.AttrPathRecord, t.mask, nil)
	id := path.ServiceID
	switch {
	case t.client == policy.SRP: // a target's ServiceID is usually its GUID
		id = mad.ServiceID(info.GID.GUID())
	case t.client == policy.RDMACM && view.QoS == store.QoSOn:
		id = commonestPort(func(id mad.ServiceID) (mad.ServiceID, bool) {
			decideFor(id)
			if qos := q.decision.QoS; qos != nil && qos.ServiceID != nil {
				id = *qos.ServiceID
			}
			return view.Classes.ServiceID(id), q.decision.Action == policy.Cache
		})
	}
	decideFor(id)
	return q
}

// commonestPort returns the ServiceID of a port number that shares its stand-in with most
// others. It looks at samples first, and at all only if those share none.
func commonestPort(standIn func(mad.ServiceID) (_ mad.ServiceID, cached bool)) mad.ServiceID {
	best, most := mad.TCPService(1), 1
	for _, stride := range []mad.ServiceID{127, 1} {
		shares := map[mad.ServiceID]int{}
		for id := mad.TCPService(1); id <= mad.TCPService(0xffff); id += stride {
			class, cached := standIn(id)
			if !cached {
				continue
			}
			shares[class]++
			if shares[class] > most {
				best, most = id, shares[class]
			}
		}
		if most > 1 {
			break
		}
	}
	return best
}

const needsClasses = "unless the SA's QoS is off, each ServiceID may have paths of its own"

// spec returns the table that such queries will look in, or why it would be of no use.
func (q *sampleQuery) spec(s *store.Store, view *store.View) (_ fetch.Spec, useless string) {
	if q.req == nil {
		return fetch.Spec{ID: store.TableID{Attr: q.attr}}, ""
	}
	var p store.Plan
	d := &q.decision
	s.Plan(&p, q.req, d)
	shape, ok := p.Key.Shape()
	hasStandIn := view.QoS == store.QoSOn && (view.Classes != nil || d.QoS != nil && d.QoS.ServiceID != nil)
	switch {
	case d.Action == policy.Refresh && q.client == policy.IPoIB:
		useless = "IPoIB's lookups go to the SA, unless a rule that names the client ipoib caches them"
	case d.Action != policy.Cache || !ok:
		useless = fmt.Sprintf("the policy does not answer %v from the replica", q.client)
	case q.mask.Has(mad.PathServiceID) && view.QoS != store.QoSOff && !hasStandIn:
		useless = needsClasses
	}
	return fetch.Spec{ID: store.TableID{Attr: mad.AttrPathRecord, Shape: shape}, Asked: p.Asked, Client: q.client}, useless
}
