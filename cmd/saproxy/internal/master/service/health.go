package service

import (
	"maps"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// Health is the verdict of 'fleet status --check'.
type Health struct {
	OK       bool     `json:"ok"`
	Standby  bool     `json:"standby"` // nodes ask another master
	Hosts    int      `json:"hosts"`   // that ask this one
	Problems []string `json:"problems"`

	summary string
}

// HealthOf judges a master's status, or the failure to get one. Of a standby it asks only
// that it watches.
func HealthOf(s master.Status, err error) Health {
	hosts := hostsOf(s)
	h := Health{Standby: standsBy(s), Hosts: countHosts(hosts).Asking, Problems: []string{}}
	switch {
	case err != nil:
		h.Problems = append(h.Problems, err.Error())
	case !s.Watching:
		h.Problems = append(h.Problems, "not watching: "+s.Problem)
	case h.Standby:
		h.summary = "standby; nodes ask the master on " + smHost(s)
	case passedOver(s):
		h.Problems = append(h.Problems, unasked(s))
	default:
		h.summary = "full coverage, " + view.Plural(h.Hosts, "host", "hosts")
		if !s.FullCoverage {
			h.Problems = append(h.Problems, "partial coverage ("+strings.Join(slices.Sorted(maps.Keys(s.Limits)), ", ")+")")
		}
		if s.Sharing != nil && s.Sharing.Ended {
			h.Problems = append(h.Problems, "the audit has ended the sharing of tables")
		}
		troubled := slices.DeleteFunc(hosts, func(h host) bool { return len(h.troubles) == 0 })
		if len(troubled) > 0 {
			h.Problems = append(h.Problems, view.Plural(len(troubled), "host needs", "hosts need")+" attention: "+shortList(namesOf(troubled)))
		}
	}
	h.OK = len(h.Problems) == 0
	return h
}

// standsBy reports whether a master is a healthy standby. One that nodes ask by its address is
// none, as they have to live with its coverage.
func standsBy(s master.Status) bool { return s.Watching && s.Standby && passedOver(s) }

func namesOf(hosts []host) (names []string) {
	for _, h := range hosts {
		names = append(names, h.name)
	}
	return names
}

func (h Health) String() string {
	if !h.OK {
		return view.Text("DEGRADED: " + strings.Join(h.Problems, "; "))
	}
	return view.Text("ok: " + h.summary)
}
