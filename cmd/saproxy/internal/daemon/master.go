package daemon

import (
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// masterConfig reads the keys that m names, and returns what the engines need to follow
// that master: nil if there is none.
func (d *daemon) masterConfig(m config.Master) (*proxy.MasterConfig, error) {
	if len(m.PublicKeys) == 0 {
		return nil, nil
	}
	keys, err := m.PublicKeys.Read()
	if err != nil {
		return nil, control.Errorf(control.Invalid, "master.public_key: %v", err)
	}
	return &proxy.MasterConfig{PublicKey: keys[0], OtherKeys: keys[1:], Addresses: m.Addresses, TTL: m.TTL, ParseRules: d.parseMasterRules, Describe: d.describe}, nil
}

func (d *daemon) parseMasterRules(text string) (policy.Policy, error) {
	set, err := config.ParseRules("the master's rules", []byte(text))
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.masterSLRules = set.SettingSL()
	return d.policyOf(set), nil
}

// describe returns this node's line in "fleet status". The engine that asks adds its own
// problems, so this looks at no engine.
func (d *daemon) describe() proxy.NodeReport {
	var status control.Status
	for _, s := range d.snapshot() {
		p := control.PortStatus{Status: proxy.Status{Name: s.name}}
		if s.engine == nil {
			p = s.status()
		}
		status.Ports = append(status.Ports, p)
	}
	d.addOwnStatus(&status)
	host, _, _ := strings.Cut(*d.hostName.Load(), ".")
	report := proxy.NodeReport{Name: host, Version: d.opts.Version, Degraded: status.Degraded}
	for _, p := range status.Ports {
		for _, problem := range p.Degraded {
			report.Degraded = append(report.Degraded, p.Name+": "+problem)
		}
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	report.Policy = d.digest
	return report
}
