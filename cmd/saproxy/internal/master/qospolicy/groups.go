package qospolicy

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// For returns the rules that may match a query in a partition, or with 0, one without a P_Key.
// The port groups of other partitions' rules then tell no ports apart.
func (p *Policy) For(partition mad.PKey) *Policy {
	part := *p
	part.rules = slices.DeleteFunc(slices.Clone(p.rules), func(r rule) bool {
		return r.partitions != nil && (partition == 0 || !r.partitions.has(uint64(partition)))
	})
	return &part
}
