package proxy

import (
	"cmp"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// Entry describes something held: an answer in the LRU, or a table of the replica.
type Entry struct {
	Source  string          `json:"source"` // lru or replica
	Attr    mad.Attr        `json:"attribute"`
	Method  mad.Method      `json:"method"`
	Mask    mad.Mask        `json:"mask"`
	Query   *mad.PathRecord `json:"query,omitempty"` // the masked fields; a table's has no destination
	Status  mad.Status      `json:"status"`
	Records int             `json:"records"`
	Path    *mad.PathRecord `json:"path,omitempty"` // the first of an LRU entry's
	Age     float64         `json:"age"`            // seconds since the SA was asked
	TTL     float64         `json:"ttl"`            // the age at which it expires
	Hits    uint32          `json:"hits"`           // since then
}

// Entries lists the tables, then the LRU from its most recently used entry on.
func (e *Engine) Entries() []Entry {
	e.loop.Lock()
	tables, held := e.store.Snapshot()
	e.loop.Unlock()
	now := e.loop.Now()
	var entries []Entry
	for i := range tables {
		entries = append(entries, describeTable(&tables[i], now))
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Attr, b.Attr), cmp.Compare(a.Mask, b.Mask)) })
	for i := range slices.Backward(held) {
		entries = append(entries, describeEntry(&held[i], now))
	}
	return entries
}

func describeTable(t *store.HeldTable, now store.Time) Entry {
	out := Entry{
		Source: "replica", Attr: t.ID.Attr, Method: mad.GetTable, Records: t.Len(),
		Age: (now - t.Stamp.At).Seconds(), TTL: t.Lifetime.Seconds(), Hits: t.Hits,
	}
	if key := cache.Key(t.ID.Shape); t.Paths != nil {
		out.Method, out.Mask, out.Query = mad.Get, key.Mask(), new(key.Path())
	}
	return out
}

func describeEntry(entry *store.HeldEntry, now store.Time) Entry {
	out := Entry{
		Source: "lru", Attr: mad.AttrPathRecord, Method: entry.Key.Method(), Mask: entry.Key.Mask(),
		Query: new(entry.Key.Path()), Status: entry.Status, Records: entry.Len(),
		Age: (now - entry.Fetched).Seconds(), TTL: entry.Lifetime.Seconds(), Hits: entry.Hits,
	}
	if out.Records > 0 {
		out.Path = new(entry.Path(0))
	}
	return out
}
