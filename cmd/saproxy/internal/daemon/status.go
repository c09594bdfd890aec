package daemon

import (
	"fmt"
	"os"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

func (d *daemon) status() control.Status {
	status := control.Status{
		Version: d.opts.Version, PID: os.Getpid(), Started: d.started, Config: d.opts.Config.File(),
		Degraded: []string{}, Ports: []control.PortStatus{},
	}
	masterless := d.checkMasterPorts()
	for _, s := range d.snapshot() {
		p := s.status()
		p.Warnings = append(p.Warnings, d.idleRules(p)...)
		p.Warnings = append(p.Warnings, masterless...)
		status.Ports = append(status.Ports, p)
	}
	if len(status.Ports) == 0 {
		status.Degraded = append(status.Degraded, noPorts)
	}
	d.addOwnStatus(&status)
	return status
}

// idleRules warns of the rules whose SL the port does not set.
func (d *daemon) idleRules(p control.PortStatus) []string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	idle := d.slRules
	if p.Master != nil && p.Master.Rules != (mad.Digest{}) {
		idle = slices.Concat(idle, d.masterSLRules)
	}
	switch {
	case p.QoS != "off" || len(idle) == 0:
		return nil
	case len(idle) == 1:
		return []string{fmt.Sprintf("rule %q is idle: it sets an SL only while the SA has QoS on", idle[0])}
	}
	return []string{fmt.Sprintf("rule %q and %d more are idle: they set an SL only while the SA has QoS on", idle[0], len(idle)-1)}
}

// addOwnStatus adds what the daemon knows and its engines do not.
func (d *daemon) addOwnStatus(status *control.Status) {
	if d.opts.LogDropped != nil {
		status.LogDropped = d.opts.LogDropped()
	}
	d.mu.RLock()
	status.ConfigDigest = config.ShortDigest(d.digest)
	if d.configStatus != "" {
		status.Degraded = append(status.Degraded, d.configStatus)
	}
	d.mu.RUnlock()
	for _, x := range d.extensions {
		if x.report != nil {
			x.report(status)
		}
	}
}

func (s slot) status() control.PortStatus {
	p := control.PortStatus{WaysIn: []string{}}
	if s.engine == nil {
		p.Status = proxy.Status{Name: s.name, State: control.Unavailable, QoS: "unknown", Degraded: []string{s.err.Error()}}
		return p
	}
	p.Status = s.engine.Status()
	p.Degraded = append([]string{}, p.Degraded...)
	if s.note != "" {
		p.Warnings = append(p.Warnings, s.note)
	}
	p.WaysIn = append(p.WaysIn, "control")
	if p.Agent {
		p.WaysIn = append(p.WaysIn, "agent")
	}
	return p
}
