package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/sa"
)

// asKernel completes o to the query that one of the kernel's clients sends. The component
// mask is part of the cache's key, so no other query meets that client's entry.
func asKernel(client policy.Client, o sa.PathOptions) (sa.PathOptions, error) {
	o.PKey = cmp.Or(o.PKey, new(mad.DefaultPKey))
	switch client {
	case policy.IPoIB:
		if o.ServiceID != nil || o.QoSClass != nil || o.Reversible || o.All {
			return o, errors.New("IPoIB's query has only --pkey and --tclass")
		}
		o.TClass = cmp.Or(o.TClass, new(uint8))
	case policy.RDMACM:
		if o.QoSClass != nil && o.TClass != nil || o.All {
			return o, errors.New("rdma_cm asks for one path, with --qos-class for IPv4 or --tclass for IPv6")
		}
		o.Reversible, o.ServiceID = true, cmp.Or(o.ServiceID, new(mad.TCPService(0)))
		if o.TClass == nil {
			o.QoSClass = cmp.Or(o.QoSClass, new(mad.QoSClass))
		}
	case policy.SRP:
		if o.QoSClass != nil || o.TClass != nil || o.Reversible || o.All {
			return o, errors.New("SRP's query has only --pkey and --service-id")
		}
		o.ServiceID = cmp.Or(o.ServiceID, new(mad.ServiceID))
	}
	return o, nil
}

// pathsAs asks for paths as client does. The kernel's clients name a destination by its GID.
func pathsAs(ctx context.Context, l sa.Lookup, client policy.Client, to sa.Target, o sa.PathOptions) ([]mad.PathRecord, error) {
	if client == policy.MAD || client == policy.API {
		return l.Paths(ctx, to, o)
	}
	o, err := asKernel(client, o)
	if err == nil && to == (sa.Target{}) {
		err = errors.New("the kernel asks for one port at a time: name a target")
	}
	if err != nil {
		return nil, usageError(err)
	}
	if byLID := strings.HasPrefix(to.String(), "LID "); byLID {
		nodes, err := l.Nodes(ctx, to)
		if err != nil {
			return nil, err
		}
		to = sa.ByPortGUID(nodes[0].PortGUID)
	}
	return l.Paths(ctx, to, o)
}
