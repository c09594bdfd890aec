package proxy

import (
	"container/list"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	maxPending      = 4096            // queries of one kind of client that wait for an answer
	maxPendingBytes = port.MaxMessage // in requests longer than a MAD
)

// pendingQueries is the queries that wait for an answer.
type pendingQueries struct {
	byClient [2 * clients]list.List // oldest first; see queueOf
	bytes    int
	mads     map[sentMAD]*query
}

// sentMAD recognizes a client's retransmission. The TID is not enough: some clients use
// one for all their queries.
type sentMAD struct {
	lid mad.LID
	qp  mad.QPN
	gid mad.GID // tells the functions of one adapter apart
	mad string
}

func sentMADOf(q *query) (sentMAD, bool) {
	from, ok := q.from.sender()
	if !ok {
		return sentMAD{}, false
	}
	return sentMAD{from.LID, from.QP, from.GRH.GID, string(q.req[:min(len(q.req), mad.Size)])}, true
}

// queueOf gives rehearsals queues of their own, so that they keep no client's query out.
func (p *pendingQueries) queueOf(q *query) *list.List {
	if q.rehearsal {
		return &p.byClient[clients+int(q.from.client())]
	}
	return &p.byClient[q.from.client()]
}

// original returns the waiting query that q is a retransmission of, or nil.
func (p *pendingQueries) original(q *query) *query {
	if id, ok := sentMADOf(q); ok {
		return p.mads[id]
	}
	return nil
}

// add takes q in, and reports whether that is within the bounds.
func (p *pendingQueries) add(q *query) bool {
	if id, ok := sentMADOf(q); ok {
		p.mads[id] = q
	}
	waiting := p.queueOf(q)
	q.pending = waiting.PushBack(q)
	p.bytes += longBytes(q)
	return waiting.Len() <= maxPending && (longBytes(q) == 0 || p.bytes <= maxPendingBytes)
}

// oldestIfFull returns the query that has waited longest in q's queue, if that can have no more.
func (p *pendingQueries) oldestIfFull(q *query) *query {
	if waiting := p.queueOf(q); waiting.Len() >= maxPending {
		return waiting.Front().Value.(*query)
	}
	return nil
}

func (p *pendingQueries) remove(q *query) {
	if id, ok := sentMADOf(q); ok {
		delete(p.mads, id)
	}
	p.queueOf(q).Remove(q.pending)
	q.pending = nil
	p.bytes -= longBytes(q)
}

func longBytes(q *query) int {
	if len(q.req) > mad.Size && !q.rehearsal {
		return len(q.req)
	}
	return 0
}

func (p *pendingQueries) all() (queries []*query) {
	for i := range p.byClient {
		for at := p.byClient[i].Front(); at != nil; at = at.Next() {
			queries = append(queries, at.Value.(*query))
		}
	}
	return queries
}

// earliestSince returns when the first query came that has come at or after t and still waits.
func (p *pendingQueries) earliestSince(t loop.Time) (arrived loop.Time, ok bool) {
	for i := range p.byClient {
		for at := p.byClient[i].Back(); at != nil && at.Value.(*query).arrived >= t; at = at.Prev() {
			if its := at.Value.(*query).arrived; !ok || its < arrived {
				arrived, ok = its, true
			}
		}
	}
	return arrived, ok
}
