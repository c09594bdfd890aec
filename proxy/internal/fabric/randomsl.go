package fabric

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	slProbes = 8 // equal queries, one after the other
	// steadyPaths is how many paths in a row must keep their SL before the SA counts as steady again.
	steadyPaths = 64

	degradedRandomSL = "the SA gives equal queries different SLs, as under the DFSSSP routing engine, so SLs are not compared and the short TTL applies"
)

// slWatch tells an SA that draws SLs at random from one whose SLs have changed.
type slWatch struct {
	sa    loop.SA
	found func() // is told that the SA draws SLs

	query  loop.Call
	steady int // paths in a row that have kept their SL
}

// probe repeats the query of a path whose SL alone has changed. An edit changes the SL once,
// so it takes two more changes to show that the SA disagrees with itself.
func (w *slWatch) probe(mismatch *store.Mismatch) {
	if !w.query.Pending() {
		w.ask(mismatch.Question.Request(), mismatch.SA.Path(0).SL, 0, slProbes)
	}
}

func (w *slWatch) ask(req mad.Message, last mad.SL, changes, left int) {
	w.sa.Ask(&w.query, req, sa.Options{Lane: loop.LaneControl}, func(r sa.Reply, err error) {
		if err != nil || r.Message.Status() != mad.StatusOK {
			return
		}
		path, _ := mad.ParsePathRecord(r.Message.Data())
		if path.SL != last {
			changes++
		}
		switch {
		case changes == 2:
			w.steady = 0
			w.found()
		case left > 1:
			w.ask(req, path.SL, changes, left-1)
		}
	})
}

// compared notes whether a path that was fetched again had the same SL, and reports whether
// the SA counts as steady.
func (w *slWatch) compared(same bool) (steady bool) {
	w.steady++
	if !same {
		w.steady = 0
	}
	return w.steady >= steadyPaths
}
