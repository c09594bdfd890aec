package cache

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/policy"
)

// entryOverhead is what an entry costs beside its records: the Entry, the LRU's list
// element and map slot with their copies of the key, and the index.
const entryOverhead = 720

// Entry is a held answer.
type Entry struct {
	Answer
	Key     Key
	Scope   Scope
	Asked   Class         // what the SA was asked, where the key leaves it out
	Fetched Time          // when the query was sent
	TTL     time.Duration // a rule's own, or zero
	Lease   Lease
	Client  policy.Client // the first that asked
	Hits    uint32        // since it was fetched

	slots [len(Scope{})]int // its places in LRU.index
}

// Lease adjusts the life of something held, after a change in who watches the fabric. The zero
// value adjusts nothing.
type Lease struct {
	Since Time // it was known to be true then, so its age may count from there
	Until Time // if not zero, it expires then at the latest
	// Lapsed means that changes may have been missed after Since. It is then fresh only until
	// Grace, and has the rest of its life back once they have been told.
	Lapsed bool
	Grace  Time
}

func (e *Entry) bytes() int { return entryOverhead + len(e.Data) }

// LRU holds entries within bounds in number and bytes, and finds them by port.
type LRU struct {
	entries  *simplelru.LRU[Key, *Entry]
	index    map[End][]*Entry
	bytes    int
	maxBytes int
}

// NewLRU returns an empty LRU. Both bounds must be positive.
func NewLRU(entries, bytes int) *LRU {
	l := &LRU{index: map[End][]*Entry{}, maxBytes: bytes}
	l.entries, _ = simplelru.NewLRU(entries, l.evicted) // fails only for a size below 1
	return l
}

// Len returns the number of entries.
func (l *LRU) Len() int { return l.entries.Len() }

// Bytes returns an estimate of the memory that the entries take.
func (l *LRU) Bytes() int { return l.bytes }

// Get returns the entry for k, or nil, and marks it as the most recently used.
func (l *LRU) Get(k *Key) *Entry {
	e, _ := l.entries.Get(*k)
	return e
}

// Peek is Get without the marking.
func (l *LRU) Peek(k *Key) *Entry {
	e, _ := l.entries.Peek(*k)
	return e
}

// Add stores e in place of any entry with its key. One that would displace more than a
// quarter of the cache is left out.
func (l *LRU) Add(e *Entry) {
	l.Remove(&e.Key) // simplelru does not call back on an overwrite
	if len(e.Data) > l.maxBytes/4 {
		return
	}
	l.entries.Add(e.Key, e)
	l.bytes += e.bytes()
	for i, end := range e.Scope {
		if end != 0 {
			e.slots[i] = len(l.index[end])
			l.index[end] = append(l.index[end], e)
		}
	}
	for l.bytes > l.maxBytes {
		l.entries.RemoveOldest()
	}
}

func (l *LRU) evicted(_ Key, e *Entry) {
	l.bytes -= e.bytes()
	for i, end := range e.Scope {
		if end == 0 {
			continue
		}
		list := l.index[end]
		n := len(list) - 1
		last := list[n]
		last.slots[slices.Index(last.Scope[:], end)] = e.slots[i]
		list[e.slots[i]], list[n] = last, nil
		switch list = list[:n]; {
		case n == 0:
			delete(l.index, end)
		case n < cap(list)/4:
			l.index[end] = slices.Clone(list)
		default:
			l.index[end] = list
		}
	}
}

// Remove drops the entry for k, if there is one.
func (l *LRU) Remove(k *Key) { l.entries.Remove(*k) }

// About returns the entries with the given end. The slice is valid until the next change.
func (l *LRU) About(end End) []*Entry { return l.index[end] }

// Invalidate drops the entries with any of the ends, and returns how many.
func (l *LRU) Invalidate(ends ...End) int {
	before := l.Len()
	for _, end := range ends {
		for len(l.index[end]) > 0 {
			l.Remove(&l.index[end][0].Key)
		}
	}
	return before - l.Len()
}

// Purge drops all entries.
func (l *LRU) Purge() { l.entries.Purge() }

// Entries returns the entries, least recently used first.
func (l *LRU) Entries() []*Entry { return l.entries.Values() }

// Sample returns up to n entries with paths between two known ports, a different pick
// each time, without a scan.
func (l *LRU) Sample(n int) []*Entry {
	var picks []*Entry
	tries := 16 * n
	for _, list := range l.index { // a map's order is random
		if tries--; tries < 0 || len(picks) == n {
			break
		}
		if e := list[len(list)-1]; !e.Negative() && !e.Scope.Wide() && !slices.Contains(picks, e) {
			picks = append(picks, e)
		}
	}
	if _, e, ok := l.entries.GetOldest(); ok && len(picks) == 0 && !e.Negative() && !e.Scope.Wide() {
		picks = append(picks, e) // a path from the local port to itself is not in the index
	}
	return picks
}
