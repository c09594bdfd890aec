package history

import (
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Flapped is the kind of a summary's line for ports that kept leaving and coming. No event has it.
const Flapped Kind = "flapped"

// A port flaps if it leaves flapCount times, never more than flapPause apart. A reboot may
// take the link down twice.
const (
	flapCount = 4
	flapPause = 10 * time.Minute
)

// Line is events that are alike, and follow each other closely. Its Time is the first one's,
// and it has each of their ports once.
type Line struct {
	Event
	Until time.Time // of the last event
	Times int       // how often it happened; to a port, if it is about ports
}

// Summarize folds events into about a screen of lines, the oldest first. The more there are of a
// sort, the longer the pauses that a line spans. So a reboot of many hosts hides no edit.
func Summarize(events []Event) []Line {
	const portLines, sweepLines, otherLines = 12, 4, 24
	var ports, sweeps, others []Line
	flaps, rest := findFlaps(events)
	for _, e := range rest {
		switch line := (Line{e, e.Time, 1}); {
		case e.Kind == Sweep:
			sweeps = append(sweeps, line)
		case e.Kind.routine():
			ports = append(ports, line)
		default:
			others = append(others, line)
		}
	}
	lines := slices.Concat(foldTo(otherLines, others), foldTo(portLines, ports), foldTo(sweepLines, flaps), foldTo(sweepLines, sweeps))
	slices.SortStableFunc(lines, func(a, b Line) int { return a.Time.Compare(b.Time) })
	return lines
}

// foldTo folds with the shortest pause that leaves at most so many lines, or else with the longest.
func foldTo(most int, lines []Line) (folded []Line) {
	for _, pause := range []time.Duration{time.Second, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 24 * time.Hour} {
		if folded = fold(lines, pause); len(folded) <= most {
			break
		}
	}
	return folded
}

// fold joins each line, in the order of time, to the last like it that ended at most a pause before.
func fold(lines []Line, pause time.Duration) (folded []Line) {
	type sort struct {
		kind    Kind
		cause   string
		dropped Dropped
	}
	type open struct {
		index int
		times map[identity]int
	}
	last := map[sort]open{}
	for _, l := range lines {
		key := sort{l.Kind, l.Cause, l.Dropped}
		o, ok := last[key]
		if !ok || l.Time.Sub(folded[o.index].Until) > pause {
			o = open{len(folded), map[identity]int{}}
			last[key], folded = o, append(folded, Line{Event: Event{Time: l.Time, Kind: l.Kind, Cause: l.Cause, Dropped: l.Dropped}})
		}
		into := &folded[o.index]
		if l.Until.After(into.Until) {
			into.Until = l.Until
		}
		if len(l.Ports) == 0 {
			into.Times += l.Times
		}
		for _, p := range l.Ports {
			if o.times[p.identity()] == 0 {
				into.Ports = append(into.Ports, p)
			}
			o.times[p.identity()] += l.Times
			into.Times = max(into.Times, o.times[p.identity()])
		}
	}
	return folded
}

// identity is a port's GUID, or its LID where that is not known.
type identity struct {
	guid mad.GUID
	lid  mad.LID
}

func (p Port) identity() identity {
	if p.GUID != 0 {
		return identity{guid: p.GUID}
	}
	return identity{lid: p.LIDs.First}
}

// findFlaps returns a line for each time that a port flapped, and the events without those ports.
func findFlaps(events []Event) (flaps []Line, rest []Event) {
	type run struct {
		Line
		down bool
	}
	type step struct{ event, port int }
	latest, runOf := map[identity]*run{}, map[step]*run{}
	var runs []*run
	for i, e := range events {
		if e.Kind != Left && e.Kind != Came || e.Dropped == Everything {
			continue
		}
		for j, p := range e.Ports {
			r := latest[p.identity()]
			current := r != nil && e.Time.Sub(r.Until) <= flapPause
			switch {
			case e.Kind == Came && !(current && r.down):
				continue
			case !current:
				r = &run{Line: Line{Event: Event{Time: e.Time, Kind: Flapped, Cause: "left and came", Ports: []Port{p}, Dropped: Paths}}}
				latest[p.identity()], runs = r, append(runs, r)
			}
			if r.down = e.Kind == Left; r.down {
				r.Times++
			}
			r.Until, runOf[step{i, j}] = e.Time, r
		}
	}
	for _, r := range runs {
		if r.Times >= flapCount {
			flaps = append(flaps, r.Line)
		}
	}
	for i, e := range events {
		var steady []Port
		for j, p := range e.Ports {
			if r := runOf[step{i, j}]; r == nil || r.Times < flapCount {
				steady = append(steady, p)
			}
		}
		if len(steady) > 0 || len(e.Ports) == 0 {
			e.Ports = steady
			rest = append(rest, e)
		}
	}
	return flaps, rest
}

// StillDown returns the ports that left, and did not come back.
func StillDown(events []Event) (down []Port) {
	seen := map[identity]bool{}
	for _, e := range slices.Backward(events) {
		for _, p := range e.Ports {
			if (e.Kind == Left || e.Kind == Came) && !seen[p.identity()] {
				seen[p.identity()] = true
				if e.Kind == Left {
					down = append(down, p)
				}
			}
		}
	}
	return down
}

// About returns the events of the ports that are meant, under whichever name or LID they then
// had, and those that made nodes drop everything. It reports whether any event names such a port.
func (l Log) About(meant func(Port) bool) (_ Log, named bool) {
	ports := map[identity]bool{}
	for _, e := range l.Events {
		for _, p := range e.Ports {
			if meant(p) {
				ports[p.identity()] = true
			}
		}
	}
	about := Log{Events: []Event{}, Forgotten: l.Forgotten}
	for _, e := range l.Events {
		own := slices.DeleteFunc(slices.Clone(e.Ports), func(p Port) bool { return !ports[p.identity()] })
		if len(own) > 0 {
			e.Ports = own
		}
		if len(own) > 0 || e.Dropped == Everything {
			about.Events = append(about.Events, e)
		}
	}
	return about, len(ports) > 0
}
