package doctor

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// Print writes the report for a terminal. What several ports have alike stands once.
func (r Report) Print(w io.Writer, t view.Terminal) error {
	lines, width := r.folded(), 0
	for _, f := range lines {
		width = max(width, min(len(f.label()), widestLabel))
	}
	var b strings.Builder
	row := func(head, text string) { fmt.Fprintln(&b, head+t.Wrap(view.Text(text), len(head))) }
	for _, f := range lines {
		row(fmt.Sprintf("%-4s  %-*s  ", f.Result, width, view.Text(f.label())), f.Detail)
		if f.Fix != "" {
			row(strings.Repeat(" ", width+8)+"fix: ", f.Fix)
		}
	}
	count := map[Result]int{}
	for _, f := range r.Findings {
		count[f.Result]++
	}
	fmt.Fprintf(&b, "\n%d ok, %d warned, %d failed\n", count[OK], count[Warn], count[Fail])
	_, err := io.WriteString(w, b.String())
	return err
}

// widestLabel keeps one long list of ports from pushing every line to the right.
const widestLabel = 24

// folded returns one finding for those that differ only in their ports' names and particulars.
func (r Report) folded() (lines []Finding) {
	alike := func(f Finding) Finding {
		return Finding{Check: f.Check, Result: f.Result, Detail: cmp.Or(f.gist, f.Detail), Fix: f.Fix}
	}
	var ports view.Groups[Finding]
	for _, f := range r.Findings {
		ports.Add(alike(f), f.Port)
	}
	for _, f := range r.Findings {
		switch group := ports.Of(alike(f)); {
		case len(group) == 1:
			lines = append(lines, f)
		case slices.Index(group, f.Port) == 0:
			f = alike(f)
			f.Port = view.Fold(group)
			lines = append(lines, f)
		}
	}
	return lines
}

func (f Finding) label() string { return strings.TrimSpace(f.Port + " " + f.Check) }
