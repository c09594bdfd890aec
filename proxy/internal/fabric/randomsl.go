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
	m      *Monitor
	query  loop.Call
	steady int
}

// probe repeats the query of a path whose SL alone has changed. An edit changes the SL once,
// so it takes two more changes to show that the SA disagrees with itself.
func (w *slWatch) probe(mismatch *store.Mismatch) {
	if !w.query.Pending() {
		w.ask(mismatch.Question.Request(), mismatch.SA.Path(0).SL, 0, slProbes)
	}
}

func (w *slWatch) ask(req mad.Message, last mad.SL, changes, left int) {
	m := w.m
	m.sa.Ask(&w.query, req, sa.Options{Lane: loop.LaneControl}, func(r sa.Reply, err error) {
		if err != nil || r.Message.Status() != mad.StatusOK {
			return
		}
		path, _ := mad.ParsePathRecord(r.Message.Data())
		if path.SL != last {
			changes++
		}
		switch {
		case changes == 2:
			m.log.Warn(degradedRandomSL)
			w.steady, m.view.RandomSL = 0, true
			m.updateView()
		case left > 1:
			w.ask(req, path.SL, changes, left-1)
		}
	})
}

// compared notes whether a path that was fetched again had the same SL.
func (w *slWatch) compared(same bool) {
	m := w.m
	w.steady++
	if !same {
		w.steady = 0
	}
	if m.view.RandomSL && w.steady >= steadyPaths {
		m.view.RandomSL = false
		m.updateView()
		m.engine.Invalidate(store.Change{Cause: store.CauseDifference})
	}
}
