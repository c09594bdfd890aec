package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/proxy"
)

// evidence shows what rules denied, how the cache compares with the SA, and the shadow's counts.
func (p *page) evidence(s control.PortStatus, now time.Time) {
	const shownDifferences = 3
	if s.Denied > 0 {
		p.row(bad, "DENIED", Plural(s.Denied, "query", "queries")+", by rules")
	}
	if s.Comparisons > 0 {
		p.row(styleIf(s.Differences > 0, wary), "compared", Compared(s.Comparisons, s.Differences))
	}
	if s.Shadow == nil {
		return
	}
	p.row(styleIf(s.Shadow.WouldDiffer+s.Shadow.WouldDeny > 0, wary), "shadow", "for "+Age(now.Sub(s.Shadow.Since))+": "+Shadow(s.Shadow))
	newestFirst := slices.SortedFunc(slices.Values(s.Shadow.Latest), func(a, b proxy.ShadowDifference) int { return b.Time.Compare(a.Time) })
	for _, d := range newestFirst[:min(len(newestFirst), shownDifferences)] {
		p.row(plain, "differed", shadowDifference(control.ShadowDifference{ShadowDifference: d}, now)+"; "+strings.Join(fields(d.Differences), "; "))
	}
}

func styleIf(when bool, s style) style {
	if when {
		return s
	}
	return plain
}

// Compared tells how often what was held has been compared with the SA.
func Compared(comparisons, differences uint64) string {
	return Plural(comparisons, "held answer", "held answers") + " with the SA's, " + Count(differences) + " differed unannounced"
}

// Shadow tells what the cache would have done.
func Shadow(s *proxy.ShadowStatus) string {
	text := fmt.Sprintf("of %s, %s would have hit", Plural(s.Queries, "query", "queries"), Count(s.WouldHit))
	if s.Queries > 0 {
		text += fmt.Sprintf(" (%.1f%%)", float64(s.WouldHit*1000/s.Queries)/10)
	}
	text += " and " + Count(s.WouldDiffer) + " differed"
	if s.WouldDeny+s.WouldRewrite > 0 {
		text += fmt.Sprintf("; rules would have denied %s and changed %s", Count(s.WouldDeny), Count(s.WouldRewrite))
	}
	saved, verb := seconds(s.SavedSeconds), "saved"
	if saved < 0 {
		saved, verb = -saved, "cost"
	}
	if saved >= time.Second {
		saved = saved.Round(10 * time.Millisecond)
	}
	return fmt.Sprintf("%s; it would have %s the SA %v", text, verb, saved.Round(10*time.Microsecond))
}

// addEvidence adds a port's counts to the sum of several.
func addEvidence(total *control.PortStatus, s control.PortStatus) {
	total.Denied += s.Denied
	total.Comparisons += s.Comparisons
	total.Differences += s.Differences
	if s.Shadow == nil {
		return
	}
	if total.Shadow == nil {
		total.Shadow = &proxy.ShadowStatus{Since: s.Shadow.Since}
	}
	AddShadow(total.Shadow, s.Shadow)
}

// AddShadow adds the counts and the differences of s to total.
func AddShadow(total, s *proxy.ShadowStatus) {
	total.Queries += s.Queries
	total.WouldHit += s.WouldHit
	total.WouldDiffer += s.WouldDiffer
	total.WouldRewrite += s.WouldRewrite
	total.WouldDeny += s.WouldDeny
	total.SavedSeconds += s.SavedSeconds
	total.Latest = append(total.Latest, s.Latest...)
}

// shadowDifference tells who asked what, and where the cache's answer was from.
func shadowDifference(d control.ShadowDifference, now time.Time) string {
	held, from := d.Held(), "a miss, for which the cache asks the SA another query"
	if held.Source != "sa" {
		from = provenance(held, "before")
	}
	return fmt.Sprintf("%s, for %v %s ago: %s", question(held), d.Client, Age(now.Sub(d.Time)), from)
}

func fields(differences []proxy.Difference) (lines []string) {
	for _, field := range differences {
		lines = append(lines, Text(fmt.Sprintf("%s: held %s, the SA says %s", field.Field, field.Held, field.SA)))
	}
	return lines
}
