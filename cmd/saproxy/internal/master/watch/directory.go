package watch

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
)

// maxRemembered bounds the ports that are known, with those that have left.
const maxRemembered = 2 * 0xc000

// endPort is a port that has a LID.
type endPort struct {
	guid     mad.GUID
	lid      mad.LID // the base LID
	isSwitch bool    // false if only a scan found it
}

// listing is the ports at one moment. It does not change.
type listing struct {
	ports []endPort // by LID
	// noTables is why the ports were found by a scan of the LIDs, or nil if a table gave them.
	noTables error
}

// hosts returns the ports that are not known to be switches.
func (l listing) hosts() []endPort {
	return slices.DeleteFunc(slices.Clone(l.ports), func(p endPort) bool { return p.isSwitch })
}

// directory knows each port's LID, also after the port has left, as notices give only a
// GID and nodes are told only LIDs. It is safe for concurrent use.
type directory struct {
	ledger *ledger.Ledger
	lmc    atomic.Uint32 // the master's own, which is the subnet's

	mu      sync.Mutex
	lids    map[mad.GUID]mad.LID
	named   map[mad.LID]time.Time // when nodes were last told of it
	listing listing
}

func newDirectory(l *ledger.Ledger) *directory {
	return &directory{ledger: l, lids: map[mad.GUID]mad.LID{}, named: map[mad.LID]time.Time{}}
}

func (d *directory) around(lid mad.LID) mad.LIDRange {
	low := mad.LID(1)<<d.lmc.Load() - 1
	return mad.LIDRange{First: lid &^ low, Last: lid | low}
}

func (d *directory) lidOf(guid mad.GUID) (mad.LID, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	lid, ok := d.lids[guid]
	return lid, ok
}

func (d *directory) rangeOf(guid mad.GUID) (mad.LIDRange, bool) {
	lid, ok := d.lidOf(guid)
	return d.around(lid), ok
}

// learn notes the LID of a port that has come.
func (d *directory) learn(guid mad.GUID, lid mad.LID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.lids[guid]; known || len(d.lids) < maxRemembered {
		d.lids[guid] = lid
	}
}

func (d *directory) setListing(l listing) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.lids)+len(l.ports) > maxRemembered {
		maps.DeleteFunc(d.lids, func(_ mad.GUID, lid mad.LID) bool { return time.Since(d.named[lid]) > time.Hour })
	}
	for _, p := range l.ports {
		d.lids[p.guid] = p.lid
	}
	d.listing = l
}

func (d *directory) list() listing {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.listing
}

// name tells the nodes to forget the ports with these LIDs. If they are much of the
// fabric, it says "everything", after which nodes spread their refetch.
func (d *directory) name(reason string, lids ...mad.LID) {
	const few = 1024
	if len(lids) == 0 {
		return
	}
	var c ledger.Change
	d.mu.Lock()
	for _, lid := range lids {
		c.LIDs, d.named[lid] = append(c.LIDs, d.around(lid)), time.Now()
	}
	if len(lids) > max(few, len(d.listing.ports)/2) {
		c = ledger.Change{Everything: true}
	}
	d.mu.Unlock()
	d.ledger.Post(reason, c)
}

// namedSince reports whether nodes were told of a LID at or after t.
func (d *directory) namedSince(lid mad.LID, t time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.named[lid].Before(t)
}

// traits holds, for each LID, the bytes of some table that bear on its paths.
type traits map[mad.LID]string

// altered returns the LIDs that both readings have, with different traits.
func (t traits) altered(old traits) (lids []mad.LID) {
	for lid, now := range t {
		if before, ok := old[lid]; ok && before != now {
			lids = append(lids, lid)
		}
	}
	return lids
}

// different returns the LIDs that were altered, or that only one reading has. Against no
// reading at all, there are none.
func (t traits) different(old traits) []mad.LID {
	if old == nil {
		return nil
	}
	return slices.Concat(t.altered(old), t.without(old), old.without(t))
}

func (t traits) without(other traits) (lids []mad.LID) {
	for lid := range t {
		if _, ok := other[lid]; !ok {
			lids = append(lids, lid)
		}
	}
	return lids
}
