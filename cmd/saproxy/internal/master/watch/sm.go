package watch

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	portPeriod = 500 * time.Millisecond // a reading of the port costs firmware commands
	// unguardPeriod is how often a guarded SA is tried again. It may log each try.
	unguardPeriod = 10 * time.Minute
)

// portReader follows the master's own port, and points all queries at the SM that it names,
// also those that wait for a former one.
type portReader struct {
	cfg       Config
	sa        *source
	directory *directory
	err       atomic.Pointer[error]
}

// problem says why the port is of no use, as it was last read.
func (r *portReader) problem() error { return *r.err.Load() }

func (r *portReader) run(ctx context.Context) {
	for tick := time.Tick(portPeriod); ; r.read() {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func (r *portReader) read() {
	info, err := r.cfg.Port.Info()
	switch {
	case err != nil:
	case info.State != port.Active || info.SMLID == 0:
		err = fmt.Errorf("port %s is %v, and has no SM", r.cfg.Port.Name(), info.State)
	case !slices.Contains(info.PKeys, mad.DefaultPKey):
		err = fmt.Errorf("port %s is not a full member of the default partition, so the SA hides ports from it", r.cfg.Port.Name())
	}
	if err != nil {
		r.err.Store(&err)
		r.cfg.Ledger.Update(func(s *ledger.State) { s.WatchedUntil, s.Problem = time.Time{}, err.Error() })
		return
	}
	r.sa.info.Store(&info)
	r.directory.lmc.Store(uint32(info.LMC))
	r.sa.client.SetSA(info.SA())
	r.err.Store(&err)
	r.cfg.Ledger.Update(func(s *ledger.State) { s.SMLID = info.SMLID })
}

// smAsker asks the SA about its SM, and finds out which key that takes. Its queries wait for
// some seconds, so that an SA under a launch's load does not pass for a silent one.
type smAsker struct {
	cfg      Config
	actCount uint32
	ignored  int // queries for the SM in a row, while others were answered
	tried    time.Time
}

func (a *smAsker) readKey(s *source) { s.key.Store(opensm.SAKey(a.cfg.Host, a.cfg.OpenSMConfig)) }

// ask returns the SM's GUID and ActCount. Of a guarded SA the count is not to be had, and stands still.
func (a *smAsker) ask(ctx context.Context, s *session) (mad.GUID, uint32, error) {
	const byLID, master, size = 1, 3, 25
	lid := s.info.Load().SMLID
	if !s.guarded.Load() || time.Since(a.tried) >= unguardPeriod {
		records, _ := s.ask(ctx, s.trusted(mad.Get, attrSMInfo, byLID, be.AppendUint16(nil, uint16(lid))), sa.Options{})
		a.tried = time.Now()
		switch {
		case lid != s.info.Load().SMLID:
			return a.ask(ctx, s)
		case len(records) != 1 || len(records[0]) < size:
		case records[0][24]&0xf != master:
			return 0, 0, fmt.Errorf("the SM at LID %d is not the master", lid)
		default:
			a.ignored, a.actCount = 0, be.Uint32(records[0][20:])
			s.guarded.Store(false)
			a.cfg.Ledger.SetLimit(topicSweeps, "")
			return mad.GUID(be.Uint64(records[0][4:])), a.actCount, nil
		}
	}

	// Any port may ask for this, so silence now means that the SA is away.
	path, _ := s.pathToLID(ctx, lid)
	if path.DLID == 0 || lid != s.info.Load().SMLID {
		a.ignored = 0
		return 0, 0, fmt.Errorf("the SA at LID %d does not answer", lid)
	}
	if !s.guarded.Load() && !a.giveUp(s.source) {
		return 0, 0, fmt.Errorf("the SA at LID %d did not give its SMInfoRecord", lid)
	}
	return path.DGID.GUID(), a.actCount, nil
}

// giveUp counts a query that the SA ignored or refused. The next has the key of the file as
// it is now, and the one after that none. Then it reports true.
func (a *smAsker) giveUp(s *source) bool {
	a.ignored++
	a.readKey(s)
	switch a.ignored {
	case 1:
		return false
	case 2:
		s.key.Store(0)
		return false
	}
	s.guarded.Store(true)
	a.cfg.Ledger.SetLimit(topicSweeps, "the SA does not give its SMInfoRecord, so only notices tell of sweeps")
	return true
}
