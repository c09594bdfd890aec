package watch

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
)

const (
	// maxRemembered bounds the ports that are known, with those that have left.
	maxRemembered = 2 * 0xc000
	// manyPorts and half the fabric count as everything, after which nodes spread their refetch.
	manyPorts = 1024
	// longestUnsettled is how long after a port was invalidated a sweep's end still repeats that.
	longestUnsettled = 2 * time.Minute
)

// catchUp is when a port is invalidated again after its trap 144. OpenSM passes that on
// before it reads the port, which it was seen to do up to 13 s later.
var catchUp = []time.Duration{time.Second, 4 * time.Second, 15 * time.Second}

// directory knows each port's LID and name, also after the port has left, as notices give only
// a GID and nodes are told only LIDs. All invalidations of ports pass through it. It is safe for
// concurrent use.
type directory struct {
	ledger *ledger.Ledger
	lmc    atomic.Uint32 // the master's own, which is the subnet's

	mu      sync.Mutex
	ports   map[mad.GUID]knownPort
	owners  map[mad.LID]mad.GUID // by base LID
	present int                  // ports in the last reading

	invalidated map[mad.LID]time.Time // by base LID, when that was last done
	everything  time.Time             // when it was last done for all
	unsettled   map[mad.LID]time.Time // invalidated since the last sweep ended
	lagging     map[mad.LID]time.Time // when it sent a trap 144
	caughtUp    time.Time             // the last call of repeatDue
}

type knownPort struct {
	history.Port
	gone  bool
	moved time.Time // when it last left or came
}

func newDirectory(l *ledger.Ledger) *directory {
	return &directory{
		ledger: l, ports: map[mad.GUID]knownPort{}, owners: map[mad.LID]mad.GUID{},
		invalidated: map[mad.LID]time.Time{}, unsettled: map[mad.LID]time.Time{}, lagging: map[mad.LID]time.Time{},
	}
}

func (d *directory) around(lid mad.LID) mad.LIDRange {
	low := mad.LID(1)<<d.lmc.Load() - 1
	return mad.LIDRange{First: lid &^ low, Last: lid | low}
}

func (d *directory) port(guid mad.GUID) (history.Port, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, ok := d.ports[guid]
	return p.Port, ok
}

// movedSince reports whether a port has left or come after t.
func (d *directory) movedSince(t time.Time, guid mad.GUID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ports[guid].moved.After(t)
}

// portAt returns the port that has or last had a LID.
func (d *directory) portAt(lid mad.LID) history.Port {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.at(lid)
}

func (d *directory) at(lid mad.LID) history.Port {
	p := d.ports[d.owners[d.around(lid).First]].Port
	p.LIDs = d.around(lid)
	return p
}

func (d *directory) describe(n mad.NodeRecord) history.Port {
	return history.Port{GUID: n.PortGUID, Node: n.NodeGUID, LIDs: d.around(n.LID), Name: n.Description}
}

// learn notes the ports of a reading.
func (d *directory) learn(ports []Port) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.present = len(ports); len(d.ports)+len(ports) > maxRemembered {
		maps.DeleteFunc(d.ports, func(_ mad.GUID, p knownPort) bool { return p.gone })
	}
	for _, p := range ports {
		known := d.ports[p.PortGUID]
		known.Port = d.describe(p.NodeRecord)
		d.note(known)
	}
}

func (d *directory) note(p knownPort) {
	if _, known := d.ports[p.GUID]; known || len(d.ports) < maxRemembered {
		d.ports[p.GUID], d.owners[p.LIDs.First] = p, p.GUID
	}
}

// moved invalidates ports that Left or Came, as the SA had it at some time. The history gets
// each departure and arrival once, although a notice and a table both tell of it.
func (d *directory) moved(kind history.Kind, cause string, at time.Time, ports ...history.Port) {
	var news, repeats []history.Port
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range ports {
		old, known := d.ports[p.GUID]
		if known && old.LIDs == p.LIDs && (old.gone == (kind == history.Left) || d.invalidated[p.LIDs.First].After(at)) {
			repeats = append(repeats, p)
			continue
		}
		d.note(knownPort{p, kind == history.Left, time.Now()})
		news = append(news, p)
	}
	d.tell(kind, cause, news, repeats)
}

// tell invalidates ports, of which the history gets only the news. The caller holds the lock.
func (d *directory) tell(kind history.Kind, cause string, news, repeats []history.Port) {
	if len(news) > 0 {
		d.ledger.Record(kind, cause, d.change(news), news...)
	}
	if len(repeats) > 0 {
		d.ledger.Repeat(cause, d.change(repeats))
	}
}

// invalidate tells the nodes to forget the ports with these LIDs.
func (d *directory) invalidate(cause string, lids ...mad.LID) {
	d.invalidateAside(cause, time.Now(), lids...)
}

// invalidateAside is invalidate for what a reboot causes too. The history does not get the ports
// that have left or come since some time, as it has those events.
func (d *directory) invalidateAside(cause string, since time.Time, lids ...mad.LID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var news, repeats []history.Port
	seen := map[mad.LIDRange]bool{}
	for _, lid := range lids {
		p := d.at(lid)
		switch {
		case seen[p.LIDs]:
		case d.ports[p.GUID].moved.After(since):
			repeats = append(repeats, p)
		default:
			news = append(news, p)
		}
		seen[p.LIDs] = true
	}
	d.tell(history.Changed, cause, news, repeats)
}

// invalidateAll tells the nodes to forget everything.
func (d *directory) invalidateAll(kind history.Kind, cause string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.everything = time.Now()
	d.ledger.Record(kind, cause, ledger.Change{Everything: true})
}

// invalidateLagging is invalidate for a port whose change the SA may not show yet.
func (d *directory) invalidateLagging(cause string, lid mad.LID) {
	d.invalidate(cause, lid)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lagging[lid] = time.Now()
}

func (d *directory) change(ports []history.Port) (c ledger.Change) {
	now := time.Now()
	for _, p := range ports {
		c.LIDs, d.invalidated[p.LIDs.First], d.unsettled[p.LIDs.First] = append(c.LIDs, p.LIDs), now, now
	}
	return d.bounded(c)
}

func (d *directory) bounded(c ledger.Change) ledger.Change {
	if len(c.LIDs) > max(manyPorts, d.present/2) {
		return ledger.Change{Everything: true}
	}
	return c
}

// repeat invalidates ports once more, for a change that the history has.
func (d *directory) repeat(cause string, lids []mad.LID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var c ledger.Change
	for _, lid := range lids {
		c.LIDs, d.invalidated[d.around(lid).First] = append(c.LIDs, d.around(lid)), time.Now()
	}
	if len(lids) > 0 {
		d.ledger.Repeat(cause, d.bounded(c))
	}
}

// repeatSince is for the end of a sweep. The SM tells of a port, and the SA shows it, before the
// SM has rerouted and read the QoS policy, so what nodes fetched in between may be wrong.
func (d *directory) repeatSince(began time.Time) {
	var lids []mad.LID
	d.mu.Lock()
	for lid, at := range d.unsettled {
		if !at.Before(began) && time.Since(at) < longestUnsettled {
			lids = append(lids, lid)
		}
	}
	clear(d.unsettled)
	d.mu.Unlock()
	d.repeat("the sweep ended in which ports changed", lids)
}

// repeatDue invalidates again the lagging ports whose time has come, and reports whether there were any.
func (d *directory) repeatDue(now time.Time) bool {
	var lids []mad.LID
	d.mu.Lock()
	for lid, at := range d.lagging {
		for _, lag := range catchUp {
			if due := at.Add(lag); due.After(d.caughtUp) && !due.After(now) {
				lids = append(lids, lid)
			}
		}
		if now.Sub(at) >= catchUp[len(catchUp)-1] {
			delete(d.lagging, lid)
		}
	}
	d.caughtUp = now
	d.mu.Unlock()
	d.repeat("the SA has caught up with ports that changed", lids)
	return len(lids) > 0
}

// invalidatedSince reports whether nodes have dropped the paths of any of these LIDs at or after t.
func (d *directory) invalidatedSince(t time.Time, lids ...mad.LID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, lid := range lids {
		if !d.invalidated[d.around(lid).First].Before(t) {
			return true
		}
	}
	return !d.everything.Before(t)
}
