package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

const beyondReach = `Neither --fix nor a flush reaches a client that already has the path. A connection keeps it until
it reconnects, and IPoIB until the next port event, or until its interface goes down and up.
`

// Verdict is the result of "saproxy verify".
type Verdict struct {
	Complete  bool               `json:"complete"` // false if the check was cut short
	Checked   int                `json:"checked"`
	Differing []control.Verified `json:"differing"`
	Unchecked []control.Verified `json:"unchecked"` // the SA gave no answer to compare with
	Failures  []control.Failure  `json:"failed_lookups"`

	Shadow []control.ShadowDifference `json:"shadow_differences,omitempty"` // the last, in shadow mode
}

// NewVerdict returns a verdict on nothing so far.
func NewVerdict(failures []control.Failure) Verdict {
	return Verdict{Differing: []control.Verified{}, Unchecked: []control.Verified{}, Failures: failures}
}

// Add counts one entry's result.
func (v *Verdict) Add(result control.Verified) {
	if result.Error != "" {
		v.Unchecked = append(v.Unchecked, result)
		return
	}
	v.Checked++
	if len(result.Differences) > 0 {
		v.Differing = append(v.Differing, result)
	}
}

// Text tells what differs, and ends with the verdict and what to do about it.
func (v Verdict) Text(now time.Time) string {
	var b strings.Builder
	for _, f := range v.Failures {
		fmt.Fprintf(&b, "%s  failed lookup: %s\n", Text(f.Port), failure(f, now))
	}
	for _, d := range v.Shadow {
		fmt.Fprintf(&b, "%s  would have differed: %s\n  %s\n", Text(d.Port), shadowDifference(d, now), strings.Join(fields(d.Differences), "\n  "))
	}
	fixed := 0
	for _, d := range v.Differing {
		held := d.Held()
		fmt.Fprintf(&b, "%s  %s: %s\n", Text(d.Port), question(held), provenance(held, "ago"))
		fmt.Fprintf(&b, "  %s\n", strings.Join(fields(d.Differences), "\n  "))
		if d.Fixed {
			fixed++
		}
	}
	if len(v.Unchecked) > 0 {
		fmt.Fprintf(&b, "%s could not be checked: %s\n", Plural(len(v.Unchecked), "entry", "entries"), Text(v.Unchecked[0].Error))
	}
	checked := "checked " + Plural(v.Checked, "entry", "entries")
	switch differs := Plural(len(v.Differing), "differs", "differ"); {
	case fixed > 0:
		fmt.Fprintf(&b, "%s: %s, %s dropped\n", checked, differs, Count(fixed))
	case len(v.Differing) > 0:
		fmt.Fprintf(&b, "%s: %s; run it again with --fix to drop what differs\n", checked, differs)
	case !v.Complete || len(v.Unchecked) > 0:
		fmt.Fprintf(&b, "%s, but not all\n", checked)
	case v.Checked == 0:
		fmt.Fprintln(&b, "nothing is held, so the next lookup goes to the SA")
	default:
		fmt.Fprintf(&b, "%s: the SA agrees\n", checked)
	}
	if len(v.Differing) > 0 {
		b.WriteString(beyondReach)
	}
	return b.String()
}

// provenance tells when and for whom e was fetched. Its age is followed by ago, or a word like it.
func provenance(e control.Entry, ago string) string {
	age := Age(seconds(e.Age)) + " " + ago
	if e.Source == fromReplica {
		return "in a table fetched " + age + ", " + Plural(uint64(e.Hits), "hit", "hits")
	}
	return fmt.Sprintf("fetched for %v %s, %s", e.Client, age, Plural(uint64(e.Hits), "hit", "hits"))
}

func failure(f control.Failure, now time.Time) string {
	return fmt.Sprintf("%s, for %v %s ago: %s", question(f.Asked()), f.Client, Age(now.Sub(f.Time)), Text(f.Reason))
}
