package sim

import (
	"math"

	"github.com/saproxy/saproxy/mad"
)

// The preferences of paths that share no LID with a better one, and of the others.
const disjoint, overlapping = 0, 2

// pathQuery is a PathRecord request, decoded.
type pathQuery struct {
	mad.PathRecord
	mask    mad.Mask
	single  bool    // the first path ends the search
	perPair int     // the most paths between two ports
	level   QoSRule // what the QoS policy says, if ruled
	ruled   bool
	logged  *uint64
}

func (s *subnet) paths(q query, records *table) mad.Status {
	template, _ := mad.ParsePathRecord(q.Data()) // a MAD is long enough
	pq := pathQuery{PathRecord: template, mask: q.Mask(), perPair: math.MaxInt, logged: q.logged}
	switch {
	case pq.mask.Has(mad.PathRateSelector|mad.PathRate) && pq.Rate.Mbps() == 0,
		pq.mask.Has(mad.PathMTUSelector|mad.PathMTU) && pq.MTU.Bytes() == 0:
		return mad.StatusInvalidRequest
	case pq.mask&mad.PathServiceID != 0 && !pq.mask.Has(mad.PathServiceID):
		return mad.StatusInsufficientComponent
	case q.Method() == mad.Get:
		pq.perPair, pq.single = 1, true
	case pq.mask.Has(mad.PathNumbPath):
		pq.perPair = int(pq.NumbPath)
	}
	pq.level, pq.ruled = s.qosLevel(&pq)

	sources, sourcesAgree := s.end(pq.mask.Has(mad.PathSGID), s.baseGID(pq.SGID), pq.mask.Has(mad.PathSLID), pq.SLID)
	targets, targetsAgree := s.end(pq.mask.Has(mad.PathDGID), s.baseGID(pq.DGID), pq.mask.Has(mad.PathDLID), pq.DLID)
	if len(sources) == 0 || len(targets) == 0 {
		return mad.StatusOK
	}
	if !sourcesAgree || !targetsAgree {
		return mad.StatusInvalidRequest
	}
	if q.Method() == mad.GetTable && pq.perPair == 1 && min(len(sources), len(targets)) == 1 {
		records.data = make([]byte, 0, len(sources)*len(targets)*mad.PathRecordSize)
	}
	for d := range targets {
		for i := range sources {
			src, dst := &sources[i], &targets[d]
			if src.known && dst.known && q.requester.sees(src) && q.requester.sees(dst) {
				s.namedPaths(&pq, src, dst, records)
			}
			if q.Method() == mad.Get && records.count > 0 || records.overflows() {
				return mad.StatusOK
			}
		}
	}
	return mad.StatusOK
}

// end returns the nodes that one end of a query admits, and whether its GID and its LID
// name the same port.
func (s *subnet) end(hasGID bool, gid mad.GID, hasLID bool, lid mad.LID) (nodes []node, agree bool) {
	byGID, byLID := s.byGID(gid), s.byLID(lid)
	switch {
	case hasGID && byGID == nil, hasLID && byLID == nil:
		return nil, true
	case hasGID:
		return s.nodes[byGID.index:][:1], !hasLID || byLID == byGID
	case hasLID:
		return s.nodes[byLID.index:][:1], true
	}
	return s.nodes, true
}

// namedPaths adds the paths between two ports, under each name that the query admits.
func (s *subnet) namedPaths(q *pathQuery, src, dst *node, records *table) {
	path, ok := s.path(q, src, dst)
	if !ok {
		return
	}
	var sgids, dgids [guidsPerPort]mad.GID
	for _, dgid := range dst.appendNames(dgids[:0], q.mask.Has(mad.PathDGID), q.DGID, q.mask.Has(mad.PathDLID)) {
		for _, sgid := range src.appendNames(sgids[:0], q.mask.Has(mad.PathSGID), q.SGID, q.mask.Has(mad.PathSLID)) {
			path.SGID, path.DGID = sgid, dgid
			s.pairPaths(q, path, src, dst, records)
			if q.single {
				return
			}
		}
	}
}

// pairPaths adds the paths between two ports: first those that pair the LIDs off, then
// every other combination.
func (s *subnet) pairPaths(q *pathQuery, path mad.PathRecord, src, dst *node, records *table) {
	slid, slids, dlid, dlids := src.lid, 1<<s.lmc, dst.lid, 1<<s.lmc
	if q.mask.Has(mad.PathSLID) {
		slid, slids = q.SLID, 1
	}
	if q.mask.Has(mad.PathDLID) {
		dlid, dlids = q.DLID, 1
	}
	left := q.perPair
	add := func(i, j int, preference uint8) {
		path.SLID, path.DLID, path.Preference = slid+mad.LID(i), dlid+mad.LID(j), preference
		records.add(path.Append(records.data))
		left--
	}
	for i := 0; i < min(slids, dlids) && left > 0; i++ {
		add(i, i, disjoint)
	}
	for k := 0; k < slids*dlids && left > 0; k++ {
		if i, j := k/dlids, k%dlids; i != j {
			add(i, j, overlapping)
		}
	}
}

// path returns what all paths between two ports have in common, if q admits them.
func (s *subnet) path(q *pathQuery, src, dst *node) (p mad.PathRecord, ok bool) {
	link := src.link.within(dst.link).within(q.level.Limit)
	p = mad.PathRecord{
		Reversible: true, PKey: src.commonPKey(dst), SL: q.level.SL,
		MTUSelector: mad.Exactly, MTU: link.MTU, RateSelector: mad.Exactly, Rate: link.Rate, LifeSelector: mad.Exactly,
	}
	if src != dst {
		p.Life = packetLifetime
	}
	if s.echo && q.mask.Has(mad.PathServiceID) {
		p.ServiceID = q.ServiceID
	}
	if s.echo && q.mask.Has(mad.PathQoSClass) {
		p.QoSClass = q.QoSClass
	}
	switch {
	case p.PKey == 0:
		return p, false
	case q.mask.Has(mad.PathRawTraffic) && q.RawTraffic:
		p.PKey = 0
	case q.mask.Has(mad.PathPKey):
		if p.PKey = q.PKey; !src.sharesThis(dst, q.PKey) {
			if q.logged != nil {
				*q.logged++
			}
			return p, false
		}
	}
	if q.mask.Has(mad.PathSL) {
		if p.SL = q.SL; q.ruled && q.SL != q.level.SL {
			return p, false
		}
	}
	ok = true
	if q.mask.Has(mad.PathMTUSelector | mad.PathMTU) {
		p.MTU, ok = selectCode(q.MTUSelector, p.MTU, q.MTU)
	}
	if ok && q.mask.Has(mad.PathRateSelector|mad.PathRate) {
		p.Rate, ok = selectRate(q.RateSelector, p.Rate, q.Rate)
	}
	if ok && q.mask.Has(mad.PathLifeSelector|mad.PathLife) {
		p.Life, ok = selectCode(q.LifeSelector, p.Life, q.Life)
	}
	if src == dst {
		p.Life = 0
	}
	return p, ok
}

// selectCode applies a selector to an MTU or a lifetime. The SA lowers what the path
// has in order to meet it.
func selectCode[T ~uint8](selector mad.Selector, have, want T) (T, bool) {
	switch {
	case selector == mad.GreaterThan:
		return have, have > want
	case selector == mad.LessThan && have >= want:
		return want - 1, want > 1
	case selector == mad.Exactly:
		return want, have >= want
	}
	return have, true
}

// selectRate differs from selectCode in that OpenSM does not lower a rate to an exact one.
func selectRate(selector mad.Selector, have, want mad.Rate) (mad.Rate, bool) {
	switch {
	case selector == mad.GreaterThan:
		return have, have.Mbps() > want.Mbps()
	case selector == mad.LessThan && have.Mbps() >= want.Mbps():
		var next mad.Rate
		for r := range mad.Rate(64) {
			if r.Mbps() < want.Mbps() && r.Mbps() > next.Mbps() {
				next = r
			}
		}
		return next, next != 0
	case selector == mad.Exactly:
		return have, have == want
	}
	return have, true
}
