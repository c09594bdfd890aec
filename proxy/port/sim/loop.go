package sim

import (
	"container/heap"
	"sync"
	"time"
)

// maxInFlight bounds the packets that wait for the loop. More are lost.
const maxInFlight = 1 << 20

// loop is the fabric's one goroutine. It carries packets in the order of their sending,
// and runs timers.
type loop struct {
	mu      sync.Mutex
	packets fifo[Packet]
	timers  timerHeap
	serial  uint64
	stopped bool

	wake chan struct{}
	done chan struct{}
}

func startLoop(carry func(Packet)) *loop {
	l := &loop{wake: make(chan struct{}, 1), done: make(chan struct{})}
	go l.run(carry)
	return l
}

// post queues a packet, and reports whether there was room for it.
func (l *loop) post(p Packet) bool {
	l.mu.Lock()
	ok := !l.stopped && l.packets.len() < maxInFlight
	if ok {
		l.packets.push(p)
	}
	l.mu.Unlock()
	l.poke()
	return ok
}

// at has the loop call fn at the given time, or at once if that has passed.
func (l *loop) at(when time.Time, fn func()) {
	l.mu.Lock()
	l.serial++
	heap.Push(&l.timers, &timer{when, l.serial, fn})
	l.mu.Unlock()
	l.poke()
}

func (l *loop) stop() {
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	l.poke()
	<-l.done
}

func (l *loop) poke() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *loop) run(carry func(Packet)) {
	defer close(l.done)
	// Timers and packets take turns, so that neither starves when real time runs ahead.
	for {
		l.mu.Lock()
		if l.stopped {
			l.mu.Unlock()
			return
		}
		var due *timer
		var wait time.Duration
		if len(l.timers) > 0 {
			if wait = time.Until(l.timers[0].when); wait <= 0 {
				due = heap.Pop(&l.timers).(*timer)
			}
		}
		packet, moving := l.packets.pop()
		l.mu.Unlock()

		if moving {
			carry(packet)
		}
		if due != nil {
			due.fn()
		}
		switch {
		case moving || due != nil:
		case wait > 0:
			l.sleep(wait)
		default:
			<-l.wake
		}
	}
}

// sleep waits for d, or for more to do. A timer that is reused, or that is set only to
// be stopped, makes the runtime sort all timers again, of which a launch has thousands.
func (l *loop) sleep(d time.Duration) {
	if len(l.wake) > 0 {
		<-l.wake
		return
	}
	alarm := time.NewTimer(d)
	defer alarm.Stop()
	select {
	case <-alarm.C:
	case <-l.wake:
	}
}

type timer struct {
	when   time.Time
	serial uint64 // keeps timers of one instant in order
	fn     func()
}

type timerHeap []*timer

func (h timerHeap) Len() int      { return len(h) }
func (h timerHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *timerHeap) Push(x any)   { *h = append(*h, x.(*timer)) }

func (h timerHeap) Less(i, j int) bool {
	if c := h[i].when.Compare(h[j].when); c != 0 {
		return c < 0
	}
	return h[i].serial < h[j].serial
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}

// fifo is a queue in two halves, which trade places so that their storage is reused.
type fifo[T any] struct {
	out, in []T
	next    int
}

func (q *fifo[T]) len() int { return len(q.out) - q.next + len(q.in) }
func (q *fifo[T]) push(v T) { q.in = append(q.in, v) }

func (q *fifo[T]) pop() (v T, ok bool) {
	if q.next == len(q.out) {
		q.out, q.in, q.next = q.in, q.out[:0], 0
	}
	if len(q.out) == 0 {
		return v, false
	}
	v, q.out[q.next] = q.out[q.next], v
	q.next++
	return v, true
}
