package cache

import (
	"maps"
	"time"

	"github.com/saproxy/saproxy/mad"
)

const (
	// Settle is how long after a port left the SA may still offer paths to it.
	Settle = 10 * time.Second
	// maxJournal is above the number of GUIDs and LIDs that a subnet's ports can have.
	maxJournal = 1 << 17
)

// Time is a reading of a monotonic clock.
type Time = time.Duration

// Stamp is the moment before a query was sent. The SA's answer is at least that fresh.
type Stamp struct {
	At  Time
	seq uint64
}

// Journal remembers the last change of each end, to judge answers that were under way at
// the time, and records inside tables. The zero value is ready.
type Journal struct {
	seq     uint64
	flushed uint64
	settles Time // the latest of any entry
	ends    map[End]journalEntry
	// NodeRecords change without their paths, so they have a list of their own.
	descriptions map[End]journalEntry
}

type journalEntry struct {
	seq     uint64
	settles Time
	lid     mad.LID // that a GUID was last known to have
}

func (e journalEntry) doubts(s Stamp) bool { return s.seq < e.seq || s.At < e.settles }

// Stamp returns the present moment.
func (j *Journal) Stamp(now Time) Stamp { return Stamp{At: now, seq: j.seq} }

// Before reports whether something was invalidated between s and later.
func (s Stamp) Before(later Stamp) bool { return s.seq < later.seq }

// Flush voids every stamp given so far.
func (j *Journal) Flush() {
	j.seq++
	j.flushed = j.seq
}

// Reset is Flush, and forgets the ports too, but for those that the SM may not have finished
// with. Nothing may be held any longer.
func (j *Journal) Reset(now Time) {
	j.Flush()
	for _, list := range []*map[End]journalEntry{&j.ends, &j.descriptions} {
		maps.DeleteFunc(*list, func(_ End, e journalEntry) bool { return e.settles <= now })
		if len(*list) == 0 || len(*list) >= maxJournal/2 {
			*list = nil
		}
	}
}

// Full reports whether the journal needs a Reset before the next note.
func (j *Journal) Full() bool { return max(len(j.ends), len(j.descriptions)) >= maxJournal }

// Note records a change of the given ends. Until settles, the SA's answers about them may
// still be the old ones. Zero says that the SM has finished with a port, but not with a group.
func (j *Journal) Note(settles Time, ends ...End) { j.note(&j.ends, settles, ends) }

// NoteDescription is Note for a change of a port's NodeRecord alone. GUID 0 stands
// for all that were asked for so far.
func (j *Journal) NoteDescription(settles Time, guid mad.GUID) {
	j.note(&j.descriptions, settles, []End{GUIDEnd(guid), AnyPort})
}

func (j *Journal) note(list *map[End]journalEntry, settles Time, ends []End) {
	if *list == nil {
		*list = map[End]journalEntry{}
	}
	j.seq++
	j.settles = max(j.settles, settles)
	for _, end := range ends {
		e := (*list)[end]
		if !end.isGroup() || settles > e.settles {
			e.settles = settles
		}
		e.seq = j.seq
		(*list)[end] = e
	}
}

// Remember keeps the LID of a port that has just been noted, for when it returns.
func (j *Journal) Remember(guid mad.GUID, lid mad.LID) {
	e := j.ends[GUIDEnd(guid)]
	e.lid = lid
	j.ends[GUIDEnd(guid)] = e
}

// LIDOf returns the LID that Remember was last given for a port, or 0.
func (j *Journal) LIDOf(guid mad.GUID) mad.LID { return j.ends[GUIDEnd(guid)].lid }

// Flushed reports whether a Flush came after s.
func (j *Journal) Flushed(s Stamp) bool { return s.seq < j.flushed }

// Quiet reports whether nothing at all has changed after s, or was unsettled then.
func (j *Journal) Quiet(s Stamp) bool { return s.seq == j.seq && s.At >= j.settles }

// Doubts reports whether an answer about the ends, asked for at s, may be out of date.
func (j *Journal) Doubts(s Stamp, ends ...End) bool {
	for _, end := range ends {
		if j.ends[end].doubts(s) {
			return true
		}
	}
	return false
}

// DoubtsDescription is Doubts for what NoteDescription was told.
func (j *Journal) DoubtsDescription(s Stamp, end End) bool { return j.descriptions[end].doubts(s) }

// Changed reports whether one of the ends changed after s.
func (j *Journal) Changed(s Stamp, ends ...End) bool {
	s.At = j.settles // so that only the order counts
	return j.Doubts(s, ends...)
}
