package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// maxInFlight bounds the queries that wait for an answer. A TID holds the slot's number.
	maxInFlight = 4096
	// maxSamples bounds the latencies kept in a round; beyond it they are sampled.
	maxSamples = 1 << 18
	// timeout is that of the kernel's clients and of saquery. Nothing is retried.
	timeout = time.Second
)

// Target is whatever answers queries at an address.
type Target struct {
	Name    string
	Port    port.Port
	Addr    port.Addr
	Queries []Query
}

// Load keeps a number of queries in flight for a time.
type Load struct {
	InFlight int
	Duration time.Duration // 0 asks each query once
}

// Round is the outcome of one Load.
type Round struct {
	Right, Wrong, Unanswered int
	FirstWrong               string
	Rate                     float64 // right answers a second
	P50, P99                 time.Duration
}

// Run puts the load on a target. It talks to the port itself, because an SA client's
// coalescing, retries and backoff would be measured along with the target.
func (l Load) Run(ctx context.Context, target Target) (Round, error) {
	r := &run{Load: l, target: target, slots: make([]slot, l.InFlight), done: make(chan struct{})}
	r.samples = make([]time.Duration, 0, maxSamples)
	agent, err := target.Port.Register(r.receive)
	if err != nil {
		return Round{}, fmt.Errorf("open an agent on %s: %w", target.Port.Name(), err)
	}
	r.mu.Lock()
	r.agent, r.start, r.busy = agent, time.Now(), len(r.slots)
	for i := range r.slots {
		r.slots[i].tid = uint32(i)
		r.next(&r.slots[i], time.Now())
	}
	r.mu.Unlock()
	err = r.wait(ctx)
	agent.Close()
	if err != nil {
		return Round{}, err
	}
	if n := len(r.samples); n > 0 {
		slices.Sort(r.samples)
		r.round.P50, r.round.P99 = r.samples[n/2], r.samples[n*99/100]
		r.round.Rate = float64(r.round.Right) / max(r.last.Sub(r.start), l.Duration, 1).Seconds()
	}
	return r.round, nil
}

type run struct {
	Load
	target Target
	done   chan struct{} // closed when no slot is busy

	mu          sync.Mutex
	agent       port.Agent
	slots       []slot
	busy, sent  int
	start, last time.Time
	samples     []time.Duration
	round       Round
	err         error
	buf         mad.Message
}

type slot struct {
	query *Query // nil once the slot has finished
	tid   uint32
	sent  time.Time
}

func (r *run) wait(ctx context.Context) error {
	tick := time.NewTicker(timeout / 10)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.done:
			return r.err
		case now := <-tick.C:
			r.mu.Lock()
			for i := range r.slots {
				if s := &r.slots[i]; s.query != nil && now.Sub(s.sent) >= timeout {
					r.round.Unanswered++
					r.next(s, now)
				}
			}
			r.mu.Unlock()
		}
	}
}

// next sends the slot's next query, or finishes the slot.
func (r *run) next(s *slot, now time.Time) {
	queries := r.target.Queries
	if r.err == nil && (now.Sub(r.start) < r.Duration || r.Duration == 0 && r.sent < len(queries)) {
		s.query, s.tid, s.sent = &queries[r.sent%len(queries)], s.tid+maxInFlight, now
		r.sent++
		r.buf = append(r.buf[:0], s.query.Request...)
		r.buf.SetTID(mad.TID(s.tid))
		err := r.agent.Send(r.buf, r.target.Addr, timeout)
		if err == nil {
			return
		}
		r.err = fmt.Errorf("send to LID %d: %w", r.target.Addr.LID, err)
	}
	s.query = nil
	if r.busy--; r.busy == 0 {
		close(r.done)
	}
}

func (r *run) receive(p port.Packet) {
	if len(p.Message) < mad.CommonSize {
		return
	}
	now, tid := time.Now(), uint32(p.Message.TID())
	r.mu.Lock()
	defer r.mu.Unlock()
	i := int(tid % maxInFlight)
	if i >= len(r.slots) || r.slots[i].query == nil || r.slots[i].tid != tid {
		return
	}
	s := &r.slots[i]
	if Same(p.Message, s.query.Want) {
		r.round.Right++
		r.last = now
		r.sample(now.Sub(s.sent))
	} else if r.round.Wrong++; r.round.Wrong == 1 {
		r.round.FirstWrong = fmt.Sprintf("got %s; want %s", Describe(p.Message), Describe(s.query.Want))
	}
	r.next(s, now)
}

// sample keeps a uniform sample of the latencies.
func (r *run) sample(latency time.Duration) {
	if len(r.samples) < maxSamples {
		r.samples = append(r.samples, latency)
	} else if i := rand.IntN(r.round.Right); i < maxSamples {
		r.samples[i] = latency
	}
}
