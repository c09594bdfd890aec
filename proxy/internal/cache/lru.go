package cache

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
)

// entryOverhead is what an entry costs beside its records: the Entry, the LRU's list
// element and map slot with their copies of the key, and the index.
const entryOverhead = 560

// Entry is a held answer.
type Entry struct {
	Answer
	Key     Key
	Scope   Scope
	Asked   Class         // what the SA was asked, where the key leaves it out
	Fetched Time          // when the query was sent
	TTL     time.Duration // a rule's own, or zero
	Hits    uint32        // since it was fetched

	slots [len(Scope{})]int // its places in LRU.index
}

func (e *Entry) bytes() int { return entryOverhead + len(e.Data) }

// LRU holds entries within bounds in number and bytes, and finds them by port.
type LRU struct {
	entries  *simplelru.LRU[Key, *Entry]
	index    map[mad.GUID][]*Entry
	bytes    int
	maxBytes int
}

// NewLRU returns an empty LRU. Both bounds must be positive.
func NewLRU(entries, bytes int) *LRU {
	l := &LRU{index: map[mad.GUID][]*Entry{}, maxBytes: bytes}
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
	for i, guid := range e.Scope {
		if guid != 0 {
			e.slots[i] = len(l.index[guid])
			l.index[guid] = append(l.index[guid], e)
		}
	}
	for l.bytes > l.maxBytes {
		l.entries.RemoveOldest()
	}
}

func (l *LRU) evicted(_ Key, e *Entry) {
	l.bytes -= e.bytes()
	for i, guid := range e.Scope {
		if guid == 0 {
			continue
		}
		list := l.index[guid]
		n := len(list) - 1
		last := list[n]
		last.slots[slices.Index(last.Scope[:], guid)] = e.slots[i]
		list[e.slots[i]], list[n] = last, nil
		switch list = list[:n]; {
		case n == 0:
			delete(l.index, guid)
		case n < cap(list)/4:
			l.index[guid] = slices.Clone(list)
		default:
			l.index[guid] = list
		}
	}
}

// Remove drops the entry for k, if there is one.
func (l *LRU) Remove(k *Key) { l.entries.Remove(*k) }

// Invalidate drops the entries that a port's change bears on, and returns how many.
func (l *LRU) Invalidate(guid mad.GUID, change Change) int {
	before := l.Len()
	for _, end := range touched(guid, change) {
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
