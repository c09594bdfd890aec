package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Down takes a node's link down. Trap 128 is reported at once. The SA gives paths to
// the node for one more sweep, then forgets it and reports trap 65.
func (f *Fabric) Down(node int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := &f.subnet.nodes[node]
	if n.state == port.Down {
		return
	}
	n.state = port.Down
	f.notifyLink()
	f.after(f.cfg.Sweep, func() {
		if n.known && n.state != port.Active {
			f.subnet.forget(n)
			f.notifyPort(mad.TrapPortDown, n)
		}
	})
	f.sweep()
}

// Up brings a node that is down back, with the LID that it had. Trap 128 is reported at
// once. A sweep later the port is active, the SA knows it, and trap 64 is reported.
func (f *Fabric) Up(node int) { f.up(node, false) }

// UpWithNewLID is Up with another LID, which may once have been another node's.
func (f *Fabric) UpWithNewLID(node int) { f.up(node, true) }

func (f *Fabric) up(node int, renumber bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := &f.subnet.nodes[node]
	if n.state != port.Down {
		return
	}
	n.state = port.Init
	f.notifyLink()
	f.after(f.cfg.Sweep, func() {
		if n.state != port.Init {
			return
		}
		if renumber {
			f.subnet.renumber(n)
		}
		n.state, n.known, n.smLID = port.Active, true, f.subnet.master.lid
		f.notifyPort(mad.TrapPortUp, n)
	})
	f.sweep()
}

// FlapLink reports trap 128, and a sweep later reroutes: every path to or from the given
// nodes then has the limit. The zero Link restores 4096 bytes and 100 Gb/s.
func (f *Fabric) FlapLink(limit Link, nodes ...int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notifyLink()
	f.after(f.cfg.Sweep, f.reroute(limit, nodes))
	f.sweep()
}

// SetLink changes paths as FlapLink does, but at once and with no notice.
func (f *Fabric) SetLink(limit Link, nodes ...int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reroute(limit, nodes)()
}

func (f *Fabric) reroute(limit Link, nodes []int) func() {
	links := make([]*Link, len(nodes))
	for i, node := range nodes {
		links[i] = &f.subnet.nodes[node].link
	}
	return func() {
		for _, l := range links {
			*l = Link{MTU: fullMTU, Rate: fullRate}.within(limit)
		}
	}
}

// SetPKeys replaces a node's P_Key table, which at first holds only the default
// partition. No notice tells of it. Partitions decide the SA's answers, and stop no packet.
func (f *Fabric) SetPKeys(node int, pkeys ...mad.PKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.subnet.nodes[node].pkeys = slices.Clone(pkeys)
	f.sweep()
}

// RestartSM restarts the master, which drops requests for a sweep. Subscriptions and
// services are lost unless restore is set, which stands for OpenSM's sa_db_file.
func (f *Fabric) RestartSM(restore bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.startSM(f.subnet.master, restore)
}

// Failover hands the subnet to the other SM, which has another LID and inherits no
// subscription or service. The ports learn of it after a sweep.
func (f *Fabric) Failover() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.startSM(f.standby(), false)
}

func (f *Fabric) standby() *node {
	return &f.subnet.nodes[f.cfg.Nodes+(f.subnet.master.index-f.cfg.Nodes+1)%managers]
}

func (f *Fabric) startSM(master *node, restore bool) {
	f.stats.Dropped += uint64(f.server.queue.len())
	f.server.queue = fifo[request]{}
	f.reporter = reporter{fabric: f, pending: map[mad.TID]*report{}, serial: f.reporter.serial}
	if !restore {
		f.subnet.services = nil
		for i := range f.subnet.nodes {
			f.subnet.nodes[i].subscriptions = nil
		}
	}
	f.subnet.master = master
	f.server.starting++
	f.after(f.cfg.Sweep, func() {
		f.server.starting--
		f.subnet.promote(f.subnet.master)
	})
	f.subnet.activity = activity{started: time.Now()}
	f.sweep()
}

// ReassignLIDs gives every node another's LID, at once and with no notice, as a new SM
// may. The SMs and the nodes listed keep theirs.
func (f *Fabric) ReassignLIDs(keep ...int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := &f.subnet
	var moved []*node
	for i := range f.cfg.Nodes {
		if !slices.Contains(keep, i) {
			moved = append(moved, &s.nodes[i])
		}
	}
	if len(moved) == 1 {
		s.renumber(moved[0])
	}
	// Sattolo's shuffle leaves nothing in its place.
	for i := len(moved) - 1; i > 0; i-- {
		a, b := moved[i], moved[f.rand.IntN(i)]
		a.lid, b.lid = b.lid, a.lid
		s.blocks[a.lid>>s.lmc], s.blocks[b.lid>>s.lmc] = a, b
	}
}

// SetLID moves a node to the given base LID, at once and with no notice. It panics if
// another port has that LID, or if it is not a unicast multiple of 2^LMC.
func (f *Fabric) SetLID(node int, lid mad.LID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := &f.subnet
	n, block := &s.nodes[node], int(lid>>s.lmc)
	if !lid.IsUnicast() || lid&s.pathBits() != 0 || block <= switchBlock || s.owner(lid) != nil && s.owner(lid) != n {
		panic(fmt.Sprintf("sim: LID %d is not a free base LID", lid))
	}
	for len(s.blocks) <= block {
		s.blocks = append(s.blocks, nil)
	}
	s.blocks[n.lid>>s.lmc] = nil
	s.blocks[block], n.lid = n, lid
}

// after runs fn under the lock, which the caller holds, once d has passed.
func (f *Fabric) after(d time.Duration, fn func()) {
	if d == 0 {
		fn()
		return
	}
	f.loop.at(time.Now().Add(d), func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		fn()
	})
}
