package daemon

import (
	"os"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/proxy"
)

func (d *daemon) status() control.Status {
	status := control.Status{
		Version: d.opts.Version, PID: os.Getpid(), Started: d.started, Config: d.opts.Config.File(),
		Degraded: []string{}, Ports: []control.PortStatus{},
	}
	for _, s := range d.snapshot() {
		status.Ports = append(status.Ports, s.status())
	}
	if len(status.Ports) == 0 {
		status.Degraded = append(status.Degraded, noPorts)
	}
	d.addOwnStatus(&status)
	return status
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
		p.Degraded = append(p.Degraded, s.note)
	}
	p.WaysIn = append(p.WaysIn, "control")
	if p.Agent {
		p.WaysIn = append(p.WaysIn, "agent")
	}
	return p
}
