package ledger

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/saproxy/saproxy/mad"
)

func TestJournalGivesWhatWasMissed(t *testing.T) {
	lids := rapid.Custom(func(t *rapid.T) mad.LIDRange {
		first := mad.LID(rapid.IntRange(1, 40).Draw(t, "first"))
		return mad.LIDRange{First: first, Last: first + mad.LID(rapid.IntRange(0, 3).Draw(t, "more"))}
	})
	changes := rapid.Custom(func(t *rapid.T) Change {
		kind := rapid.IntRange(0, 9).Draw(t, "kind")
		return Change{LIDs: rapid.SliceOfN(lids, 0, 3).Draw(t, "LIDs"), Recheck: kind == 4, Everything: kind == 5}
	})
	rapid.Check(t, func(t *rapid.T) {
		j, history := newJournal(), rapid.SliceOf(changes).Draw(t, "history")
		for _, c := range history {
			j.add(c)
		}
		seen := rapid.IntRange(0, len(history)).Draw(t, "seen")
		got, missed := j.since(mad.Position{Incarnation: j.now.Incarnation, Number: uint64(seen)}), history[seen:]
		if got.Everything != slices.ContainsFunc(missed, func(c Change) bool { return c.Everything }) {
			t.Fatalf("got %+v", got)
		}
		for lid := mad.LID(0); lid < 50 && !got.Everything; lid++ {
			names := func(c Change) bool {
				return slices.ContainsFunc(c.LIDs, func(r mad.LIDRange) bool { return r.Contains(lid) })
			}
			if names(got) != slices.ContainsFunc(missed, names) || got.Recheck != slices.ContainsFunc(missed, func(c Change) bool { return c.Recheck }) {
				t.Fatalf("LID %d: got %+v", lid, got)
			}
		}
	})
}

func TestAGapMeansEverything(t *testing.T) {
	j := newJournal()
	start := j.now
	for range maxWeight {
		j.add(Change{LIDs: []mad.LIDRange{{First: 1, Last: 1}}})
	}
	recent, future := j.now, j.now
	recent.Number -= 100
	future.Number++
	if len(j.changes) > maxWeight/2 || !j.since(start).Everything || !j.since(future).Everything || j.since(recent).Everything {
		t.Errorf("with %d changes kept: %v, %v, %v", len(j.changes), j.since(start), j.since(future), j.since(recent))
	}
}

func TestANodeFromAnotherIncarnationGetsAllChanges(t *testing.T) {
	j := newJournal()
	other := mad.Position{Incarnation: j.now.Incarnation + 1, Number: 7}
	if c := j.since(other); c.Everything {
		t.Error("a restarted master empties its nodes' caches")
	}
	j.add(Change{GUIDs: []mad.GUID{5}})
	if c := j.since(other); c.Everything || !slices.Equal(c.GUIDs, []mad.GUID{5}) {
		t.Errorf("after a flush: %+v", c)
	}
}
