package watch

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	portPeriod = 500 * time.Millisecond // a reading of the port costs firmware commands
	// unguardPeriod is how often a guarded SA is tried again. It may log each try.
	unguardPeriod = 10 * time.Minute
)

// portReader follows the master's own port, and points all queries at the SM that it names,
// also those that wait for a former one.
type portReader struct {
	parts
	port port.Port
	err  atomic.Pointer[error]
}

// problem says why the port is of no use, as it was last read.
func (r *portReader) problem() error { return *r.err.Load() }

func (r *portReader) read() {
	info, err := r.port.Info()
	switch {
	case err != nil:
	case info.State != port.Active || info.SMLID == 0:
		err = fmt.Errorf("port %s is %v, and has no SM", r.port.Name(), info.State)
	case !slices.Contains(info.PKeys, mad.DefaultPKey):
		err = fmt.Errorf("port %s is not a full member of the default partition, so the SA hides ports from it", r.port.Name())
	}
	if err != nil {
		r.err.Store(&err)
		r.ledger.Update(func(s *ledger.State) { s.WatchedUntil, s.Problem = time.Time{}, err.Error() })
		return
	}
	r.sa.info.Store(&info)
	r.directory.lmc.Store(uint32(info.LMC))
	r.sa.client.SetSA(info.SA())
	r.err.Store(&err)
	r.ledger.Update(func(s *ledger.State) { s.SMLID = info.SMLID })
}

// smAsker asks the SA about its SM, and finds out which key that takes. Its queries wait for
// some seconds, so that an SA under a launch's load does not pass for a silent one.
type smAsker struct {
	parts
	keys    []uint64 // as the view last gave them
	last    mad.SMInfoRecord
	ignored int // queries for the SM in a row, while others were answered
	tried   time.Time
}

// readKeys begins again with the first key, if the keys have changed.
func (a *smAsker) readKeys() {
	if keys := a.view.Keys(); !slices.Equal(keys, a.keys) && len(keys) > 0 {
		a.keys, a.ignored, a.tried = keys, 0, time.Time{}
		a.sa.key.Store(keys[0])
	}
}

// ask returns the SM's GUID and ActCount. Of a guarded SA the count is not to be had, and stands still.
func (a *smAsker) ask(ctx context.Context) (mad.SMInfoRecord, error) {
	s := &session{source: a.sa}
	lid := s.info.Load().SMLID
	if !s.guarded.Load() || time.Since(a.tried) >= unguardPeriod {
		req := mad.NewRequest(mad.Get, mad.AttrSMInfoRecord, mad.RecordLID, mad.SMInfoRecord{LID: lid}.Append(nil))
		records, _ := parsed(ctx, s, req, mad.ParseSMInfoRecord)
		a.tried = time.Now()
		switch {
		case lid != s.info.Load().SMLID:
			return a.ask(ctx)
		case len(records) != 1:
		case records[0].State != mad.SMMaster:
			return a.last, fmt.Errorf("the SM at LID %d is not the master", lid)
		default:
			a.ignored, a.last = 0, records[0]
			s.guarded.Store(false)
			return a.last, nil
		}
	}

	// Any port may ask for this, so silence now means that the SA is away.
	path, _ := s.pathToLID(ctx, lid)
	if path.DLID == 0 || lid != s.info.Load().SMLID {
		a.ignored = 0
		return a.last, fmt.Errorf("the SA at LID %d does not answer", lid)
	}
	if !s.guarded.Load() && !a.giveUp() {
		return a.last, fmt.Errorf("the SA at LID %d did not give its SMInfoRecord", lid)
	}
	a.last.GUID = path.DGID.GUID()
	return a.last, nil
}

// giveUp counts a query that the SA ignored or refused. The next ones have each of the keys
// as they are now, and then none. After that it reports true.
func (a *smAsker) giveUp() bool {
	a.readKeys()
	key := uint64(0)
	if a.ignored < len(a.keys) {
		key = a.keys[a.ignored]
	}
	a.sa.key.Store(key)
	a.ignored++
	a.sa.guarded.Store(a.ignored > max(len(a.keys), 1)+1)
	return a.sa.guarded.Load()
}
