package inspect

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

const (
	// figuresWidth is a list's columns for the rate and the total, with the gaps after them.
	figuresWidth = 8 + 1 + 11 + 2
	columnGap    = 3
	// Two lists stand side by side if each has room for a name of leastName characters.
	leastName, mostName = 30, 60
)

// panel is one of a Frame's lists.
type panel struct {
	title string
	rows  []Figure
}

// Text lays the frame out to fit a terminal, or without one, whole. Source says whose traffic it is.
func (f *Frame) Text(source string, t view.Terminal) string {
	elapsed := time.Duration(f.Seconds * float64(time.Second)).Round(time.Second)
	lines := []string{
		fmt.Sprintf("%s  SA traffic of %s, for %v", f.Time.Format(time.TimeOnly), source, elapsed),
		fmt.Sprintf("Queries  %s/s, %s in all, %s unanswered", rate(f.Queries.Rate), count(f.Queries.Total), count(f.Unanswered)) +
			unlessZero(", %s retransmitted", f.Repeats),
		fmt.Sprintf("Records  %s/s, %s in all", rate(f.Records.Rate), count(f.Records.Total)) + unlessZero("; %s notices", f.Notices),
		fmt.Sprintf("Latency  now %s; in all %s", spread(f.Latency), spread(f.TotalLatency)),
	}
	if f.Upstream.Total > 0 {
		lines = append(lines, fmt.Sprintf("To SA    %s/s, %s in all", rate(f.Upstream.Rate), count(f.Upstream.Total)))
	}
	if f.Dropped > 0 {
		lines = append(lines, fmt.Sprintf("Dropped  %s, which the figures lack", count(f.Dropped)))
	}
	if f.Hint != "" {
		lines = append(append(lines, ""), strings.Split(f.Hint, "\n")...)
	}
	for i := range lines {
		lines[i] = fit(lines[i], t.Width-1)
	}
	if f.Hint != "" {
		return strings.Join(lines, "\n") + "\n"
	}

	panels := []panel{{"REQUESTERS BY QUERIES", f.ByQueries}, {"REQUESTERS BY RECORDS", f.ByRecords}, {"KINDS OF QUERY", f.Kinds}, {"STATUSES", f.Statuses}}
	if len(f.Outcomes) > 0 {
		panels = append(panels, panel{"OUTCOMES", f.Outcomes})
	}
	across, width := 1, t.Width-1
	if half := (t.Width - 1 - columnGap) / 2; half >= figuresWidth+leastName {
		across, width = 2, min(half, figuresWidth+mostName)
	}
	bands := slices.Collect(slices.Chunk(panels, across))
	room := math.MaxInt
	if t.Height > 0 {
		room = t.Height - 1 - len(lines)
	}
	for i, height := range heights(bands, room) {
		if height >= 0 {
			lines = append(lines, band(bands[i], height, width, t.Color)...)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

// heights shares a terminal's rows out among the bands of panels, in turns. A band takes
// two rows beside its list, and one that has no room gets -1.
func heights(bands [][]panel, room int) []int {
	given := make([]int, len(bands))
	for i := range given {
		given[i] = -1
	}
	for grew := true; grew; {
		grew = false
		for i, panels := range bands {
			longest := len(slices.MaxFunc(panels, func(a, b panel) int { return len(a.rows) - len(b.rows) }).rows)
			switch {
			case given[i] < 0 && room >= 2+min(1, longest):
				given[i] = min(1, longest)
				room, grew = room-2-given[i], true
			case given[i] >= 0 && given[i] < longest && room > 0:
				given[i]++
				room, grew = room-1, true
			}
		}
	}
	return given
}

func band(panels []panel, height, width int, bold bool) []string {
	lines := make([]string, 2+height)
	for _, p := range panels {
		cells := []string{fmt.Sprintf("%8s %11s  %s", "PER SEC", "IN ALL", p.title)}
		for _, row := range p.rows[:min(height, len(p.rows))] {
			cells = append(cells, fmt.Sprintf("%8s %11s  %s", rate(row.Rate), count(row.Total), row.Name))
		}
		cells = append(cells, make([]string, 1+height-len(cells))...)
		for i, cell := range cells {
			lines[1+i] += fmt.Sprintf("%-*s", max(0, width+columnGap), fit(cell, width))
		}
	}
	for i := range lines {
		lines[i] = strings.TrimRight(lines[i], " ")
	}
	if bold {
		lines[1] = "\x1b[1m" + lines[1] + "\x1b[0m"
	}
	return lines
}

// fit cuts text to a width, unless that is not positive.
func fit(text string, width int) string {
	if runes := []rune(text); width > 0 && len(runes) > width {
		return string(runes[:width-1]) + "~"
	}
	return text
}

func rate(perSecond float64) string {
	if perSecond > 0 && perSecond < 9.95 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return count(uint64(math.Round(perSecond)))
}

func spread(p Percentiles) string {
	if p.Count == 0 {
		return "none"
	}
	return fmt.Sprintf("p50 %s, p99 %s", short(p.P50), short(p.P99))
}
