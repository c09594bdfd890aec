package pcap

import (
	"bytes"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Bounds on the requests whose responses a Reader awaits. Past one, the oldest counts
// as unanswered.
const (
	maxWaiting  = 1 << 17
	answerLimit = time.Minute
)

// transaction is what a request shares with its response.
type transaction struct {
	tid      mad.TID
	qp       mad.QPN // the requester's
	lid      mad.LID
	upstream bool
	report   bool // the SA numbers its Reports by itself
	port     string
}

func transactionOf(rec *Record) transaction {
	method, requester := rec.Message.Method(), &rec.Src
	if method.IsResponse() {
		requester = &rec.Dst
	}
	t := transaction{rec.Message.TID(), requester.QP, requester.LID, rec.Upstream, method.Response() == mad.ReportResp, rec.Port}
	if rec.Time.IsZero() {
		// A hex file may hold a request from before the MAD layer filled in the top bits.
		t.tid &= 1<<32 - 1
	}
	return t
}

// waiting is a request, on a ring in the order of arrival.
type waiting struct {
	key        transaction
	request    Record
	bytes      [mad.Size]byte
	prev, next *waiting
}

// queries pairs responses with requests.
type queries struct {
	open       map[transaction]*waiting
	ring       waiting  // ring.next is the oldest
	free       *waiting // chained by next
	count      uint64
	unanswered func(*Record)
}

func (q *queries) init(unanswered func(*Record)) {
	q.open, q.unanswered = map[transaction]*waiting{}, unanswered
	q.ring.prev, q.ring.next = &q.ring, &q.ring
}

// track sets the record's Query, Repeat and Request.
func (q *queries) track(rec *Record) {
	for w := q.ring.next; w != &q.ring && rec.Time.Sub(w.request.Time) > answerLimit; w = q.ring.next {
		q.giveUp(w)
	}
	key := transactionOf(rec)
	w := q.open[key]
	if rec.Message.Method().IsResponse() {
		if w != nil {
			// Its memory is not used again before the next request.
			rec.Query, rec.Request = w.request.Query, &w.request
			q.remove(w)
		}
		return
	}
	head := rec.Message[:min(len(rec.Message), mad.Size)]
	if w != nil {
		if bytes.Equal(w.request.Message, head) {
			rec.Query, rec.Repeat = w.request.Query, true
			return
		}
		q.giveUp(w)
	}
	if len(q.open) == maxWaiting {
		q.giveUp(q.ring.next)
	}
	if w = q.free; w != nil {
		q.free = w.next
	} else {
		w = new(waiting)
	}
	q.count++
	rec.Query = q.count
	w.key, w.request = key, *rec
	w.request.Message = append(w.bytes[:0], head...)
	w.prev, w.next = q.ring.prev, &q.ring
	w.prev.next, q.ring.prev = w, w
	q.open[key] = w
}

func (q *queries) remove(w *waiting) {
	delete(q.open, w.key)
	w.prev.next, w.next.prev = w.next, w.prev
	w.next, q.free = q.free, w
}

func (q *queries) giveUp(w *waiting) {
	q.remove(w)
	q.unanswered(&w.request)
}

func (q *queries) giveUpAll() {
	for len(q.open) > 0 {
		q.giveUp(q.ring.next)
	}
}
