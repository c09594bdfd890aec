//go:build compat

package compat

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

const nodeHost, peerHost, otherHost, masterHost lab.Host = 1, 2, 5, 6

const (
	qosPolicy = "qos-ulps\ndefault : 0\nany, service-id 0x10603dc : 3\nend-qos-ulps\n"
	denyAll   = "[[rule]]\naction = \"deny\"\n"
)

// mix is a node and its master under OpenSM.
type mix struct {
	*testing.T
	lab    *lab.Lab
	sm     *lab.SM
	master *lab.Master
	node   *lab.Daemon
}

// newMix has the master's version make the key, so that the node's must read it.
func newMix(t *testing.T, node, master version) *mix {
	m := &mix{T: t, lab: lab.New(t, 8)}
	m.sm = m.lab.StartSM(lab.SMConfig{QoSPolicy: qosPolicy})
	m.lab.WriteFile("rules.toml", "")
	m.startMaster(master)
	m.node = m.lab.WithBinary(node.binary).StartDaemon(nodeHost, m.master.NodeConfig())
	return m
}

func (m *mix) startMaster(v version) {
	m.master = m.lab.WithBinary(v.binary).StartMaster(masterHost, m.sm, "--rules", m.lab.Dir+"/rules.toml")
}

func (m *mix) query(to lab.Host) string {
	output, _ := m.node.Command("query", "path", "--gid", to.GID().String())
	return output
}

func (m *mix) holds(to lab.Host) bool {
	output, _ := m.node.Command("cache")
	return strings.Contains(output, to.GID().String())
}

func (m *mix) status() proxy.Status {
	var s control.Status
	if output, _ := m.node.Command("status", "--json"); json.Unmarshal([]byte(output), &s) != nil || len(s.Ports) != 1 {
		m.Fatalf("the node's status: %s", output)
	}
	return s.Ports[0].Status
}

// await keeps the node busy until done reports true.
func (m *mix) await(what string, done func() bool) {
	m.Helper()
	m.node.Await(what, func() bool { m.query(otherHost); return done() })
}

// setRules returns once the node has told the master that it holds them.
func (m *mix) setRules(text string) {
	m.Helper()
	m.lab.WriteFile("rules.toml", text)
	if output, status := m.master.Fleet("reload"); status != 0 {
		m.Fatalf("%s\n%s", output, text)
	}
	m.await("the node to report the rules", func() bool {
		s := m.master.Status()
		return len(s.Nodes) == 1 && s.Nodes[0].Rules == s.Rules
	})
}

// follow checks all that a node has of its master, which alone can tell it of a change.
func (m *mix) follow() {
	m.Helper()
	m.await("a listed node with classes and hits, and no subscription", func() bool {
		m.query(peerHost)
		s, nodes := m.status(), m.master.Status().Nodes
		return s.Master.Vouched && s.Master.Classes != (mad.Digest{}) && s.Subscriptions == 0 &&
			len(nodes) == 1 && nodes[0].Hits > 0 && nodes[0].Name != "" && m.holds(peerHost)
	})
	m.master.Fleet("flush", "--gid", peerHost.GID().String())
	m.await("the flush", func() bool { return !m.holds(peerHost) })

	m.await("the path again", func() bool { m.query(peerHost); return m.holds(peerHost) })
	m.lab.Unlink(peerHost)
	m.await("the peer's departure", func() bool { return !m.holds(peerHost) })
	m.lab.Relink(peerHost)
	m.sm.Sweep()

	if m.setRules(denyAll); !strings.Contains(m.query(peerHost), "denied") {
		m.Error("the master's rule does not bind the node")
	}
	m.setRules("")
	if s := m.status().Master; s.Forged+s.Replayed+s.Malformed != 0 {
		m.Errorf("the node: %+v", s)
	}
}

// Each node first has a master of the other version. That is then upgraded or rolled back under
// it, with the same key and rules, and back again.
func TestNodesAndMastersOfTwoVersions(t *testing.T) {
	eachReleaseWithMaster(t, func(t *testing.T, released, current version) {
		for name, versions := range map[string][2]version{"a released node": {released, current}, "a released master": {current, released}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				node, other := versions[0], versions[1]
				m := newMix(t, node, other)
				m.follow()
				for _, master := range []version{node, other} {
					m.master.Stop()
					m.startMaster(master)
					m.follow()
				}
			})
		}
	})
}

func TestAReleasedNodeFollowsAMasterThatSharesTables(t *testing.T) {
	eachReleaseWithMaster(t, func(t *testing.T, released, current version) {
		m := newMix(t, released, current)
		m.master.Stop()
		m.master.Restart("--share-tables")
		m.sm.Sweep()
		m.await("sharing", func() bool { return m.master.Status().Sharing.Off == "" })
		m.follow()
	})
}

func TestStoredRulesReachAReleasedNode(t *testing.T) {
	// The rules that end a configuration.
	rules := regexp.MustCompile(`(?m)^\[\[rule\]\]\n(?:(?:\[\[?rule.*|[^[\n].*)?\n)*\z`)
	eachReleaseWithMaster(t, func(t *testing.T, released, current version) {
		m, tried := newMix(t, released, current), 0
		for _, text := range released.configs(t) {
			if text = rules.FindString(text); text == "" {
				continue
			}
			tried++
			m.setRules(text)
			if degraded := strings.Join(m.status().Degraded, "\n"); strings.Contains(degraded, "rules") {
				t.Errorf("%s\n%s", degraded, text)
			}
		}
		if tried < 3 {
			t.Errorf("found only %d files of rules in the release, so the search is broken", tried)
		}
	})
}
