package fetch

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// coveredDiscount divides a table's price while it outlives jobs.
const coveredDiscount = 4

// Chooser decides which tables of a store are worth their price. It has no timers or I/O, so
// that a forecast can ask it just as a Fetcher does.
type Chooser struct {
	store  *store.Store
	budget *fabric.Budget

	demand     *demand
	backoffs   backoffs
	partitions partitions
}

// NewChooser returns a chooser that has seen no miss.
func NewChooser(s *store.Store, b *fabric.Budget) *Chooser {
	return &Chooser{store: s, budget: b, demand: newDemand(), backoffs: newBackoffs(), partitions: partitions{}}
}

// TableOf returns the table of a Get for a path from the local port. No other is worth a
// table, whose rows heed only the notices about their destinations.
func (c *Chooser) TableOf(key *cache.Key) (store.TableID, bool) {
	shape, ok := key.Shape()
	p, mask, local := key.Path(), key.Mask(), &c.store.View().Port
	return store.TableID{Attr: mad.AttrPathRecord, Shape: shape},
		ok && (!mask.Has(mad.PathSGID) || p.SGID.GUID() == local.GID.GUID()) && (!mask.Has(mad.PathSLID) || local.Owns(p.SLID))
}

// Count counts a miss towards its table. It returns the misses before it, and whether the
// table should now be fetched.
func (c *Chooser) Count(id store.TableID, q *store.Question, now store.Time) (misses int, wanted bool) {
	misses = c.demand.Miss(&id.Shape, &q.Key, now, min(c.store.TTL(q.TTL), c.store.TTLs().Long))
	return misses, now >= c.backoffs.until(id) && c.worthIt(id, misses)
}

// Answered tells whether the SA had a path for a miss.
func (c *Chooser) Answered(key *cache.Key, found bool) {
	if id, ok := c.TableOf(key); ok {
		c.demand.Answered(&id.Shape, key, found)
	}
}

// Price returns after how many misses a table is fetched unasked.
func (c *Chooser) Price() int {
	price := c.budget.TablePrice()
	if c.store.Cover() == store.FullCover {
		return max(maxSamples, price/coveredDiscount)
	}
	return price
}

// worthIt reports whether so many misses have cost the SA what the table would.
func (c *Chooser) worthIt(id store.TableID, misses int) bool {
	return misses >= c.Price() && c.harmless(id)
}

// members returns how many ports a table is known to have, if it is of a partition.
func (c *Chooser) members(id store.TableID) (ports int, limited bool) {
	pkey, limited := partitionOf(id, &c.store.View().Port)
	return max(c.partitions[pkey], c.demand.Found(&id.Shape)), limited
}

// harmless reports whether a table leaves few errors in the SA's log; see partitions.
func (c *Chooser) harmless(id store.TableID) bool {
	members, limited := c.members(id)
	return !limited || isMost(members, c.budget.Ports())
}

// Asking tells that a table is being asked for.
func (c *Chooser) Asking(id store.TableID, now store.Time) { c.backoffs.started(id, now) }

// Install stores a table, for which the SA gave so many records.
func (c *Chooser) Install(fresh *store.Table, records int) {
	c.store.Install(fresh)
	c.backoffs.succeeded(fresh.ID)
	if fresh.Paths == nil {
		return
	}
	c.budget.Listed(records)
	if pkey, limited := partitionOf(fresh.ID, &c.store.View().Port); limited {
		c.partitions[pkey] = max(1, records)
	}
	c.demand.Forget(&fresh.ID.Shape)
}

// Forget forgets all misses, after everything was dropped.
func (c *Chooser) Forget() { c.demand.Reset() }

// InUse reports whether a table with the given TTL is worth fetching again.
func InUse(t *store.Table, ttl time.Duration, now store.Time) bool {
	return t.Hits > 0 && now-t.LastUse < ttl
}
