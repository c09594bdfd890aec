package sa

import (
	"context"
	"fmt"

	"github.com/saproxy/saproxy/mad"
)

// ServiceOptions chooses among services. Nil and empty fields take any.
type ServiceOptions struct {
	ID   *mad.ServiceID
	PKey *mad.PKey
	Name string
}

// Services returns the services that the target's ports have registered.
func (l Lookup) Services(ctx context.Context, of Target, o ServiceOptions) ([]mad.ServiceRecord, error) {
	services, err := l.services(ctx, of, o)
	return services, about("services of", of, err)
}

func (l Lookup) services(ctx context.Context, of Target, o ServiceOptions) ([]mad.ServiceRecord, error) {
	if len(o.Name) > maxName {
		return nil, fmt.Errorf("a service's name has at most %d bytes", maxName)
	}
	s := mad.ServiceRecord{Name: o.Name}
	mask := given(&s.ID, o.ID, mad.ServiceServiceID) | given(&s.PKey, o.PKey, mad.ServicePKey)
	if o.Name != "" {
		mask |= mad.ServiceName
	}
	ask := func(more mad.Mask) ([]mad.ServiceRecord, error) {
		return records(ctx, l, mad.NewRequest(mad.GetTable, mad.AttrServiceRecord, mask|more, s.Append(nil)), mad.ParseServiceRecord)
	}
	if of.by == 0 {
		return ask(0)
	}
	gids, err := l.gids(ctx, of)
	if len(gids) == 0 {
		return nil, err
	}
	return perPort(gids, err, func(gid mad.GID) ([]mad.ServiceRecord, error) {
		s.GID = gid
		return ask(mad.ServiceGID)
	})
}
