package steer

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// ErrSMUnknown means that a port points at itself, and nothing says where the SM is.
var ErrSMUnknown = errors.New("the port names itself as the SM, and the real one is not on record: " +
	"have the SM sweep (SIGHUP to opensm), or run 'saproxy unsteer --port PORT --sm-lid LID'")

// Repair points a port that was left steered at the real SM. It returns that SM's LID, or 0
// if the port needed no repair. An sm or mkey other than 0 overrides the one on record.
func (d Dir) Repair(p port.Port, sm mad.LID, mkey uint64) (mad.LID, error) {
	info, err := p.Info()
	if err != nil {
		return 0, err
	}
	if _, err := os.Stat(d.path(p.Name())); err != nil && !ports.Steered(info) {
		return 0, nil
	}
	file, err := d.lock(p.Name())
	if err != nil {
		return 0, fmt.Errorf("port %s: %w", p.Name(), err)
	}
	r := file.read()
	onRecord := r != record{}
	r.MKey = cmp.Or(mkey, r.MKey)
	if sm != 0 {
		r.GID, r.SMLID = info.GID, sm
	}
	sm, err = r.restore(p)
	file.release(err == nil || !onRecord)
	return sm, err
}

// restore points the port at the recorded SM, unless an SM has set it right meanwhile.
func (r record) restore(p port.Port) (mad.LID, error) {
	info, err := p.Info()
	if err != nil || !ports.Steered(info) {
		return 0, err
	}
	if !r.Describes(info) {
		return 0, fmt.Errorf("port %s: %w", p.Name(), ErrSMUnknown)
	}
	a, err := agentOf(p, r.MKey)
	if err != nil {
		return 0, err
	}
	current, err := a.get()
	if err == nil && !info.Owns(current.smLID()) {
		return 0, nil
	}
	if err == nil {
		err = a.point(current, r.SMLID)
	}
	if err != nil {
		return 0, fmt.Errorf("point port %s at the SM again: %w", p.Name(), err)
	}
	return r.SMLID, nil
}
