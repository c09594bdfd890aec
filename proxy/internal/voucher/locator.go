package voucher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// A GID is looked up again only after a failure, and no more often than this.
const lookupPeriod = 5 * time.Second

// locator knows where a master may be. Each port has its own, and so takes an address
// that is on its own fabric.
type locator struct {
	addresses []Address
	sa        sa.Doer

	chosen  port.Addr // of the master that answered last
	last    mad.LID   // where the last request went
	paths   map[mad.GID]mad.PathRecord
	stale   bool // the paths are worth looking up again
	asked   time.Time
	found   chan lookup // has room for all results of the last lookups
	problem error       // of the last lookup
}

type lookup struct {
	gid  mad.GID
	path mad.PathRecord
	err  error
}

func (l *locator) choose(to port.Addr) { l.chosen, l.last = to, to.LID }

// forget makes the next request go to every address.
func (l *locator) forget() { l.chosen, l.stale = port.Addr{}, true }

// targets returns where to send a request: the chosen master, unless all are wanted.
func (l *locator) targets(info port.Info, all bool) ([]port.Addr, error) {
	switch {
	case info.State != port.Active || info.SMLID == 0:
		return nil, errors.New("the port is not active, or has no SM")
	case len(l.addresses) == 0:
		l.last = info.SMLID
		return []port.Addr{info.SA()}, nil
	case l.chosen.LID != 0 && !all:
		return []port.Addr{l.chosen}, nil
	}
	for len(l.found) > 0 {
		l.take(<-l.found)
	}
	if l.paths == nil || l.stale && time.Since(l.asked) >= lookupPeriod {
		l.lookUp(info)
	}
	var targets []port.Addr
	for _, a := range l.addresses {
		to := info.SA()
		to.LID = a.LID
		if a.GID != (mad.GID{}) {
			to.LID, to.SL = l.paths[a.GID].DLID, l.paths[a.GID].SL
			if to.GRH.Present {
				to.GRH.GID = a.GID
			}
		}
		if to.LID != 0 {
			targets, l.last = append(targets, to), to.LID
		}
	}
	return targets, nil
}

// lookUp asks the SA for the paths to the addresses that are GIDs. The old paths serve
// meanwhile, and on if the SA is silent.
func (l *locator) lookUp(info port.Info) {
	if l.paths == nil {
		l.paths = map[mad.GID]mad.PathRecord{}
	}
	found := make(chan lookup, len(l.addresses))
	l.found, l.stale, l.asked = found, false, time.Now()
	paths := sa.Lookup{SA: l.sa, GID: info.GID, LID: info.LID, Timeout: lookupPeriod}
	for _, a := range l.addresses {
		if a.GID == (mad.GID{}) {
			continue
		}
		go func() {
			records, err := paths.Paths(context.Background(), sa.ByGID(a.GID), sa.PathOptions{Reversible: true})
			if err != nil {
				found <- lookup{gid: a.GID, err: err}
				return
			}
			found <- lookup{gid: a.GID, path: records[0]}
		}()
	}
}

func (l *locator) take(found lookup) {
	l.problem = nil
	if found.err == nil {
		l.paths[found.gid] = found.path
		return
	}
	if errors.Is(found.err, sa.ErrNotFound) {
		delete(l.paths, found.gid)
	}
	if len(l.paths) == 0 {
		l.problem = fmt.Errorf("find the master: %w", found.err)
	}
}
