package smview

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

const (
	// quietTime without an SMP ends a sweep. One of 5,000 hosts has pauses of 0.3 s.
	quietTime = 500 * time.Millisecond
	// longSweep is how often a sweep that does not end is reported all the same.
	longSweep = 2 * time.Second
	// longestPause is how long a sweep is taken to go on, unless its end was seen. A port that
	// ignores SMPs stalls it, and so does routing.
	longestPause = 2 * time.Minute
)

// Poll is one look at the SM.
type Poll struct {
	Time     time.Time // before the files were looked at and the SA was asked
	SM       mad.GUID
	Local    bool   // the SM is on the master's own port
	ActCount uint32 // the SMPs that it has sent
	Ports    int    // on the fabric; 0 until they are listed

	// What happened since the last Poll, and before the SA was asked.
	Dumped   bool // the SM dumped the subnet
	Notified bool // a notice came that only a heavy sweep causes
	Arrived  bool // one told of a new port, which is the last step of a sweep, even one with errors
}

// Sweep is a heavy sweep that has ended, or paused.
type Sweep struct {
	// Began is the time of a Poll before it.
	Began time.Time
	// Read is the time of a Poll after which the SM has surely read all its files, or zero.
	Read time.Time
}

// sweepFinder finds heavy sweeps in the polls of one SM. A light sweep sends an SMP to each
// switch, and a heavy one several to each port.
type sweepFinder struct {
	last     Poll
	sent     uint32    // SMPs since the last report or lull
	active   time.Time // when that count last grew
	heavy    bool      // there is something to report
	since    time.Time // when that became so
	sweep    Sweep     // to be reported
	began    time.Time // the last poll before any sweep that is under way
	underWay bool      // a heavy sweep has begun, and its end was not seen
}

// newSweepFinder begins with a poll that may have been made in mid-sweep.
func newSweepFinder(p Poll) sweepFinder { return sweepFinder{last: p, active: p.Time, began: p.Time} }

// next takes a poll, and returns the sweep that has ended with it, if any.
func (f *sweepFinder) next(p Poll) (sweep Sweep, ended bool) {
	previous := f.last
	f.last = p
	grown := p.ActCount - previous.ActCount
	f.sent += grown
	if grown > 0 || p.Notified {
		f.active = p.Time
	}
	many := p.Ports > 0 && int64(f.sent) > 2*int64(p.Ports)
	if !f.heavy && (many || p.Notified || p.Dumped) {
		f.heavy, f.since, f.sweep = true, p.Time, Sweep{Began: f.began}
	}
	f.underWay = f.underWay || many

	if p.Dumped || p.Arrived {
		if f.underWay {
			f.sweep.Read = f.began
		}
		// The next sweep may have begun already, but not before the last poll missed this end.
		f.underWay, f.began, f.sent = false, previous.Time, 0
	} else if !f.heavy && !f.underWay && grown == 0 {
		f.began = p.Time
	}
	ended = f.heavy && (p.Dumped || p.Time.Sub(f.active) >= quietTime || p.Time.Sub(f.since) >= longSweep)
	if ended || !f.heavy && grown == 0 {
		f.heavy, f.sent = false, 0
	}
	return f.sweep, ended
}
