package capture

import (
	"sync"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

// Bounds on each of the queue's two halves. Only the part that is used becomes resident.
const (
	maxQueued      = 1 << 15
	maxQueuedBytes = 16 << 20
	// wakeBytes is few enough to be still in the processor's cache when they are written.
	wakeBytes = 128 << 10
)

type entry struct {
	proxy.Event
	from *source
	lost uint64 // just before it
}

type batch struct {
	entries []entry
	bytes   []byte // their messages
}

func newBatch() batch { return batch{make([]entry, 0, maxQueued), make([]byte, 0, maxQueuedBytes)} }

// queue carries events off the query path. Adding one is a copy under a lock that is
// never held for longer, with no allocation, and drops it if there is no room.
type queue struct {
	mu      sync.Mutex
	filling batch
	lost    uint64 // since the last entry
	dropped uint64
	wake    chan struct{}
}

func (q *queue) add(from *source, e *proxy.Event) {
	if len(e.Message) < mad.HeaderSize {
		return
	}
	q.mu.Lock()
	b := &q.filling
	n, start, end := len(b.entries), len(b.bytes), len(b.bytes)+len(e.Message)
	if n == cap(b.entries) || end > cap(b.bytes) {
		q.lost++
		q.dropped++
		q.mu.Unlock()
		return
	}
	b.entries, b.bytes = b.entries[:n+1], append(b.bytes, e.Message...)
	added := &b.entries[n]
	added.Event, added.from, added.lost, q.lost = *e, from, q.lost, 0
	added.Message = b.bytes[start:end:end]
	q.mu.Unlock()
	if start < wakeBytes && end >= wakeBytes {
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
}

// swap returns what was added, in exchange for a batch that is done with.
func (q *queue) swap(spent batch) (full batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	full, q.filling = q.filling, batch{spent.entries[:0], spent.bytes[:0]}
	return full
}

func (q *queue) drops() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped
}
