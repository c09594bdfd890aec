package sim

import (
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// maxServices bounds the ServiceRecords that the SA holds.
const maxServices = 1 << 16

type service struct {
	mad.ServiceRecord
	registered time.Time
}

// serviceFields are a ServiceRecord's components. The SA does not match on the lease.
var serviceFields = func() []field {
	fields := []field{{0, 8}, {8, 24}, {24, 26}, {}, {}, {32, 48}, {48, 112}}
	// The data is 16 bytes each of 8-, 16-, 32- and 64-bit components.
	for at := 112; at < mad.ServiceRecordSize; {
		size := 1 << ((at - 112) / 16)
		fields, at = append(fields, field{at, at + size}), at+size
	}
	return fields
}()

func (s *subnet) serviceRecords(q query, records *table) mad.Status {
	s.services = slices.DeleteFunc(s.services, func(v service) bool {
		return v.Lease != mad.LeaseForever && time.Since(v.registered) >= time.Duration(v.Lease)*time.Second
	})
	add := func(r mad.ServiceRecord) {
		if q.SMKey() != s.key {
			r.Key = [16]byte{}
		}
		records.add(r.Append(records.data))
	}
	if q.isRead() {
		for _, v := range s.services {
			if (v.PKey.Partition() == 0 || q.requester.membership(v.PKey) != 0) && q.matches(v.Append(nil), serviceFields) {
				add(v.ServiceRecord) // with its whole lease, as OpenSM gives it
			}
		}
		return mad.StatusOK
	}
	if q.Method() != mad.Set && q.Method() != mad.Delete {
		return mad.StatusUnsupportedAttr
	}

	r, _ := mad.ParseServiceRecord(q.Data()) // a MAD is long enough
	if !s.mayChange(q, r) {
		return mad.StatusInvalidRequest
	}
	i := slices.IndexFunc(s.services, func(v service) bool { return v.ID == r.ID && v.GID == r.GID && v.PKey == r.PKey })
	if q.Method() == mad.Delete {
		if i >= 0 {
			add(s.services[i].ServiceRecord)
		}
		if i >= 0 && !q.dryRun {
			s.services = slices.Delete(s.services, i, i+1)
		}
		return mad.StatusOK
	}

	if !q.Mask().Has(mad.ServiceLease) {
		r.Lease = mad.LeaseForever
	}
	switch {
	case !q.Mask().Has(mad.ServiceServiceID | mad.ServiceGID):
		return mad.StatusInvalidRequest
	case i < 0 && len(s.services) >= maxServices:
		return mad.StatusNoResources
	case q.dryRun:
	case i < 0:
		s.services = append(s.services, service{r, time.Now()})
	default:
		s.services[i] = service{r, time.Now()}
	}
	if !q.Mask().Has(mad.ServicePKey) {
		r.PKey = mad.DefaultPKey // in the response alone
	}
	add(r)
	return mad.StatusOK
}

// mayChange reports whether the requester and the service's port are in its partition.
func (s *subnet) mayChange(q query, r mad.ServiceRecord) bool {
	if !q.Mask().Has(mad.ServicePKey) {
		return true
	}
	if q.Mask().Has(mad.ServiceGID) && !r.GID.IsMulticast() {
		if n := s.byGID(r.GID); n == nil || n.membership(r.PKey) == 0 {
			return false
		}
	}
	return q.requester.membership(r.PKey) != 0
}
