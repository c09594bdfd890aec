package cache

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

const (
	// Settle is how long after a port left the SA may still offer paths to it.
	Settle = 10 * time.Second
	// maxJournal is above the number of ports that a subnet can have.
	maxJournal = 1 << 16
)

// Time is a reading of a monotonic clock.
type Time = time.Duration

// Stamp is the moment before a query was sent. The SA's answer is at least that fresh.
type Stamp struct {
	At  Time
	seq uint64
}

// Journal remembers each port's last change, to judge answers that were under way at the
// time, and records inside tables. The zero value is ready.
type Journal struct {
	seq     uint64
	flushed uint64
	ports   map[mad.GUID]journalEntry
}

type journalEntry struct {
	seq     uint64
	settles Time
}

// Stamp returns the present moment.
func (j *Journal) Stamp(now Time) Stamp { return Stamp{At: now, seq: j.seq} }

// Before reports whether something was invalidated between s and later.
func (s Stamp) Before(later Stamp) bool { return s.seq < later.seq }

// Flush voids every stamp given so far.
func (j *Journal) Flush() {
	j.seq++
	j.flushed = j.seq
}

// Reset is Flush, and forgets the ports too. Nothing may be held any longer.
func (j *Journal) Reset() {
	j.Flush()
	j.ports = nil
}

// Full reports whether the journal needs a Reset before the next Note.
func (j *Journal) Full() bool { return len(j.ports) >= maxJournal }

// Note records a port's change.
func (j *Journal) Note(guid mad.GUID, change Change, now Time) {
	if j.ports == nil {
		j.ports = map[mad.GUID]journalEntry{}
	}
	j.seq++
	for _, end := range touched(guid, change) {
		e := journalEntry{seq: j.seq}
		if change == Left {
			e.settles = now + Settle
		} else if end != guid {
			e.settles = j.ports[end].settles // another port may still be leaving
		}
		j.ports[end] = e
	}
}

// Flushed reports whether a Flush came after s.
func (j *Journal) Flushed(s Stamp) bool { return s.seq < j.flushed }

// Changed reports whether a port in scope changed after s.
func (j *Journal) Changed(scope Scope, s Stamp) bool {
	return s.seq < j.ports[scope[0]].seq || s.seq < j.ports[scope[1]].seq
}

// Unsettled reports whether a port in scope had only just left at s, so that a path to
// it may be one that the SM was about to remove.
func (j *Journal) Unsettled(scope Scope, s Stamp) bool {
	return s.At < j.ports[scope[0]].settles || s.At < j.ports[scope[1]].settles
}

// Doubts reports whether a record about guid from a table asked for at s is in doubt.
func (j *Journal) Doubts(guid mad.GUID, s Stamp) bool {
	e := j.ports[guid]
	return s.seq < e.seq || s.At < e.settles
}
