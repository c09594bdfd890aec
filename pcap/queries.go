package pcap

import (
	"bytes"
	"math/bits"
	"math/rand/v2"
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
	class    uint8
	upstream bool
	report   bool // the SA numbers its Reports by itself
	port     string
}

func (t *transaction) set(rec *Record) {
	method, requester := rec.Message.Method(), &rec.Src
	if method.IsResponse() {
		requester = &rec.Dst
	}
	t.tid, t.qp, t.lid, t.port = rec.Message.TID(), requester.QP, requester.LID, rec.Port
	t.class = rec.Message.Class()
	t.upstream, t.report = rec.Upstream, method == mad.Report || method == mad.ReportResp
	if rec.Time.IsZero() {
		// A hex file may hold a request from before the MAD layer filled in the top bits.
		t.tid &= 1<<32 - 1
	}
}

// waiting is a request, on a ring in the order of arrival.
type waiting struct {
	key        transaction
	bucket     **waiting
	chain      *waiting // the next in that bucket, or among the free
	prev, next *waiting
	request    Record
	bytes      [mad.Size]byte
}

// queries pairs responses with requests. It has a hash table of its own, because a map
// took a third of a Reader's time.
type queries struct {
	buckets    [maxWaiting / 4]*waiting
	seeds      [2]uint64
	open       int
	ring       waiting // ring.next is the oldest
	free       *waiting
	count      uint64
	unanswered func(*Record)
}

func (q *queries) init(unanswered func(*Record)) {
	q.seeds, q.unanswered = [2]uint64{rand.Uint64(), rand.Uint64()}, unanswered
	q.ring.prev, q.ring.next = &q.ring, &q.ring
}

// find returns a transaction's bucket, and its request if one is waiting.
func (q *queries) find(t *transaction) (bucket **waiting, w *waiting) {
	// Consecutive TIDs get neighbouring buckets, which are in the processor's cache.
	hi, lo := bits.Mul64(uint64(t.tid>>8)^q.seeds[0], (uint64(t.qp)<<16|uint64(t.lid))^q.seeds[1])
	bucket = &q.buckets[((hi^lo)+uint64(t.tid&0xff))%uint64(len(q.buckets))]
	for w = *bucket; w != nil && w.key != *t; {
		w = w.chain
	}
	return bucket, w
}

// findElsewhere returns the request of a response that was recorded on another interface,
// as by a tap with one for each direction.
func findElsewhere(bucket **waiting, t transaction) *waiting {
	for w := *bucket; w != nil; w = w.chain {
		if t.port = w.key.port; t == w.key {
			return w
		}
	}
	return nil
}

// track sets the record's Query, Repeat and Request.
func (q *queries) track(rec *Record) {
	for q.open > 0 && rec.Time.Unix()-q.ring.next.request.Time.Unix() > int64(answerLimit/time.Second) {
		q.giveUp(q.ring.next)
	}
	var key transaction
	key.set(rec)
	bucket, w := q.find(&key)
	if rec.Message.Method().IsResponse() {
		if w == nil {
			w = findElsewhere(bucket, key)
		}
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
	if q.open == maxWaiting {
		q.giveUp(q.ring.next)
	}
	if w = q.free; w != nil {
		q.free = w.chain
	} else {
		w = new(waiting)
	}
	q.open++
	q.count++
	rec.Query = q.count
	w.key = key
	w.request = *rec
	w.request.Message = append(w.bytes[:0], head...)
	w.prev, w.next = q.ring.prev, &q.ring
	w.prev.next, q.ring.prev = w, w
	w.bucket, w.chain, *bucket = bucket, *bucket, w
}

func (q *queries) remove(w *waiting) {
	link := w.bucket
	for *link != w {
		link = &(*link).chain
	}
	*link = w.chain
	w.prev.next, w.next.prev = w.next, w.prev
	w.chain, q.free = q.free, w
	q.open--
}

func (q *queries) giveUp(w *waiting) {
	q.remove(w)
	q.unanswered(&w.request)
}

func (q *queries) giveUpAll() {
	for q.open > 0 {
		q.giveUp(q.ring.next)
	}
}
