package share

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
)

// Whatever shapes nodes ask for, an edition stays within these bounds. Past them, the SA answers.
const (
	maxTables       = 4096
	maxTablesOfHost = 32 // that one host has caused to be made
	maxEditionBytes = 128 << 20
)

// edition is all that is shared on the strength of one reading. It grows as nodes want tables.
// Its methods are safe for concurrent use.
type edition struct {
	*fabric
	number uint64 // never 0, and short on the wire
	made   time.Time
	ports  portList
	added  mad.PortList
	moved  atomic.Bool // the SA no longer has some record of the reading
	shelf  *shelf

	mu         sync.Mutex
	partitions map[partition]*layouts
	tables     map[question]*table
	wishes     map[question]bool // whose tables are being made
	charges    map[int]int       // tables, by the host that wished for them
}

// shelf has the documents of one edition, and counts all of its memory. It outlasts the edition,
// for the nodes that were fetching one. It is safe for concurrent use.
type shelf struct {
	documents sync.Map // bodies by their digests
	bytes     atomic.Int64
}

// put returns zero if there is no room.
func (s *shelf) put(body []byte) mad.Digest {
	digest := mad.DigestOf(body)
	if s.get(digest) == nil {
		if s.full() {
			return mad.Digest{}
		}
		s.documents.Store(digest, body)
		s.bytes.Add(int64(len(body)))
	}
	return digest
}

func (s *shelf) get(digest mad.Digest) []byte {
	held, _ := s.documents.Load(digest)
	body, _ := held.([]byte)
	return body
}

func (s *shelf) full() bool { return s.bytes.Load() >= maxEditionBytes }

// layouts is the kinds of one partition, and the document of each leaf that has a source.
type layouts struct {
	*kinds
	ofLeaf []mad.Digest
}

// question names a table. Its source is zero for NodeRecords, and in a wish for a table whose
// partition is not sorted yet.
type question struct {
	shape  mad.TableShape
	source end
}

// table is what the SA answered to a question. It does not change.
type table struct {
	question
	records  mad.Digest
	position mad.Position // of the journal, before NodeRecords were asked for

	answers []answer // by column
	samples [][]pair // by column; the first of each got the answer
}

func partitionOf(shape mad.TableShape) partition {
	if !shape.Mask.Has(mad.PathPKey) {
		return anyPartition
	}
	return partition(shape.PKey.Partition())
}

func newEdition(f *fabric, former portList) *edition {
	e := &edition{
		fabric: f, number: 1 + rand.Uint64N(math.MaxUint32), made: time.Now(), partitions: map[partition]*layouts{},
		tables: map[question]*table{}, wishes: map[question]bool{}, charges: map[int]int{}, shelf: new(shelf),
	}
	e.ports, e.added = former.update(f.hosts)
	e.shelf.put(e.ports.Body)
	return e
}

// layoutsOf sorts the pairs for a partition, unless that was done. Only one goroutine at a time
// may ask for a new one.
func (e *edition) layoutsOf(p partition) *layouts {
	e.mu.Lock()
	l := e.partitions[p]
	e.mu.Unlock()
	if l != nil {
		return l
	}
	l = &layouts{ofLeaf: make([]mad.Digest, len(e.leaves))}
	var last []uint16 // most leaves have the layout of the one before
	var digest mad.Digest
	l.kinds = sortPairs(e.fabric, p, func(leaf int, columns []uint16) {
		if !slices.Equal(columns, last) {
			last, digest = append(last[:0], columns...), e.shelf.put(mad.Layout{Added: e.added, Columns: columns}.Pack())
		}
		l.ofLeaf[leaf] = digest
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.partitions[p] = l
	e.shelf.bytes.Add(int64(l.bytes()))
	return l
}

func (e *edition) add(t *table) {
	const perColumn = len(answer{}) + 24 + 16*pairsPerKind
	e.mu.Lock()
	defer e.mu.Unlock()
	e.tables[t.question] = t
	e.shelf.bytes.Add(int64(perColumn * len(t.answers)))
}

// find returns the question that a host's shape comes to, its table if there is one, and the
// host's layout. It reports false if the host can have no such table.
func (e *edition) find(shape mad.TableShape, h int) (q question, t *table, layout mad.Digest, ok bool) {
	q.shape = shape
	p := partitionOf(shape)
	if !shape.Shareable() || shape.Mask.Has(mad.PathPKey) && (p == anyPartition || len(pkeysIn(e.hosts[h].Port, p)) == 0) {
		return q, nil, layout, false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := e.partitions[p]; l != nil && shape.Attr == mad.AttrPathRecord {
		layout = l.ofLeaf[e.hosts[h].leaf]
		if q.source, ok = l.sourceOf(h); !ok || layout == (mad.Digest{}) {
			return q, nil, layout, false
		}
	}
	return q, e.tables[q], layout, true
}

// wish notes that a host wants a table. It reports whether the table is to be made, and whether
// that is this wish's doing. The caller then calls granted when it is over.
func (e *edition) wish(q question, h int) (coming, first bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.wishes[q] {
		return true, false
	}
	if e.charges[h] >= maxTablesOfHost || len(e.tables)+len(e.wishes) >= maxTables || e.shelf.full() {
		return false, false
	}
	e.wishes[q] = true
	e.charges[h]++
	return true, true
}

func (e *edition) granted(q question) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.wishes, q)
}

// pathTables returns the tables of paths that have been made.
func (e *edition) pathTables() (tables []*table) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range e.tables {
		if t.shape.Attr == mad.AttrPathRecord {
			tables = append(tables, t)
		}
	}
	return tables
}

// outdated returns the LIDs that a change names, by themselves or by a GUID.
func (f *fabric) outdated(c ledger.Change) []mad.LIDRange {
	lids := slices.Clone(c.LIDs)
	for _, guid := range c.GUIDs {
		if lid, ok := f.lidOf[guid]; ok {
			lids = append(lids, mad.LIDRange{First: lid, Last: lid})
		}
	}
	return lids
}

// current returns a test of whether a change has left a host as it was read.
func (f *fabric) current(c ledger.Change) func(h int) bool {
	named := map[int]bool{}
	for _, r := range f.outdated(c) {
		for h := f.firstHostFrom(r.First); h < len(f.hosts) && f.hosts[h].LID <= r.Last; h++ {
			named[h] = true
		}
	}
	return func(h int) bool { return !c.Everything && !named[h] }
}
