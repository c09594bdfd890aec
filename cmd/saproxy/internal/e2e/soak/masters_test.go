package soak

import (
	"fmt"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// masters are a master on each SM's host. They are for one goroutine at a time.
type masters struct {
	*simmaster.Site
	t       *testing.T
	fabric  *sim.Fabric
	running map[int]*master.Master // by node
}

// startMasters starts the masters, and points the cluster's engines at them.
func startMasters(t *testing.T, c *cluster.Cluster, engine proxy.Config, ttl time.Duration) *masters {
	m := &masters{Site: simmaster.New(c.Fabric, ""), t: t, fabric: c.Fabric, running: map[int]*master.Master{}}
	m.start(c.Fabric.Nodes())
	m.start(c.Fabric.Nodes() + 1)
	engine.Master = &proxy.MasterConfig{PublicKey: m.PublicKey, TTL: ttl}
	for _, n := range c.Nodes {
		if err := n.Engine.Reconfigure(engine); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func (m *masters) start(node int) { m.startWith(node, m.Config(node)) }

func (m *masters) startWith(node int, cfg master.Config) {
	started, err := master.Start(m.fabric.Port(node), cfg)
	if err != nil {
		m.t.Error(err)
		return
	}
	m.running[node] = started
}

func (m *masters) stop(node int) {
	if running := m.running[node]; running != nil {
		running.Close()
		delete(m.running, node)
	}
}

func (m *masters) close() {
	for node := range m.running {
		m.stop(node)
	}
}

// editPolicy gives an SL to the first TCP ports, in the file and at the next sweep.
func (m *masters) editPolicy(ports uint16, sl mad.SL) {
	first, last := mad.TCPService(0), mad.TCPService(ports-1)
	m.EditPolicy(fmt.Sprintf("qos-ulps\ndefault : 0\nany, service-id %v-%v : %d\nend-qos-ulps\n", first, last, sl),
		sim.QoSRule{FirstID: first, LastID: last, SL: sl})
}
