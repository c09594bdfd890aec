// Package replay drives the requests of a capture at an SA and compares the answers with
// the recorded ones, or plays the SA from a capture.
package replay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	defaultWindow = 32
	// maxHeld bounds the bytes of answers that wait for their recorded twins.
	maxHeld = 256 << 20
)

// Options adjust a replay. The zero value sends the clients' reads as fast as it can.
type Options struct {
	Speed  float64 // a multiple of the recorded pace; 0 is flat out
	Window int     // requests in flight; 0 is 32
	// Writes sends Sets and Deletes too, each after all earlier answers and before any later request.
	Writes bool
	// Select chooses among the requests. If it is nil, a proxy's own are left out.
	Select func(*pcap.Record) bool
	// From is replaced by To where a request names its source, and in the answer expected.
	From, To Source
	// Ignore names fields that may differ.
	Ignore []string
}

// Verdict says how an answer compares with the recorded one.
type Verdict string

// The verdicts.
const (
	Same      Verdict = "same"
	Different Verdict = "different"
	Silent    Verdict = "silent"    // the capture has an answer, and the SA gave none
	Unchecked Verdict = "unchecked" // the capture has no answer to compare with
	Skipped   Verdict = "skipped"   // a write, without Options.Writes, or a request that is not whole
)

// Result is the fate of one request.
type Result struct {
	Packet      uint64      // the request's number in the file
	Request     mad.Message // as sent
	Verdict     Verdict
	Differences []Difference
	Partial     bool          // one of the tables was cut, so only their starts were compared
	Answered    bool          // by the SA
	Latency     time.Duration // if Answered
	Recorded    time.Duration // the latency in the capture, if it has one
}

// query gathers a request's two answers, which come in either order.
type query struct {
	Result
	want, got       answer
	recorded, asked bool
	mapped          bool
}

type run struct {
	Options
	sa     sa.Doer
	window *semaphore.Weighted
	calls  *errgroup.Group
	open   map[uint64]*query // those whose recorded answer may yet come
	first  time.Time         // of the capture
	start  time.Time

	mu     sync.Mutex // guards the queries, and what follows
	held   int
	report func(Result)
}

// Run sends the trace's requests to the SA, and calls report for each, never concurrently.
// It reads the trace as a stream, and takes over its Unanswered. If the trace ends in an
// error, such as pcap.ErrCut, Run returns that after all that came before is reported.
func Run(ctx context.Context, trace *pcap.Reader, to sa.Doer, o Options, report func(Result)) error {
	if !(o.Speed >= 0) || o.Window < 0 {
		return errors.New("the speed and the window of a replay must not be negative")
	}
	o.Window = cmp.Or(o.Window, defaultWindow)
	if o.Select == nil {
		o.Select = func(r *pcap.Record) bool { return !r.Upstream }
	}
	r := &run{Options: o, sa: to, report: report, window: semaphore.NewWeighted(int64(o.Window)), open: map[uint64]*query{}}
	r.calls, ctx = errgroup.WithContext(ctx)
	trace.Unanswered = func(req *pcap.Record) { r.expect(req.Query, nil) }
	err := r.play(ctx, trace)
	return cmp.Or(r.calls.Wait(), err)
}

func (r *run) play(ctx context.Context, trace *pcap.Reader) error {
	for ctx.Err() == nil {
		rec, err := trace.Next()
		switch {
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case rec.Message.Method().IsResponse():
			r.expect(rec.Query, rec)
		case !rec.Repeat && rec.Message.Method() != mad.Report && r.Select(rec):
			if err := r.send(ctx, rec); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// isRead is false for a method that is not known, since that might change the fabric.
func isRead(m mad.Method) bool {
	return m == mad.Get || m == mad.GetTable || m == mad.GetTraceTable || m == mad.GetMulti
}

func (r *run) send(ctx context.Context, rec *pcap.Record) error {
	q := &query{Result: Result{Packet: rec.Packet, Request: bytes.Clone(rec.Message)}}
	read := isRead(q.Request.Method())
	if !read && !r.Writes || rec.Incomplete {
		q.Verdict = Skipped
		r.mu.Lock()
		defer r.mu.Unlock()
		r.report(q.Result)
		return nil
	}
	q.mapped = r.From.replace(q.Request, r.To)
	if err := r.await(ctx, rec.Time); err != nil {
		return err
	}
	slots := int64(1)
	if !read {
		slots = int64(r.Window)
	}
	if err := r.window.Acquire(ctx, slots); err != nil {
		return err
	}
	r.open[rec.Query] = q
	r.calls.Go(func() error {
		defer r.window.Release(slots)
		return r.ask(ctx, q)
	})
	return nil
}

// await sleeps until a request that was recorded at that time is due.
func (r *run) await(ctx context.Context, at time.Time) error {
	if r.Speed == 0 || at.IsZero() {
		return nil
	}
	if r.start.IsZero() {
		r.first, r.start = at, time.Now()
	}
	due := time.Duration(min(float64(at.Sub(r.first))/r.Speed, 1<<62))
	if wait := due - time.Since(r.start); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (r *run) ask(ctx context.Context, q *query) error {
	sent := time.Now()
	m, err := r.sa.Do(ctx, q.Request)
	latency, cut := time.Since(sent), errors.Is(err, sa.ErrCut)
	if err != nil && !cut && !errors.Is(err, sa.ErrTimeout) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	q.asked = true
	if q.Answered = m != nil; q.Answered {
		q.Latency = latency
	}
	if q.recorded || r.held+len(m) <= maxHeld {
		q.got = answer{m, cut}
		r.held += len(m)
	}
	r.settle(q)
	return nil
}

// expect takes a query's recorded answer, or with nil the news that there is none.
func (r *run) expect(number uint64, rec *pcap.Record) {
	q := r.open[number]
	if q == nil {
		return
	}
	delete(r.open, number)
	r.mu.Lock()
	defer r.mu.Unlock()
	if q.recorded = true; rec != nil {
		q.want, q.Recorded = answer{bytes.Clone(rec.Message), rec.Cut()}, rec.Time.Sub(rec.Request.Time)
		if q.mapped {
			r.From.replace(q.want.Message, r.To)
		}
	}
	r.settle(q)
}

func (r *run) settle(q *query) {
	if !q.recorded || !q.asked {
		return
	}
	r.held -= len(q.got.Message)
	switch {
	case q.want.Message != nil && !q.Answered:
		q.Verdict = Silent
	case q.want.Message == nil || q.got.Message == nil:
		q.Verdict = Unchecked
	default:
		q.Verdict, q.Partial = Same, q.want.cut || q.got.cut
		if q.Differences = compare(q.want, q.got, r.Ignore); len(q.Differences) > 0 {
			q.Verdict = Different
		}
	}
	r.report(q.Result)
}
