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
)

// Demand counts the distinct misses of the most recent shapes.
type Demand struct {
	tallies *simplelru.LRU[cache.Shape, *tally]
}

// tally is the recent misses of one shape.
type tally struct {
	// samples are the first of them, to check a table against.
	samples []cache.Key

	since cache.Time
	seen  map[mad.GUID]struct{} // or LIDs, for a shape by LID
}

// NewDemand returns a Demand that has seen no miss.
func NewDemand() *Demand {
	tallies, _ := simplelru.NewLRU[cache.Shape, *tally](maxTallies, nil)
	return &Demand{tallies}
}

// Miss notes a miss of k, and reports whether the Gets before it, within the window,
// have already reached a table's price.
func (d *Demand) Miss(shape *cache.Shape, k *cache.Key, price int, now cache.Time, window time.Duration) bool {
	t, ok := d.tallies.Get(*shape)
	if !ok || now-t.since > window {
		t = &tally{since: now, seen: map[mad.GUID]struct{}{}}
		d.tallies.Add(*shape, t)
	}
	dest := k.DGID().GUID() | mad.GUID(k.DLID())
	if _, again := t.seen[dest]; again {
		return false
	}
	if len(t.seen) >= price {
		return true
	}
	t.seen[dest] = struct{}{}
	if len(t.samples) < maxSamples {
		t.samples = append(t.samples, *k)
	}
	return false
}

// Take forgets a shape's misses, and returns the samples among them.
func (d *Demand) Take(shape *cache.Shape) []cache.Key {
	t, ok := d.tallies.Peek(*shape)
	if !ok {
		return nil
	}
	d.tallies.Remove(*shape)
	return t.samples
}

// Reset forgets all misses.
func (d *Demand) Reset() { d.tallies.Purge() }
