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
	for name, qos := range map[string]bool{"qos-off": false, "qos-on": true} {
		inBubble(t, name, func(t *testing.T) {
			cfg := siteConfig{asking: cmp.Or(*sample, 25), engine: new(proxy.DefaultConfig()), qos: qos, master: true}
			background(t, cfg, steady(2*proxy.DefaultMasterTTL))
		})
	}
}

// TestScaleMasterEvents is TestScaleBackground with a master.
func TestScaleMasterEvents(t *testing.T) {
	needScale(t)
	inBubble(t, "default", func(t *testing.T) {
		background(t, siteConfig{asking: cmp.Or(*sample, 200), engine: new(proxy.DefaultConfig()), master: true}, reboot, sameFlap)
	})
}

// TestScaleMasterEdit has all proxies fetch their tables anew, after an edit of the QoS policy.
func TestScaleMasterEdit(t *testing.T) {
	needScale(t)
	inBubble(t, "always", func(t *testing.T) {
		edit := event{"the QoS policy is edited", 30 * time.Minute, func(s *site) {
			text, rules := tenClasses(1)
			s.files.EditPolicy(text, rules...)
			s.Fabric.Sweep()
		}}
		boot := event{"after the start", time.Hour, func(*site) {}}
		background(t, siteConfig{asking: cmp.Or(*sample, 200), engine: configure(replicaAlways), qos: true, master: true}, boot, edit)
	})
}
