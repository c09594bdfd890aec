package twin

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// masters are the third twin's: one on each SM's host. Both meet with the same upsets.
type masters struct {
	*simmaster.Site
	t       *testing.T
	world   *world
	running []*master.Master
	lids    []mad.LID // of their ports
	frozen  atomic.Bool
}

func newMasters(t *testing.T, w *world) *masters {
	m := &masters{Site: simmaster.New(w.Fabric, ""), t: t, world: w, lids: []mad.LID{w.LID(w.Nodes()), w.LID(w.Nodes() + 1)}}
	m.start()
	m.trust(m.PublicKey)
	return m
}

func (m *masters) start() {
	for sm := range 2 {
		started, err := m.Start(m.world.Nodes() + sm)
		if err != nil {
			m.t.Fatal(err)
		}
		m.running = append(m.running, started)
	}
}

func (m *masters) stop() {
	for _, running := range m.running {
		running.Close()
	}
	m.running = nil
}

// trust gives the node its keys.
func (m *masters) trust(keys ...ed25519.PublicKey) {
	cfg := settings
	cfg.Master = &proxy.MasterConfig{PublicKey: keys[0], OtherKeys: keys[1:]}
	if err := m.world.clients.engine.Reconfigure(cfg); err != nil {
		m.t.Fatal(err)
	}
}

// changeKey restarts the masters with a new key, which the node learns beforehand or not.
func (m *masters) changeKey(announced bool) {
	old := m.PublicKey
	m.PublicKey, m.Key, _ = ed25519.GenerateKey(nil)
	if announced {
		m.trust(old, m.PublicKey)
	}
	m.stop()
	m.start()
}

// at reports whether a LID is a master's. It may be called on nil.
func (m *masters) at(lid mad.LID) bool { return m != nil && slices.Contains(m.lids, lid) }

// silences reports whether a packet is to or from a master that is frozen. It may be called on nil.
func (m *masters) silences(p sim.Packet) bool {
	return m != nil && m.frozen.Load() && (p.MAD.IsMaster() || p.SLID == p.DLID && m.at(p.SLID))
}

func (m *masters) setQoS(on bool, rule sim.QoSRule) {
	if on {
		m.EditPolicy(fmt.Sprintf("qos-ulps\ndefault : 0\nany, service-id %v : %d\nend-qos-ulps\n", rule.FirstID, rule.SL), rule)
	} else {
		m.world.SetQoS(false)
	}
	m.world.Sweep()
}

// upset is something that befalls the masters for a while.
type upset struct {
	name       string
	begin, end func(*masters)
	withSM     bool
}

var upsets = []upset{
	{name: "stop", begin: (*masters).stop, end: (*masters).start},
	{name: "go down with the SM", begin: (*masters).stop, end: (*masters).start, withSM: true},
	{name: "freeze", begin: func(m *masters) { m.frozen.Store(true) }, end: func(m *masters) { m.frozen.Store(false) }},
	{name: "get a key that the node lacks", begin: func(m *masters) { m.changeKey(false) }, end: func(m *masters) { m.trust(m.PublicKey) }},
	{name: "get a key that the node has", begin: func(m *masters) { m.changeKey(true) }, end: func(m *masters) { m.trust(m.PublicKey) }},
}

// upsetMasters has the node fetch some paths, changes the fabric around an upset of the masters,
// and looks at those paths again. A busy node asks all along, and an idle one not at all.
func (h *history) upsetMasters() {
	r := h.rand
	u, busy := oneOf(r, upsets...), r.IntN(2) == 0
	spend := func(choices ...time.Duration) {
		end := h.now + oneOf(r, choices...)
		for busy && h.now < end {
			h.look(1 + r.IntN(6))
			h.pause(400 * time.Millisecond)
		}
		h.now = max(h.now, end)
		h.pause(0)
	}
	lookAtAll := func() {
		for node := 1; node <= 6; node++ {
			h.look(node)
			h.pause(10 * time.Millisecond)
		}
	}
	change := func(most int) {
		for range r.IntN(most + 1) {
			h.change()
		}
	}
	tell := func(text string, kind eventKind, do func(*masters)) {
		h.add(text, func(w *world) {
			if w.masters != nil {
				do(w.masters)
				w.note(event{kind: kind})
			}
		})
		h.pause(0)
	}
	lookAtAll()
	lookAtAll()
	spend(0, 3*time.Second, 20*time.Second)
	change(1)
	tell(fmt.Sprintf("the masters %s; the node is busy: %v", u.name, busy), mastersUpset, u.begin)
	spend(0, 0, 3*time.Second)
	if u.withSM && r.IntN(3) == 0 {
		h.changeSM()
	} else if u.withSM {
		h.restartSMMovingOne()
	}
	change(2)
	spend(0, 3*time.Second, 15*time.Second, 70*time.Second)
	if r.IntN(2) == 0 {
		lookAtAll()
	}
	tell("the masters recover", mastersRecovered, u.end)
	spend(0, 3*time.Second)
	change(1)
	for _, wait := range []time.Duration{2, 4, 20, 40} {
		spend(wait * time.Second)
		lookAtAll()
	}
	h.now += longestWait
}

// restartSMMovingOne changes so little that a recheck of a few paths may miss it.
func (h *history) restartSMMovingOne() {
	moved := 1 + h.rand.IntN(6)
	var others []int
	for node := range h.fabric.Nodes {
		if node != moved {
			others = append(others, node)
		}
	}
	h.addChange(sweepBound, fmt.Sprintf("the SM restarts, and moves the LID of node %d", moved), func(w *world) {
		w.restart(false, false)
		w.ReassignLIDs(others...)
	})
	h.pause(h.fabric.Sweep)
}

// look has rdma_cm ask for a node.
func (h *history) look(node int) {
	p := mad.PathRecord{SGID: h.gids[0], DGID: h.gids[node], NumbPath: 1, PKey: mad.DefaultPKey, Reversible: true, ServiceID: ruledService}
	h.ask(api, mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.MaskRDMACM, p.Append(nil)))
}
