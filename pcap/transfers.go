package pcap

import (
	"container/list"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

// Bounds on the RMPP transfers that a Reader joins at once. Past one, the transfer that
// has been idle longest is given up on.
const (
	maxTransfers     = 8192
	maxTransferBytes = 2 * rmpp.MaxMessage
	transferIdle     = 40 * time.Second // what the Linux kernel allows a whole transfer
)

type transferKey struct {
	transaction
	response bool
}

func keyOf(rec *Record, response bool) transferKey {
	key := transferKey{response: response}
	key.set(rec)
	return key
}

type transfer struct {
	key      transferKey
	assembly rmpp.Assembly
	last     Record // its latest packet, without the bytes
}

// transfers joins segments as a bystander: it needs no ACK, and sends none.
type transfers struct {
	open  map[transferKey]*list.Element
	order list.List // of *transfer, the longest idle first
	bytes int
	now   time.Time
	port  string    // of the latest segment
	ended *transfer // aborted, and not yet reported
	// done remembers finished transfers, so that a segment sent again starts no new one.
	done map[transferKey]struct{}
}

// add takes a DATA packet. If that completes its message, rec then holds the message.
func (ts *transfers) add(rec *Record) (whole bool, err error) {
	key := keyOf(rec, rec.Message.Method().IsResponse())
	e := ts.open[key]
	if e == nil {
		if _, late := ts.done[key]; late && rec.Message.RMPP().Segment > 1 {
			return false, nil
		}
		if ts.open == nil {
			ts.open, ts.done = map[transferKey]*list.Element{}, map[transferKey]struct{}{}
		}
		e = ts.order.PushBack(&transfer{key: key})
		ts.open[key] = e
	}
	t := e.Value.(*transfer)
	ts.order.MoveToBack(e)
	ts.now, ts.port, t.last = rec.Time, rec.Port, *rec
	ts.bytes -= t.assembly.Len()
	err = t.assembly.Add(rec.Message)
	ts.bytes += t.assembly.Len()
	if err != nil {
		ts.ended = ts.remove(e)
		return false, err
	}
	m := t.assembly.Message()
	if m == nil {
		return false, nil
	}
	ts.remove(e)
	rec.Message, rec.Segments = m, int(rmpp.Count(m))
	return true, nil
}

// abort ends the transfer that a STOP or ABORT names. It has the transfer's response bit
// if it comes from the sender, and the opposite if it comes from the receiver.
func (ts *transfers) abort(rec *Record) {
	for _, response := range []bool{true, false} {
		key := keyOf(rec, response)
		// A tap records the receiver's packets on another interface than the segments.
		for _, key.port = range []string{rec.Port, ts.port} {
			if e := ts.open[key]; e != nil {
				ts.ended = ts.remove(e)
				return
			}
		}
	}
}

func (ts *transfers) remove(e *list.Element) *transfer {
	t := ts.order.Remove(e).(*transfer)
	delete(ts.open, t.key)
	ts.bytes -= t.assembly.Len()
	if len(ts.done) == maxTransfers {
		clear(ts.done)
	}
	ts.done[t.key] = struct{}{}
	return t
}

// nextBroken returns a transfer that will not be completed, or nil. Its Message is nil
// if the first segment is among the missing.
func (ts *transfers) nextBroken(atEnd bool) *Record {
	t := ts.ended
	if ts.ended = nil; t == nil {
		e := ts.order.Front()
		if e == nil || !atEnd && len(ts.open) <= maxTransfers && ts.bytes <= maxTransferBytes &&
			ts.now.Sub(e.Value.(*transfer).last.Time) <= transferIdle {
			return nil
		}
		t = ts.remove(e)
	}
	rec := &t.last
	rec.Message, rec.Incomplete = t.assembly.Start(), true
	if len(rec.Message) >= mad.HeaderSize {
		rec.Segments = int(rmpp.Count(rec.Message))
	}
	return rec
}
