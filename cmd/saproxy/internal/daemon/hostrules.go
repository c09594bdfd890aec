package daemon

import (
	"sync/atomic"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/policy"
)

// readHostName looks at the host's name, which a diskless node may get only after the daemon has started.
func (d *daemon) readHostName() {
	name, _ := d.machine.hostname() // without one, no rule for certain hosts applies
	if old := d.hostName.Load(); old == nil || *old != name {
		d.hostName.Store(&name)
	}
}

// policyOf returns the rules as they apply on this host.
func (d *daemon) policyOf(set config.RuleSet) policy.Policy {
	if !set.HasHosts() {
		return set.Rules
	}
	return &hostRules{all: set.Rules, hostName: &d.hostName}
}

// hostRules is a policy that follows the host's name.
type hostRules struct {
	all      *policy.Rules
	hostName *atomic.Pointer[string]
	latest   atomic.Pointer[rulesOnHost]
}

type rulesOnHost struct {
	name  *string
	rules *policy.Rules
}

// Decide implements policy.Policy.
func (h *hostRules) Decide(q policy.Query) policy.Decision {
	name, here := h.hostName.Load(), h.latest.Load()
	if here == nil || here.name != name {
		here = &rulesOnHost{name, h.all.OnHost(*name)}
		h.latest.Store(here)
	}
	return here.rules.Decide(q)
}
