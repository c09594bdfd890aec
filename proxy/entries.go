package proxy

import (
	"cmp"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// Entry describes something held: an answer in the LRU, a table of the replica, or one of
// its rows. For a NodeRecord, Query and Path name only the port, as their destination.
type Entry struct {
	Source  string          `json:"source"` // lru or replica
	Attr    mad.Attr        `json:"attribute"`
	Method  mad.Method      `json:"method"`
	Mask    mad.Mask        `json:"mask"`
	Query   *mad.PathRecord `json:"query,omitempty"` // the masked fields; a table's has no destination
	Status  mad.Status      `json:"status"`
	Records int             `json:"records"`
	Path    *mad.PathRecord `json:"path,omitempty"`   // the first of an LRU entry's, or a row's
	Age     float64         `json:"age"`              // seconds since the SA was asked
	TTL     float64         `json:"ttl"`              // the age at which it expires
	Hits    uint32          `json:"hits"`             // since then; a row has its table's
	Client  policy.Client   `json:"client"`           // the kind whose query had it fetched
	Shared  bool            `json:"shared,omitempty"` // the table came from the master, not from the SA
}

// Selection names the ports that answers lead to. The zero value selects all answers.
type Selection struct {
	GIDs []mad.GID
	LIDs []mad.LID
}

func (s *Selection) has(gid mad.GID, lid mad.LID, lmc uint8) bool {
	return len(s.GIDs)+len(s.LIDs) == 0 ||
		slices.ContainsFunc(s.GIDs, func(g mad.GID) bool { return g.GUID() == gid.GUID() }) ||
		slices.ContainsFunc(s.LIDs, func(l mad.LID) bool { return l>>lmc == lid>>lmc })
}

func (s *Selection) hasAnswer(key *cache.Key, a *cache.Answer, lmc uint8) bool {
	for i := range a.Len() {
		if p := a.Path(i); s.has(p.DGID, p.DLID, lmc) {
			return true
		}
	}
	return s.has(key.DGID(), key.DLID(), lmc)
}

// Entries lists the tables, then the LRU from its most recently used entry on.
func (e *Engine) Entries() []Entry {
	e.loop.Lock()
	tables, held := e.store.Snapshot(false)
	e.loop.Unlock()
	now := e.loop.Now()
	var entries []Entry
	for i := range tables {
		entries = append(entries, describeTable(&tables[i], now))
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Attr, b.Attr), cmp.Compare(a.Mask, b.Mask)) })
	for i := range slices.Backward(held) {
		entries = append(entries, heldInLRU(&held[i]).describe(now))
	}
	return entries
}

// Rows lists the selected answers one by one: the LRU's, then the rows of the tables of paths.
func (e *Engine) Rows(selection Selection) []Entry {
	var entries []Entry
	for _, held := range e.selected(selection) {
		entries = append(entries, held.describe(e.loop.Now()))
	}
	return entries
}

// heldAnswer is an entry of the LRU or a row of a table.
type heldAnswer struct {
	source   string
	question store.Question
	answer   cache.Answer
	fetched  store.Time
	lifetime store.Time
	hits     uint32
	shared   bool
}

func heldInLRU(entry *store.HeldEntry) heldAnswer {
	return heldAnswer{"lru", store.QuestionOf(&entry.Entry), entry.Answer, entry.Fetched, entry.Lifetime, entry.Hits, false}
}

// selected takes the lock itself, and does as little as it can under it.
func (e *Engine) selected(selection Selection) (answers []heldAnswer) {
	e.loop.Lock()
	tables, entries := e.store.Snapshot(true)
	lmc := e.fabric.View().Port.LMC
	e.loop.Unlock()
	for i := range slices.Backward(entries) {
		if selection.hasAnswer(&entries[i].Key, &entries[i].Answer, lmc) {
			answers = append(answers, heldInLRU(&entries[i]))
		}
	}
	slices.SortFunc(tables, func(a, b store.HeldTable) int { return slices.Compare(a.ID.Shape[:], b.ID.Shape[:]) })
	for _, t := range tables {
		for row, doubted := range t.Doubted {
			if gid, lid := t.Paths.Destination(row); !doubted && selection.has(gid, lid, lmc) {
				answers = append(answers, heldAnswer{"replica", t.Question(row), t.Paths.Answer(row, new(replica.Record)), t.Stamp.At, t.Lifetime, t.Hits, t.Shared()})
			}
		}
	}
	return answers
}

func (h heldAnswer) describe(now store.Time) Entry {
	key, req := &h.question.Key, h.question.Request()
	out := Entry{
		Source: h.source, Attr: req.Attr(), Method: req.Method(), Mask: req.Mask(), Query: new(key.Path()),
		Status: h.answer.Status, Records: h.answer.Len(),
		Age: (now - h.fetched).Seconds(), TTL: h.lifetime.Seconds(), Hits: h.hits, Client: h.question.Client, Shared: h.shared,
	}
	if out.Records > 0 {
		out.Path = new(h.answer.Path(0))
	}
	return out
}

func describeTable(t *store.HeldTable, now store.Time) Entry {
	out := Entry{
		Source: "replica", Attr: t.ID.Attr, Method: mad.GetTable, Records: t.Len(),
		Age: (now - t.Stamp.At).Seconds(), TTL: t.Lifetime.Seconds(), Hits: t.Hits, Client: t.Client, Shared: t.Shared(),
	}
	if key := cache.Key(t.ID.Shape); t.Paths != nil {
		out.Method, out.Mask, out.Query = mad.Get, key.Mask(), new(key.Path())
	}
	return out
}
