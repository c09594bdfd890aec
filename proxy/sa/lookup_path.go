package sa

import (
	"context"
	"errors"

	"github.com/saproxy/saproxy/mad"
)

// PathOptions chooses among the paths to a port. Nil fields are left to the SA.
type PathOptions struct {
	PKey       *mad.PKey
	ServiceID  *mad.ServiceID
	QoSClass   *mad.QoSClass
	TClass     *uint8
	Reversible bool
	All        bool // every path that LMC gives, not one to each port
}

// Paths returns paths from the local port to each of the target's ports that has one.
// For a node's GUID or name, it first asks for the node's ports.
func (l Lookup) Paths(ctx context.Context, to Target, o PathOptions) ([]mad.PathRecord, error) {
	paths, err := l.paths(ctx, to, o)
	return paths, about("paths to", to, err)
}

func (l Lookup) paths(ctx context.Context, to Target, o PathOptions) ([]mad.PathRecord, error) {
	if l.GID == (mad.GID{}) || l.LID == 0 {
		return nil, errors.New("the local port has no GID or no LID: is it active?")
	}
	p, mask, method := mad.PathRecord{Reversible: o.Reversible}, mad.Mask(0), mad.GetTable
	mask |= given(&p.PKey, o.PKey, mad.PathPKey)
	mask |= given(&p.ServiceID, o.ServiceID, mad.PathServiceID)
	mask |= given(&p.QoSClass, o.QoSClass, mad.PathQoSClass)
	mask |= given(&p.TClass, o.TClass, mad.PathTClass)
	if o.Reversible {
		mask |= mad.PathReversible
	}
	if !o.All {
		p.NumbPath, mask = 1, mask|mad.PathNumbPath
		if to.by != 0 {
			method = mad.Get
		}
	}
	ask := func(ends mad.Mask) ([]mad.PathRecord, error) {
		return records(ctx, l, mad.NewRequest(method, mad.AttrPathRecord, mask|ends, p.Append(nil)), mad.ParsePathRecord)
	}

	if to.by == mad.NodeLID {
		p.SLID, p.DLID = l.LID, to.node.LID
		return ask(mad.PathSLID | mad.PathDLID)
	}
	p.SGID = l.GID
	if to.by == 0 {
		return ask(mad.PathSGID)
	}
	gids, err := l.gids(ctx, to)
	if len(gids) == 0 {
		return nil, err
	}
	return perPort(gids, err, func(gid mad.GID) ([]mad.PathRecord, error) {
		p.DGID = gid
		return ask(mad.PathSGID | mad.PathDGID)
	})
}

// given copies an option that is set, and returns its bit of the mask.
func given[T any](field, option *T, bit mad.Mask) mad.Mask {
	if option == nil {
		return 0
	}
	*field = *option
	return bit
}
