package watch

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/mad"
)

const (
	plainWitnesses  = 32
	policyWitnesses = 64 // at most, at the ends of the QoS policy's ranges
	// repeats is how often a changed SL must come again, as DFSSSP draws one for each query.
	repeats = 12
	// settleTime is how long after a port was named its paths may still be changing.
	settleTime = 5 * time.Second
)

// query is a path query between two ports of the fabric.
type query struct {
	mask   mad.Mask
	record mad.PathRecord
}

// between returns a query between two of the ports, drawn at random.
func between(ports []endPort, prefix uint64) query {
	from, to := rand.IntN(len(ports)), rand.IntN(max(1, len(ports)-1))
	if to >= from && len(ports) > 1 {
		to++
	}
	return query{mad.PathSGID | mad.PathDGID, mad.PathRecord{SGID: mad.NewGID(prefix, ports[from].guid), DGID: mad.NewGID(prefix, ports[to].guid)}}
}

// with returns q with a value of the ServiceID or the QoSClass.
func (q query) with(v value) query {
	q.mask |= v.component
	if v.component == mad.PathServiceID {
		q.record.ServiceID = mad.ServiceID(v.number)
	} else {
		q.record.QoSClass = mad.QoSClass(v.number)
	}
	return q
}

func (s *session) answer(ctx context.Context, q query) (mad.PathRecord, error) {
	return s.path(ctx, q.mask, q.record)
}

// witness is a query, and what the SA last answered.
type witness struct {
	query
	path  mad.PathRecord
	asked time.Time
}

// witnessSurvey asks for the same few paths again and again. That shows what no table and
// no file does: SLs from a reroute on OpenSM's console, or edits on another host.
type witnessSurvey struct {
	trigger
	directory *directory
	ledger    *ledger.Ledger
	doubt     trigger // pulled on a difference that the table of ports may explain

	witnesses []witness
	drawnSLs  bool // the SA has given one query different SLs

	mu        sync.Mutex
	uncovered []value
	discarded time.Time
}

// cover adds witnesses for the ends of a policy's ranges, in place of the oldest such.
func (v *witnessSurvey) cover(c qospolicy.Classes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.uncovered = sample(ends(c), policyWitnesses/2)
	v.pull()
}

// discard is for when nodes have dropped everything, so that no earlier answer matters.
func (v *witnessSurvey) discard() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.discarded = time.Now()
}

func (v *witnessSurvey) run(ctx context.Context, s *session) error {
	hosts := v.directory.list().hosts()
	if len(hosts) == 0 {
		return nil
	}
	v.enlist(hosts, s.info.Load().GID.Prefix())
	asked := time.Now()
	paths, err := askEach(ctx, v.witnesses, func(ctx context.Context, w witness) (mad.PathRecord, error) { return s.answer(ctx, w.query) })
	if err != nil {
		return err
	}
	var change ledger.Change
	for i, now := range paths {
		w := v.witnesses[i]
		if now == w.path || change.Everything || !v.stillCounts(w) {
			continue
		}
		if now.DLID != w.path.DLID || now.SLID != w.path.SLID {
			v.doubt.pull()
			change.Recheck = true
			continue
		}
		if now.SL != w.path.SL && !v.drawnSLs {
			again, err := askEach(ctx, slices.Repeat([]query{w.query}, repeats), s.answer)
			if err != nil {
				return err
			}
			v.drawnSLs = slices.ContainsFunc(again, func(p mad.PathRecord) bool { return p.DLID == now.DLID && p.SL != now.SL })
		}
		change.Everything = now.SL != w.path.SL && !v.drawnSLs || now.Life != w.path.Life
		change.Recheck = change.Recheck || now.MTU != w.path.MTU || now.Rate != w.path.Rate || now.PKey != w.path.PKey
	}
	for i := range paths {
		v.witnesses[i].path, v.witnesses[i].asked = paths[i], asked
	}
	// With full coverage, the other surveys name the very ports behind a lesser difference.
	if change.Everything || change.Recheck && len(v.ledger.Limits()) > 0 {
		v.ledger.Post("a sampled path changed", change)
	}
	return nil
}

// stillCounts reports whether nodes may still hold what the witness saw.
func (v *witnessSurvey) stillCounts(w witness) bool {
	v.mu.Lock()
	discarded := !w.asked.After(v.discarded)
	v.mu.Unlock()
	since := w.asked.Add(-settleTime)
	return w.path.DLID != 0 && !discarded && !v.directory.namedSince(w.path.SLID, since) && !v.directory.namedSince(w.path.DLID, since)
}

// enlist replaces the witnesses that have no path, and adds those that cover asked for.
func (v *witnessSurvey) enlist(hosts []endPort, prefix uint64) {
	for len(v.witnesses) < plainWitnesses {
		v.witnesses = append(v.witnesses, witness{query: between(hosts, prefix)})
	}
	v.mu.Lock()
	for _, value := range v.uncovered {
		v.witnesses = append(v.witnesses, witness{query: between(hosts, prefix).with(value)})
	}
	v.uncovered = nil
	v.mu.Unlock()
	if excess := len(v.witnesses) - plainWitnesses - policyWitnesses; excess > 0 {
		v.witnesses = slices.Delete(v.witnesses, plainWitnesses, plainWitnesses+excess)
	}
	for i := range v.witnesses {
		if w := &v.witnesses[i]; w.path.DLID == 0 {
			pair := between(hosts, prefix).record
			w.record.SGID, w.record.DGID = pair.SGID, pair.DGID
		}
	}
}
