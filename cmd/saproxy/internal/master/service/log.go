package service

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// longestList is how many bytes of folded names stand in a summary.
const longestList = 120

// LogView writes a master's history for people.
type LogView struct {
	Terminal view.Terminal
	Names    names.Map
	Zone     *time.Location
	All      bool // a line for each event and port, instead of a summary
}

// Print writes the log.
func (v LogView) Print(out io.Writer, l history.Log) error {
	lines := history.Summarize(l.Events)
	if v.All {
		lines = eachPort(l.Events)
	}
	var b strings.Builder
	if !l.Forgotten.IsZero() {
		fmt.Fprintln(&b, v.Terminal.Wrap("Some events until "+l.Forgotten.In(v.Zone).Format(time.DateTime)+" are now only in the master's own log.", 0))
	}
	kindWidth, droppedWidth := len("EVENT"), len("DROPPED")
	for _, line := range lines {
		kindWidth, droppedWidth = max(kindWidth, len(line.Kind)), max(droppedWidth, len(line.Dropped))
	}
	row := func(clock string, kind history.Kind, dropped history.Dropped, text string) {
		head := fmt.Sprintf("%-8s  %-*s  %-*s  ", clock, kindWidth, kind, droppedWidth, dropped)
		fmt.Fprintln(&b, view.Text(head)+v.Terminal.Wrap(view.Text(text), len(head)))
	}
	day, folded := "", false
	for _, line := range lines {
		at := line.Time.In(v.Zone)
		if today := at.Format("Mon 2006-01-02 MST"); today != day {
			day = today
			row("TIME", "EVENT", "DROPPED", today)
		}
		if line.Dropped == history.Nothing {
			line.Dropped = "-"
		}
		row(at.Format(time.TimeOnly), line.Kind, line.Dropped, v.tell(line))
		folded = folded || line.Times > 1 || len(line.Ports) > 1
	}
	if down := history.StillDown(l.Events); len(down) > 0 && !v.All {
		fmt.Fprintln(&b, "\nnot back: "+v.Terminal.Wrap(view.Text(v.ports(down)), len("not back: ")))
	}
	if folded {
		fmt.Fprintln(&b, "\n--all lists each event. A TARGET or --since narrows the log.")
	}
	_, err := io.WriteString(out, b.String())
	return err
}

func eachPort(events []history.Event) (lines []history.Line) {
	for _, e := range events {
		ports := e.Ports
		if len(ports) == 0 {
			lines = append(lines, history.Line{Event: e})
		}
		for i := range ports {
			e.Ports = ports[i : i+1]
			lines = append(lines, history.Line{Event: e})
		}
	}
	return lines
}

func (v LogView) tell(l history.Line) string {
	text := l.Cause
	if len(l.Ports) > 0 {
		text = v.ports(l.Ports) + ": " + text
	}
	switch {
	case l.Times > 1 && len(l.Ports) > 1:
		text += ", up to " + view.Count(l.Times) + " times each"
	case l.Times > 1:
		text += ", " + view.Count(l.Times) + " times"
	}
	from, until := l.Time.In(v.Zone), l.Until.In(v.Zone)
	switch {
	case until.Sub(from) < time.Second:
	case until.YearDay() == from.YearDay():
		text += ", until " + until.Format(time.TimeOnly)
	default:
		text += ", until " + until.Format(time.DateTime)
	}
	return text
}

// ports names a few ports, or else their hosts.
func (v LogView) ports(ports []history.Port) string {
	if len(ports) == 1 {
		return v.port(ports[0])
	}
	var whole []string
	var hosts view.Groups[string]
	for _, p := range ports {
		name := v.name(p)
		host, _, _ := strings.Cut(name, " ")
		whole = append(whole, name)
		hosts.Add(host, name)
	}
	if len(hosts.Keys) > 1 {
		whole = hosts.Keys
	}
	return fmt.Sprintf("%s (%s ports)", shortList(whole), view.Count(len(ports)))
}

func (v LogView) port(p history.Port) string {
	var addresses []string
	if p.LIDs.First != 0 {
		addresses = append(addresses, fmt.Sprint("LID ", p.LIDs.First))
	}
	name := v.name(p)
	if p.GUID != 0 && v.All && name != p.GUID.String() {
		addresses = append(addresses, p.GUID.String())
	}
	if len(addresses) == 0 || p.GUID == 0 && p.Name == "" {
		return name
	}
	return name + " (" + strings.Join(addresses, ", ") + ")"
}

// name is a port's name, or else its GUID, or else its LID.
func (v LogView) name(p history.Port) string {
	address := fmt.Sprint("LID:", p.LIDs.First)
	if p.GUID != 0 {
		address = p.GUID.String()
	}
	return cmp.Or(v.Names[p.Node], v.Names[p.GUID], p.Name, address)
}

// shortList folds names, and ends the list at a comma if it is long.
func shortList(names []string) string {
	list := view.Fold(names)
	if len(list) <= longestList {
		return list
	}
	list = list[:longestList]
	if comma := strings.LastIndexByte(list, ','); comma > 0 {
		list = list[:comma+1]
	}
	return list + "..."
}
