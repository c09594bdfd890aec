package watch

import (
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
)

const (
	// quietTime without an SMP ends a sweep. One of 5,000 hosts has pauses of 0.3 s.
	quietTime = 500 * time.Millisecond
	// longSweep is how often a sweep that does not end is reported all the same.
	longSweep = 2 * time.Second
	// overdue is how long after its last SMP a sweep's dump is still awaited.
	overdue = 5 * time.Second
)

// reading is one poll of the SM.
type reading struct {
	time     time.Time // before the files were looked at and the SA was asked
	actCount uint32    // the SMPs that the SM has sent
	ports    int       // on the fabric
	dumped   bool      // OpenSM's dump of the subnet has changed
	notified bool      // a notice has come that only a heavy sweep causes
}

// sweepFinder finds heavy sweeps in the readings of one SM. A light sweep sends an SMP to
// each switch, and a heavy one several to each port before it reads any file.
type sweepFinder struct {
	last     reading
	sent     uint32    // SMPs since the last report or lull
	active   time.Time // when that count last grew
	heavy    bool      // there is something to report
	since    time.Time // when that became so
	began    time.Time // the last poll before any sweep that is under way
	underWay bool      // a heavy sweep has begun, and its dump is awaited
}

// restart forgets all but the reading, which may have been taken in mid-sweep.
func (f *sweepFinder) restart(r reading) { *f = sweepFinder{last: r, active: r.time, began: r.time} }

// next takes a reading, and returns the sweep that has ended with it, if any.
func (f *sweepFinder) next(r reading) (sweep opensm.Sweep, ended bool) {
	previous := f.last
	f.last = r
	grown := r.actCount - previous.actCount
	f.sent += grown
	if grown > 0 || r.notified {
		f.active = r.time
	}
	many := int64(f.sent) > 2*int64(r.ports)
	if !f.heavy && (many || r.notified) {
		f.heavy, f.since = true, r.time
	}
	f.underWay = f.underWay || many
	lull := r.time.Sub(f.active)

	sweep = opensm.Sweep{Began: f.began, Whole: r.dumped && f.underWay}
	ended = r.dumped || f.heavy && (lull >= quietTime || r.time.Sub(f.since) >= longSweep)
	if ended || !f.heavy && grown == 0 {
		f.heavy, f.sent = false, 0
	}
	switch {
	case r.dumped:
		// The next sweep may have begun already, but not before the last poll missed this dump.
		f.underWay, f.began = false, previous.time
	case !f.underWay || lull >= overdue:
		f.underWay, f.began = false, r.time
	}
	return sweep, ended
}
