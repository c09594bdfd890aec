package watch

import (
	"context"
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/mad"
)

// engineCheck tests the word of the SM's process or of the flag that the routing engine gives
// no SL per pair. With QoS off, all paths from a port must then have one SL.
type engineCheck struct {
	mixed mad.GUID // a port whose paths did not, which is asked again
}

func (e *engineCheck) check(ctx context.Context, s *session, r *Reading, sm smview.State) error {
	hosts := r.hosts()
	if r.QoS {
		e.mixed = 0
	}
	if r.QoS || !r.whole() || len(hosts) == 0 || sm.Sweeping || !sm.NoEngine.None() || sm.Engine.SLPerPair() {
		return nil
	}
	from := e.mixed
	if r.byGUID()[from] == nil {
		from = sample(hosts, 1)[0].GUID
	}
	q := mad.PathRecord{SGID: mad.NewGID(s.info.Load().GID.Prefix(), from), NumbPath: 1}
	paths, err := parsed(ctx, s, mad.NewRequest(mad.GetTable, mad.AttrPathRecord, mad.PathSGID|mad.PathNumbPath, q.Append(nil)), mad.ParsePathRecord)
	if err != nil {
		return err
	}
	if e.mixed = 0; slices.ContainsFunc(paths, func(p mad.PathRecord) bool { return p.SL != paths[0].SL }) {
		e.mixed = from
	}
	return nil
}

func (e *engineCheck) limit(sm smview.State, drawsSLs bool) ledger.Limit {
	const none = "none under this engine"
	switch {
	case !sm.NoEngine.None():
		return sm.NoEngine
	case sm.Engine.SLPerPair():
		return ledger.Limit{Why: fmt.Sprintf("%s gives each pair of ports an SL, which any sweep may change", sm.Engine), Fix: none}
	case !sm.Engine.Known():
		return ledger.Limit{Why: fmt.Sprintf("it is not known whether %q gives each pair of ports an SL", sm.Engine), Fix: none}
	}
	return limitIf(e.mixed != 0 || drawsSLs, ledger.Limit{
		Why: "the SA gives pairs of ports different SLs, which this engine does not",
		Fix: "give --routing-engine the engine that runs, or restart OpenSM if its routing_engine was edited",
	})
}
