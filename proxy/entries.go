package proxy

import (
	"cmp"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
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
	entries, held, ttls := e.snapshot()
	now := e.now()
	for i, entry := range slices.Backward(held) {
		out := Entry{
			Source: "lru", Attr: mad.AttrPathRecord, Method: entry.Key.Method(), Mask: entry.Key.Mask(),
			Query: new(entry.Key.Path()), Status: entry.Status, Records: entry.Len(),
			Age: (now - entry.Fetched).Seconds(), TTL: ttls[i].Seconds(), Hits: entry.Hits,
		}
		if out.Records > 0 {
			out.Path = new(entry.Path(0))
		}
		entries = append(entries, out)
	}
	return entries
}

// snapshot takes the lock itself, and does as little as it can under it.
func (e *Engine) snapshot() (tables []Entry, held []cache.Entry, ttls []cache.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range e.replica.tables {
		if t.paths == nil && t.directory == nil {
			continue
		}
		out := Entry{
			Source: "replica", Attr: t.id.attr, Method: mad.GetTable, Records: t.records(),
			Age: (e.now() - t.stamp.At).Seconds(), TTL: e.tableTTL(t, 0).Seconds(), Hits: t.hits,
		}
		if key := cache.Key(t.id.shape); t.paths != nil {
			out.Method, out.Mask, out.Query = mad.Get, key.Mask(), new(key.Path())
		}
		tables = append(tables, out)
	}
	slices.SortFunc(tables, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Attr, b.Attr), cmp.Compare(a.Mask, b.Mask)) })
	held, ttls = make([]cache.Entry, e.lru.Len()), make([]cache.Time, e.lru.Len())
	for i, entry := range e.lru.Entries() {
		held[i], ttls[i] = *entry, e.entryTTL(entry, entry.TTL)
	}
	return tables, held, ttls
}
