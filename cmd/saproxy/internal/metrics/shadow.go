package metrics

import (
	"github.com/saproxy/saproxy/proxy"
)

// evidenceValues tell how far the cache and the rules can be trusted. Those of the shadow are
// 0 outside shadow mode, so that an alert on their increase sees the first.
var evidenceValues = []portValue{
	counter("denied_total", "Queries that a rule denied.", func(s *status) uint64 { return s.Denied }),
	counter("comparisons_total", "Held answers that were compared with the SA's.", func(s *status) uint64 { return s.Comparisons }),
	counter("differences_total", "Held answers that differed from the SA's, though nothing had announced a change.", func(s *status) uint64 { return s.Differences }),
	gauge("shadow", "Whether the port is in shadow mode.", func(s *status) int { return truth(s.Shadow != nil) }),
	counter("shadow_queries_total", "Clients' queries in shadow mode.", func(s *status) uint64 { return shadow(s).Queries }),
	counter("shadow_would_hit_total", "Queries that would have hit.", func(s *status) uint64 { return shadow(s).WouldHit }),
	counter("shadow_would_differ_total", "Answers that would have differed from the SA's.", func(s *status) uint64 { return shadow(s).WouldDiffer }),
	counter("shadow_would_deny_total", "Queries that a rule would have denied.", func(s *status) uint64 { return shadow(s).WouldDeny }),
	counter("shadow_would_rewrite_total", "Answers that a rule would have changed.", func(s *status) uint64 { return shadow(s).WouldRewrite }),
	gauge("shadow_saved_seconds", "The SA's time that would have been saved, less the cache's own queries.", func(s *status) float64 { return shadow(s).SavedSeconds }),
}

func shadow(s *status) proxy.ShadowStatus {
	if s.Shadow == nil {
		return proxy.ShadowStatus{}
	}
	return *s.Shadow
}
