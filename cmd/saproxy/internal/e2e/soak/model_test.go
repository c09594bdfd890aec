package soak

import (
	"crypto/ed25519"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

var histories = flag.Int("histories", 10, "how many histories TestModelWithMasters tries")

// The bounds of docs/coherence.md under a master.
const (
	noticeBound  = 1500 * time.Millisecond
	sweepBound   = 5 * time.Second
	surveyBound  = 55 * time.Second
	longestWait  = 300 * time.Millisecond
	reunionBound = 12 * time.Second // for a busy node to find its master again
)

// model is one history: changes and faults one after another, with queries all along.
type model struct {
	*soak
	r    *rand.Rand
	down map[int]bool
	// lastRestart is when a master last began without knowing what had changed before.
	lastRestart time.Time
	spareLID    mad.LID // the last that a peer was moved to
	patient     bool    // the SA or the node's port is disturbed, so a lookup may wait or fail
}

// TestModelWithMasters holds each answer to the bound of the change that ended it, while
// masters come, go, go down with their SM, lose packets and sign with other keys.
func TestModelWithMasters(t *testing.T) {
	for i := range uint64(*histories) {
		t.Run(fmt.Sprint("seed ", *seed+i), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { runModel(t, *seed+i) })
		})
	}
}

func runModel(t *testing.T, seed uint64) {
	m := &model{soak: &soak{t: t, engine: proxy.DefaultConfig(), counts: map[string]int{}}, r: rand.New(rand.NewPCG(seed, 0)), down: map[int]bool{}, spareLID: 200}
	m.engine.Cache.TTL, m.engine.Cache.ServeStale = 90*time.Second, 0 // so that a history outlasts them
	m.engine.Replica.Mode = []proxy.ReplicaMode{proxy.ReplicaAuto, proxy.ReplicaOff}[m.r.IntN(2)]
	fabric := sim.DefaultConfig()
	fabric.Nodes, fabric.LMC, fabric.Sweep, fabric.Seed, fabric.Switches = 8, uint8(m.r.IntN(2)), sweep, seed, true
	var err error
	if m.Cluster, err = cluster.New(cluster.Config{Fabric: fabric, Proxy: &m.engine, Sample: 1}); err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	m.masters = startMasters(t, m.Cluster, m.engine, proxy.DefaultMasterTTL)
	defer m.masters.close()
	m.truth.fabric, m.truth.worst, m.truth.questions = m.Fabric, m.engine.Cache.TTL+surveyBound, m.questions(0)

	m.pass(reunionBound)
	for range 16 {
		switch m.r.IntN(8) {
		case 0, 1:
			m.fault()
		case 2:
			m.rebootSMHost()
		default:
			m.event()
		}
	}
	if s := m.Nodes[0].Engine.Status(); s.Hits == 0 || s.Master.Vouchers == 0 {
		t.Errorf("the history showed nothing: %+v", s)
	}
}

// pass asks questions for a while. The last round is at its very end.
func (m *model) pass(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(min(time.Until(end), time.Duration(m.r.ExpFloat64()*float64(d)/6)))
		for _, q := range m.truth.questions {
			// The engine never gives IPoIB what it holds.
			if q.shape.Client != policy.IPoIB && m.r.IntN(2) == 0 {
				m.check(q)
			}
		}
	}
}

func (m *model) check(q *question) {
	asked := time.Now()
	got, err := m.Nodes[0].Ask(m.t.Context(), q.shape.Client, q.request)
	if waited := time.Since(asked); !m.patient && (err != nil || waited > longestWait) {
		m.t.Fatalf("a lookup took %v: %v", waited, err)
	}
	if err != nil {
		return
	}
	if _, err := m.truth.judge(q, asked, got); err != nil {
		m.t.Fatalf("%v\nthe node: %+v", err, m.Nodes[0].Engine.Status().Master)
	}
}

// event changes the fabric, and asks until a little past the change's bound.
func (m *model) event() {
	f, peer := m.Fabric, 1+m.r.IntN(m.Fabric.Nodes()-1)
	do := func(name string, bound time.Duration, change func()) {
		m.t.Logf("%s: %s, peer %d", time.Now().Format("04:05.000"), name, peer)
		m.change(name, bound, change)
		m.pass(bound + 100*time.Millisecond)
	}
	switch n := m.r.IntN(12); {
	case n < 4 && m.down[peer]:
		delete(m.down, peer)
		do("node up", noticeBound, func() { []func(int){f.Up, f.UpWithNewLID}[m.r.IntN(2)](peer) })
	case n < 4:
		m.down[peer] = true
		do("node down", noticeBound, func() { f.Down(peer) })
	case n < 6:
		do("QoS edit", sweepBound, func() { m.editQoS(m.r) })
	case n == 6:
		pkeys := [][]mad.PKey{{mad.DefaultPKey}, {0x8010}}[m.r.IntN(2)]
		do("partition edit", sweepBound, func() {
			m.masters.EditPartitions(func() { f.SetPKeys(peer, pkeys...) })
			f.Sweep()
		})
	case n == 7:
		do("new LIDs", sweepBound, func() { f.ReassignLIDs(0); f.Sweep() })
	case n == 8:
		do("link flap", sweepBound, func() { f.FlapLink(sim.Link{MTU: mad.MTU(3 + m.r.IntN(3))}, peer) })
	case n == 9:
		do("silent reroute", surveyBound, func() { f.SetLink(sim.Link{MTU: mad.MTU(3 + m.r.IntN(3))}, peer) })
	case n == 10:
		do("fleet flush", time.Second, func() {
			f.SetLink(sim.Link{MTU: mad.MTU(3 + m.r.IntN(3))}, peer)
			if running := m.masters.running[f.SM()]; running != nil {
				running.Flush([]master.Flush{{}, {LID: new(f.LID(peer))}, {GID: new(f.GID(peer))}}[m.r.IntN(3)])
			}
		})
		// The master cannot see a change that is undone before it has looked.
		do("sweep", sweepBound, f.Sweep)
	case len(m.masters.running) == 2:
		was := m.patient
		m.patient = true
		do("new SM", sweepBound, func() {
			[]func(){f.Failover, func() { f.RestartSM(true) }}[m.r.IntN(2)]()
			f.ReassignLIDs(0)
		})
		m.patient = was
	}
}

// rebootSMHost takes the SM down with its master, and brings it back with one peer's LID moved, which
// a recheck of a few paths may miss. The node must be right as soon as a node alone, whether the
// master returns before that or after.
func (m *model) rebootSMHost() {
	f, node := m.Fabric, m.Fabric.SM()
	late := []time.Duration{0, 3 * time.Second, 2 * newSMBound}[m.r.IntN(3)]
	m.t.Logf("%s: the SM's host reboots, and its master takes %v longer", time.Now().Format("04:05.000"), late)
	m.patient = true
	m.masters.stop(node)
	m.change("reboot of the SM's host", newSMBound, func() {
		f.RestartSM(false)
		m.spareLID += 2 // a base LID under either LMC
		f.SetLID(1+m.r.IntN(f.Nodes()-1), m.spareLID)
	})
	m.pass(late)
	m.masters.start(node)
	m.pass(2 * reunionBound)
	m.patient = false
}

// fault keeps the node from its master in some way, while the fabric changes.
func (m *model) fault() {
	f, node := m.Fabric, m.Fabric.SM()
	var begin, end func()
	sameMaster := true
	switch kind := m.r.IntN(5); kind {
	case 0, 1:
		loss, r := []float64{0.5, 1}[kind], rand.New(rand.NewPCG(m.r.Uint64(), 0))
		begin = func() {
			f.SetFilter(func(p sim.Packet) sim.Fate {
				return sim.Fate{Drop: p.MAD.IsMaster() && r.Float64() < loss, Delay: time.Duration(r.IntN(2)) * time.Millisecond, Copies: r.IntN(2)}
			})
		}
		end = func() { f.SetFilter(nil) }
	case 2:
		begin = func() { f.SetFaults(sim.Faults{Loss: 0.2}); m.patient = true }
		end = func() { f.SetFaults(sim.Faults{}) }
	case 3:
		sameMaster, begin, end = false, func() { m.masters.stop(node) }, func() { m.masters.start(node) }
	case 4:
		sameMaster, end = false, func() { m.masters.stop(node); m.masters.start(node) }
		begin = func() {
			cfg := m.masters.Config(node)
			_, cfg.Key, _ = ed25519.GenerateKey(nil)
			m.masters.stop(node)
			m.masters.startWith(node, cfg)
		}
	}
	m.t.Logf("%s: a fault begins; the master stays: %v", time.Now().Format("04:05.000"), sameMaster)
	sm := f.SM()
	m.truth.unsettle(time.Hour)
	begin()
	for range m.r.IntN(3) {
		m.event()
	}
	m.pass(3 * time.Second)
	end()
	m.t.Logf("%s: it ends", time.Now().Format("04:05.000"))
	m.pass(2 * reunionBound)
	m.patient = false
	m.truth.unsettle(0)
	if sameMaster && sm == f.SM() { // its journal has all that the node missed
		m.pass(surveyBound)
		m.truth.settle(m.lastRestart)
	} else {
		m.lastRestart = time.Now()
	}
}
