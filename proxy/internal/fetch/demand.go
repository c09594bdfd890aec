package fetch

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

const (
	maxTallies = 64
	maxSamples = 8
	maxSeen    = 0xc000 // as many as there are LIDs
)

// demand counts the distinct misses of the most recent shapes.
type demand struct {
	tallies *simplelru.LRU[cache.Shape, *tally]
}

// tally is the recent misses of one shape.
type tally struct {
	// samples are the first of them, to check a table against.
	samples []cache.Key

	since cache.Time
	seen  map[mad.GUID]struct{} // or LIDs, for a shape by LID
	found int
}

// newDemand returns a demand that has seen no miss.
func newDemand() *demand {
	tallies, _ := simplelru.NewLRU[cache.Shape, *tally](maxTallies, nil)
	return &demand{tallies}
}

// Miss notes a miss of k, and returns how many other destinations have missed within the
// window. It returns 0 if k's own has, which shows no more demand.
func (d *demand) Miss(shape *cache.Shape, k *cache.Key, now cache.Time, window time.Duration) int {
	t, ok := d.tallies.Get(*shape)
	if !ok || now-t.since > window {
		t = &tally{since: now, seen: map[mad.GUID]struct{}{}}
		d.tallies.Add(*shape, t)
	}
	others := len(t.seen)
	if _, again := t.seen[destination(k)]; again {
		return 0
	}
	if others < maxSeen {
		t.seen[destination(k)] = struct{}{}
	}
	if len(t.samples) < maxSamples {
		t.samples = append(t.samples, *k)
	}
	return others
}

func destination(k *cache.Key) mad.GUID { return k.DGID().GUID() | mad.GUID(k.DLID()) }

// Answered notes whether the SA had a path for a miss of k. Without one, a table would not
// have answered it either.
func (d *demand) Answered(shape *cache.Shape, k *cache.Key, found bool) {
	t, ok := d.tallies.Peek(*shape)
	if !ok {
		return
	}
	if !found {
		delete(t.seen, destination(k))
	} else if t.found < len(t.seen) {
		t.found++
	}
}

// Found returns for how many of a shape's misses the SA had a path.
func (d *demand) Found(shape *cache.Shape) int {
	if t, ok := d.tallies.Peek(*shape); ok {
		return t.found
	}
	return 0
}

// Samples returns the first of a shape's misses.
func (d *demand) Samples(shape *cache.Shape) []cache.Key {
	if t, ok := d.tallies.Peek(*shape); ok {
		return t.samples
	}
	return nil
}

// Forget forgets a shape's misses.
func (d *demand) Forget(shape *cache.Shape) { d.tallies.Remove(*shape) }

// Reset forgets all misses.
func (d *demand) Reset() { d.tallies.Purge() }
