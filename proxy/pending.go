package proxy

import (
	"container/list"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	maxPending      = 4096            // queries of one kind of client that wait for an answer
	maxPendingBytes = port.MaxMessage // in requests longer than a MAD
)

// pendingQueries is the queries that wait for an answer.
type pendingQueries struct {
	byClient [clients]list.List // oldest first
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
	waiting := &p.byClient[q.from.client()]
	q.pending = waiting.PushBack(q)
	p.bytes += longBytes(q)
	return waiting.Len() <= maxPending && (longBytes(q) == 0 || p.bytes <= maxPendingBytes)
}

// oldestIfFull returns the query of a kind of client that has waited longest, if that kind can have no more.
func (p *pendingQueries) oldestIfFull(client policy.Client) *query {
	if waiting := &p.byClient[client]; waiting.Len() >= maxPending {
		return waiting.Front().Value.(*query)
	}
	return nil
}

func (p *pendingQueries) remove(q *query) {
	if id, ok := sentMADOf(q); ok {
		delete(p.mads, id)
	}
	p.byClient[q.from.client()].Remove(q.pending)
	q.pending = nil
	p.bytes -= longBytes(q)
}

func longBytes(q *query) int {
	if len(q.req) > mad.Size {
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
