package bench_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/saproxy/saproxy/proxy"
)

// TestScaleMasterSteady measures what 5,000 proxies and their master cost the SA over two of
// the master's TTLs.
func TestScaleMasterSteady(t *testing.T) {
	needScale(t)
	for _, c := range []struct {
		name   string
		qos    bool
		budget float64
	}{{"qos-off", false, 0.003}, {"qos-on", true, 0.006}} {
		inBubble(t, c.name, func(t *testing.T) {
			cfg := siteConfig{asking: cmp.Or(*sample, 25), engine: new(proxy.DefaultConfig()), qos: c.qos, master: true}
			background(t, cfg, steady(2*proxy.DefaultMasterTTL).within(c.budget))
		})
	}
}

// TestScaleMasterEvents is TestScaleBackground with a master.
func TestScaleMasterEvents(t *testing.T) {
	needScale(t)
	inBubble(t, "default", func(t *testing.T) {
		background(t, siteConfig{asking: cmp.Or(*sample, 200), engine: new(proxy.DefaultConfig()), master: true}, reboot.within(0.015), sameFlap)
	})
}

var (
	boot       = event{name: "after the start", window: time.Hour, happen: func(*site) {}}
	policyEdit = event{name: "the QoS policy is edited", window: 30 * time.Minute, happen: func(s *site) {
		text, rules := tenClasses(1)
		s.files.EditPolicy(text, rules...)
		s.Fabric.Sweep()
	}}
)

// TestScaleMasterEdit has all proxies fetch their tables anew, after an edit of the QoS policy.
func TestScaleMasterEdit(t *testing.T) {
	needScale(t)
	inBubble(t, "always", func(t *testing.T) {
		background(t, siteConfig{asking: cmp.Or(*sample, 1000), engine: configure(replicaAlways), qos: true, master: true}, boot, policyEdit.within(0.5))
	})
}
