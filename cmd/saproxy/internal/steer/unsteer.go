package steer

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
)

// Repaired is a port that points at the real SM again.
type Repaired struct {
	Port  string
	SMLID mad.LID
}

// RepairAll is Repair for the named ports, or with no names, for this host's ports and all
// that have a record. It goes on after a failure, and returns the ports that needed repair.
func (d Dir) RepairAll(names []string, sm mad.LID, mkey uint64) (repaired []Repaired, failures error) {
	named := len(names) > 0
	if !named {
		listed, err := ports.List()
		if err != nil {
			return nil, err
		}
		names = append(listed, slices.DeleteFunc(d.Ports(), func(name string) bool { return slices.Contains(listed, name) })...)
	}
	for _, name := range names {
		p, err := ports.Open(name)
		// A device that has gone took its steering with it, and a port without an SA has none.
		if !named && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errors.ErrUnsupported)) {
			continue
		} else if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		lid, err := d.Repair(p, sm, mkey)
		failures = errors.Join(failures, err)
		if lid != 0 {
			repaired = append(repaired, Repaired{p.Name(), lid})
		}
		p.Close()
	}
	return repaired, failures
}
