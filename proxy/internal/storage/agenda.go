package storage

import (
	"math/rand/v2"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// maxTasks bounds the changed ports that wait to be read. More become one rescan.
	// As many again may wait to be read a second time.
	maxTasks = 64

	// What work costs the SA, roughly. Finding a NodeRecord by LID searches all nodes.
	portCost      = 50 * time.Microsecond
	unitCost      = 100 * time.Microsecond
	portTableCost = time.Millisecond

	// After a failure the SA is left alone for a time that doubles between these.
	firstBackoff, longestBackoff = time.Second, time.Minute
)

// subject is a port, by its GUID or else by a LID.
type subject struct {
	guid mad.GUID
	lid  mad.LID
}

func (s subject) target() sa.Target {
	if s.lid != 0 {
		return sa.ByLID(s.lid)
	}
	return sa.ByPortGUID(s.guid)
}

// task is the reading of one port.
type task struct {
	announced bool // trap 144 has said that it manages devices
	try       int  // how many went before
	urgent    bool // the replica is wrong, or may be, until it is done
	pause     time.Duration
	due       time.Time // zero until plan has drawn it
}

// job is what the worker does next: a rescan, or else a task.
type job struct {
	rescan bool
	subject
	task
}

// agenda says which work is due when. It takes now, and does nothing itself.
type agenda struct {
	tasks     map[subject]task
	doubted   bool      // anything may have changed
	rescanDue time.Time // zero until plan has drawn it
	backoff   time.Duration
	notBefore time.Time
}

func newAgenda() agenda { return agenda{tasks: map[subject]task{}} }

// add takes a port that has changed.
func (a *agenda) add(who subject, t task) {
	t.urgent = true
	if former := a.tasks[who]; former.urgent {
		t.due = former.due
	}
	a.tasks[who] = t
	if a.count(true) > maxTasks {
		a.drop(who)
		a.doubt()
	}
}

// later has a port read after a pause, unless a task for it waits already or too many do.
func (a *agenda) later(who subject, t task, pause time.Duration) {
	if _, waits := a.tasks[who]; !waits && a.count(false) < maxTasks {
		a.tasks[who] = task{announced: t.announced, try: t.try, pause: pause}
	} else if !waits && t.announced {
		a.doubt()
	}
}

func (a *agenda) drop(who subject) { delete(a.tasks, who) }

func (a *agenda) count(urgent bool) (n int) {
	for _, t := range a.tasks {
		if t.urgent == urgent {
			n++
		}
	}
	return n
}

func (a *agenda) doubt() {
	if !a.doubted {
		a.doubted, a.rescanDue = true, time.Time{}
	}
}

func (a *agenda) urgent() bool { return a.doubted || a.count(true) > 0 }

// hurry makes the urgent work due, for a client that would otherwise have asked the SA itself.
func (a *agenda) hurry(now time.Time) {
	if a.urgent() {
		a.notBefore = time.Time{}
	}
	if a.doubted {
		a.rescanDue = now
	}
	for who, t := range a.tasks {
		if t.urgent {
			t.due = now
			a.tasks[who] = t
		}
	}
}

// pace is how background work is spread.
type pace struct {
	crowd  float64       // work that costs the SA one second is spread over so many
	period time.Duration // of rescans, at least
	units  int
}

func (p pace) spread(cost time.Duration) time.Duration { return time.Duration(p.crowd * float64(cost)) }

// plan draws the times of new work.
func (a *agenda) plan(now time.Time, p pace) {
	if a.rescanDue.IsZero() {
		spread := p.spread(portTableCost + time.Duration(p.units)*unitCost)
		wait := rand.N(spread + 1)
		if period := max(p.period, spread); !a.doubted {
			wait = period*7/10 + rand.N(period/4+1) // so that it is whole before the last one is too old
		}
		a.rescanDue = now.Add(wait)
	}
	for who, t := range a.tasks {
		if t.due.IsZero() {
			t.due = now.Add(t.pause + rand.N(p.spread(time.Duration(len(a.tasks))*portCost)+1))
			a.tasks[who] = t
		}
	}
}

// take removes and returns the job that is due. If there is none, it says when one will be.
func (a *agenda) take(now time.Time, mayRescan bool) (_ *job, due time.Time) {
	next := job{task: task{due: now.Add(idleAfter)}}
	for who, t := range a.tasks {
		if t.due.Before(next.due) {
			next = job{subject: who, task: t}
		}
	}
	if mayRescan && !a.rescanDue.After(next.due) {
		next = job{rescan: true, task: task{urgent: a.doubted, due: a.rescanDue}}
	}
	switch {
	case a.notBefore.After(now):
		return nil, a.notBefore
	case next.due.After(now):
		return nil, next.due
	case next.rescan:
		a.doubted, a.rescanDue = false, time.Time{}
		for who, t := range a.tasks {
			if !t.announced { // the rescan reads it
				next.urgent = next.urgent || t.urgent
				a.drop(who)
			}
		}
	default:
		a.drop(next.subject)
	}
	return &next, time.Time{}
}

// failed takes back a job that the SA did not answer.
func (a *agenda) failed(j *job, now time.Time) {
	a.backoff = min(max(2*a.backoff, firstBackoff), longestBackoff)
	a.notBefore = now.Add(a.backoff/2 + rand.N(a.backoff/2))
	_, superseded := a.tasks[j.subject]
	switch {
	case j.rescan && j.urgent:
		a.doubt()
	case j.rescan || superseded:
	case j.urgent:
		a.add(j.subject, j.task)
	default:
		a.later(j.subject, j.task, 0)
	}
}

func (a *agenda) succeeded() { a.backoff, a.notBefore = 0, time.Time{} }
