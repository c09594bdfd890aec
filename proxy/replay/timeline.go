package replay

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

const (
	// burstGap is the longest pause between two notices with no question between them.
	burstGap = 50 * time.Millisecond
	// subscribing is how long a client may take between its subscriptions to several traps.
	subscribing = 100 * time.Millisecond
)

// script is the recorded answers to one question that have not been passed yet.
type script struct {
	turns    []turn
	upstream bool
	paces    bool // asking it moves the timeline on
	asked    bool
	portNews int // the timeline's, when it was last asked
}

// turn is an answer, or with nil silence, that was given several times in a row in one stretch.
type turn struct {
	answer  mad.Message
	times   int // that are left
	stretch int
	at      time.Time // of the first
	news    bool      // no cache could have known it
	taken   bool
}

// stretch is the part of a recording up to a notice, or after the last.
type stretch struct {
	notice  mad.Notice
	at      time.Time
	idle    bool // nothing was asked in it
	unasked int  // the recorded queries that have not come again
	held    bool // it has news, and none has been fetched
}

// timeline is where a recording stands. It starts with the first subscription, and from
// then on no answer comes from beyond the next notice.
//
// That notice is due as soon as the stretch's queries have all come again. A cache hides
// some of them, so it is also due when a clock that follows the queries reaches its
// recorded time. It waits, though, until something new in its stretch has been asked for.
type timeline struct {
	stretches []stretch
	current   int
	portNews  int // how many notices of a port's coming or going have been sent

	first           time.Time // in the recording
	position, since time.Time // the clock showed position at since
	subscribed      time.Time // the latest subscription; zero before the first
	sent            time.Time // the latest notice

	// The latest query of a client that had not subscribed, and when it came.
	early   *script
	earlyAt time.Time
}

func (l *timeline) addNotice(n mad.Notice, at time.Time) {
	last := &l.stretches[len(l.stretches)-1]
	last.notice, last.at = n, at
	l.stretches = append(l.stretches, stretch{})
}

// isUpkeep reports whether programs ask for attr on their own behalf, at times of their own.
func isUpkeep(attr mad.Attr) bool {
	return attr == mad.AttrClassPortInfo || attr == mad.AttrInformInfo || attr == mad.AttrInformInfoRecord
}

// count works out what each stretch waits for. A proxy's own queries count only in a
// recording without its clients'.
func (l *timeline) count(scripts map[question]*script) {
	clients := false
	for q, s := range scripts {
		clients = clients || !s.upstream && !isUpkeep(q.attr)
	}
	l.first = l.stretches[0].at
	for q, s := range scripts {
		s.paces = !isUpkeep(q.attr) && s.upstream != clients && s.turns[0].answer != nil
		if !s.paces {
			continue
		}
		if at := s.turns[0].at; l.first.IsZero() || at.Before(l.first) {
			l.first = at
		}
		for _, t := range s.turns {
			in := &l.stretches[t.stretch]
			in.unasked, in.held = in.unasked+t.times, in.held || t.news
		}
	}
	for i := range l.stretches {
		l.stretches[i].idle = l.stretches[i].unasked == 0
	}
}

func (l *timeline) subscribe(now time.Time) {
	if l.subscribed.IsZero() && l.since.IsZero() {
		l.position, l.since = l.first, now
	}
	// A daemon sends its first miss ahead of its subscription, and again after it.
	if s := l.early; s != nil && now.Sub(l.earlyAt) < subscribing {
		s.asked = false
		s.turns[0].times++
		l.stretches[s.turns[0].stretch].unasked++
	}
	l.subscribed, l.early = now, nil
}

func (l *timeline) clock(now time.Time) time.Time { return l.position.Add(now.Sub(l.since)) }

// answer takes the script's turn. A subscriber that asks again, though no port has come or
// gone, is only checking what it holds: that goes by the clock, and uses nothing up.
func (l *timeline) answer(s *script, fromSubscriber bool, now time.Time) mad.Message {
	recheck := fromSubscriber && s.asked && s.portNews == l.portNews
	s.asked, s.portNews = true, l.portNews
	for len(s.turns) > 1 && l.isOver(&s.turns[0], &s.turns[1], recheck, now) {
		s.turns = s.turns[1:]
	}
	t := &s.turns[0]
	in := &l.stretches[t.stretch]
	if !l.subscribed.IsZero() && t.stretch != l.current {
		// A client that has this answer early may never ask for it again.
		in.held = in.held && !s.paces
		return t.answer
	}
	if s.paces && t.news && !t.taken {
		in.held = false
		if !recheck || t.at.Before(l.clock(now)) {
			l.position, l.since = t.at, now
		}
	}
	t.taken = true
	if !recheck && t.times > 0 {
		t.times--
		if s.paces {
			in.unasked--
		}
		if s.paces && !fromSubscriber {
			l.early, l.earlyAt = s, now
		}
	}
	return t.answer
}

// isOver reports whether a question goes on from one turn to the next.
func (l *timeline) isOver(t, next *turn, recheck bool, now time.Time) bool {
	switch {
	case l.subscribed.IsZero():
		return t.times == 0
	case next.stretch > l.current:
		return false
	case t.stretch < l.current:
		return true
	case recheck:
		return t.taken && !next.at.After(l.clock(now))
	}
	return t.times == 0
}

// due returns when the next notice is to be sent. It is zero while there is none, or a query is awaited.
func (l *timeline) due(now time.Time) time.Time {
	in := &l.stretches[l.current]
	switch {
	case l.subscribed.IsZero() || l.current == len(l.stretches)-1 || in.held:
		return time.Time{}
	case in.idle:
		due := l.subscribed.Add(subscribing)
		if l.current > 0 {
			if paced := l.sent.Add(min(in.at.Sub(l.stretches[l.current-1].at), burstGap)); paced.After(due) {
				return paced
			}
		}
		return due
	case in.unasked == 0:
		return now
	}
	return now.Add(in.at.Sub(l.clock(now)))
}

// advance returns the next notice, and enters the stretch after it.
func (l *timeline) advance(now time.Time) mad.Notice {
	in := &l.stretches[l.current]
	if l.clock(now).After(in.at) {
		l.position, l.since = in.at, now
	}
	if trap := in.notice.Trap; trap == mad.TrapPortUp || trap == mad.TrapPortDown {
		l.portNews++
	}
	l.current, l.sent = l.current+1, now
	return in.notice
}
