package view

import (
	"slices"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/proxy/port"
)

// Health is the verdict of a health check. It has no counts or addresses, so that clush -b
// folds the lines of nodes that are alike.
type Health struct {
	OK           bool     `json:"ok"`
	Version      string   `json:"version"`
	ConfigDigest string   `json:"config_digest"`
	Active       []string `json:"active"` // ports
	Problems     []string `json:"problems"`
	// Neither of these is a problem, as a site may want them.
	Shadow bool `json:"shadow"`
	Denied bool `json:"denied"` // rules have denied a query

	folded []string // Problems, with those that ports have alike as one
}

// HealthOf judges a daemon's status, or the failure to get one.
func HealthOf(status control.Status, err error) Health {
	h := Health{Version: status.Version, ConfigDigest: status.ConfigDigest, Active: []string{}, Problems: append([]string{}, status.Degraded...)}
	if err != nil {
		h.Problems = append(h.Problems, err.Error())
	}
	h.folded = slices.Clone(h.Problems)
	var ports Groups[string]
	anyActive := slices.ContainsFunc(status.Ports, isActive)
	for _, p := range status.Ports {
		h.Shadow, h.Denied = h.Shadow || p.Shadow != nil, h.Denied || p.Denied > 0
		if isActive(p) {
			h.Active = append(h.Active, p.Name)
		} else if anyActive && p.State == port.Down.String() && !wasUsed(p) {
			continue // a second port without a cable
		}
		for _, problem := range p.Degraded {
			h.Problems = append(h.Problems, p.Name+": "+problem)
			ports.Add(problem, p.Name)
		}
	}
	for _, problem := range ports.Keys {
		h.folded = append(h.folded, Fold(ports.Of(problem))+": "+problem)
	}
	h.OK = anyActive && len(h.Problems) == 0
	return h
}

func isActive(p control.PortStatus) bool { return p.State == port.Active.String() }

func wasUsed(p control.PortStatus) bool { return p.Hits+p.Misses+p.SAQueries > 0 }

func (h Health) String() string {
	if !h.OK {
		return Text("DEGRADED: " + strings.Join(h.folded, "; "))
	}
	line := "ok: saproxy " + h.Version + ", digest " + h.ConfigDigest + ", serving " + strings.Join(h.Active, " ")
	if h.Shadow {
		line += " in shadow mode"
	}
	if h.Denied {
		line += "; its rules have DENIED queries"
	}
	return Text(line)
}
