package twin

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// history is all that happens to a fabric and to the clients on its node 0.
//
// It goes in rounds. A fault begins only with a round, while no client waits, and hits a
// client's query by its time and destination, never by chance. So neither twin is luckier.
type history struct {
	fabric  sim.Config
	sa      sim.Faults // what the SA is like throughout
	masters bool       // it has upsets of masters, which only the third twin feels
	sparse  bool       // one peer has a high LID
	steps   []step     // by time
	queries []query

	rand  *rand.Rand
	lids  []mad.LID // at the start
	gids  []mad.GID
	focus int // most queries and changes are about nodes 1 to focus
	now   time.Duration
}

type step struct {
	at   time.Duration
	text string
	do   func(*world)
}

// smallPartition holds every fifth node.
const smallPartition mad.PKey = 0x8010

const (
	aliasCount = 3
	highLID    = 20000
)

func aliasGUID(i int) mad.GUID { return 0xa11a5000 + mad.GUID(i) }

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func newHistory(seed uint64, masters bool) *history {
	r := rand.New(rand.NewPCG(seed, 0))
	h := &history{rand: r, fabric: sim.DefaultConfig(), sparse: r.IntN(4) == 0}
	h.fabric.Seed, h.fabric.Nodes, h.fabric.LMC = seed, oneOf(r, 12, 32, 32, 160, 500), oneOf[uint8](r, 0, 0, 0, 1)
	if h.masters = masters; masters { // a master's surveys of a large fabric would take the test's time
		h.fabric.Nodes, h.fabric.Switches = min(h.fabric.Nodes, 32), true
	}
	h.focus = oneOf(r, 4, 11, min(150, h.fabric.Nodes-1))
	h.sa = oneOf(r, sim.Faults{}, sim.Faults{}, sim.Faults{}, sim.Faults{Trust: sim.TrustOrDrop}, sim.Faults{Trust: sim.TrustOrRefuse},
		sim.Faults{HideSubscriptions: true}, sim.Faults{RandomSL: true}, sim.Faults{Redirect: true})
	if masters && r.IntN(2) == 0 { // only with a plain SA is the coverage full
		h.sa = sim.Faults{}
	}

	f := h.build()
	defer f.Close()
	for node := range f.Nodes() {
		h.lids, h.gids = append(h.lids, f.LID(node)), append(h.gids, f.GID(node))
	}
	if r.IntN(3) == 0 {
		h.addChange(sweepBound, "QoS is on", func(w *world) { w.setQoS(true, 2) })
	}
	for range 6 {
		h.round()
	}
	slices.SortStableFunc(h.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return h
}

// build starts the fabric as it is before the first step.
func (h *history) build() *sim.Fabric {
	f := sim.New(h.fabric)
	f.SetFaults(h.sa)
	for node := 0; node < f.Nodes(); node += 5 {
		f.SetPKeys(node, mad.DefaultPKey, smallPartition)
	}
	for i := range aliasCount {
		f.SetAlias(1+i, 1+i, aliasGUID(i))
	}
	if h.sparse {
		f.SetLID(2, highLID)
	}
	return f
}

func (h *history) add(text string, do func(*world)) { h.steps = append(h.steps, step{h.now, text, do}) }

// addChange adds a change of the fabric, which a master with full coverage tells of within the bound.
func (h *history) addChange(bound time.Duration, text string, do func(*world)) {
	h.add(text, func(w *world) {
		w.note(event{kind: changed, bound: bound})
		do(w)
	})
}

// pause keeps steps off each other's instants, and off those of sweeps and retries.
func (h *history) pause(choices ...time.Duration) {
	h.now += oneOf(h.rand, choices...) + time.Duration(1000+h.rand.IntN(1000))*time.Microsecond
}

func (h *history) round() {
	if h.masters && h.rand.IntN(3) > 0 {
		h.upsetMasters()
	}
	troubleEnds := h.trouble()
	if h.rand.IntN(4) == 0 {
		h.changeSM()
	}
	for range 1 + h.rand.IntN(8) {
		h.pause(0, 0, 100*time.Millisecond, 700*time.Millisecond, 3*time.Second, 15*time.Second)
		if h.rand.IntN(3) == 0 {
			h.change()
		} else {
			h.burst()
		}
	}
	if troubleEnds != 0 {
		h.endTrouble(troubleEnds)
	}
	h.now += longestWait
	h.add("the round ends", (*world).endRound)
	h.pause(0, 0, 5*time.Second, 20*time.Second, 70*time.Second, 5*time.Minute, 11*time.Minute)
}

// trouble begins a fault, and returns when it should end, or 0 if it lasts for the round.
func (h *history) trouble() (ends time.Duration) {
	r := h.rand
	t := oneOf(r,
		trouble{}, trouble{}, trouble{}, trouble{},
		trouble{Faults: sim.Faults{Latency: oneOf[time.Duration](r, 50, 400, 400, 900, 2500) * time.Millisecond}},
		trouble{Faults: sim.Faults{TableLatency: oneOf[time.Duration](r, 1, 4, 7) * time.Second}},
		trouble{Faults: sim.Faults{Tables: oneOf(r, sim.TablesRefused, sim.TablesIgnored, sim.TablesAborted, sim.TablesStalled, sim.TablesCut)}},
		trouble{Faults: sim.Faults{Status: oneOf(r, mad.StatusBusy, mad.StatusNoResources)}},
		trouble{Faults: sim.Faults{Silent: true}},
		trouble{Faults: sim.Faults{Redirect: true}},
		trouble{lossy: true},
	)
	if t == (trouble{}) {
		return 0
	}
	h.add(fmt.Sprintf("trouble: %+v, lossy %v", t.Faults, t.lossy), func(w *world) { w.setTrouble(t) })
	if t.Latency == 0 && t.TableLatency == 0 && !t.Redirect && r.IntN(2) == 0 {
		return h.now + time.Duration(r.Int64N(int64(4*time.Second)))
	}
	return 0
}

// endTrouble waits until no query stands in the SA's queue, where the slower twin would be the luckier.
func (h *history) endTrouble(at time.Duration) {
	for _, q := range h.queries {
		if q.at <= at {
			at = max(at, q.at+clockStep)
		}
	}
	h.steps = append(h.steps, step{at, "the trouble ends", func(w *world) { w.setTrouble(trouble{}) }})
}

func (h *history) changeSM() {
	switch h.rand.IntN(4) {
	case 0:
		h.addChange(sweepBound, "the standby SM takes over", (*world).failover)
	case 1:
		h.addChange(sweepBound, "the SM restarts", func(w *world) { w.restart(false, false) })
	case 2:
		h.addChange(sweepBound, "the SM restarts, and reassigns LIDs", func(w *world) { w.restart(false, true) })
	default:
		h.addChange(sweepBound, "the SM restarts with its subscriptions, and reassigns LIDs", func(w *world) { w.restart(true, true) })
	}
	h.pause(h.fabric.Sweep)
}

func (h *history) change() {
	r := h.rand
	node, alias, sl, flag := 1+r.IntN(min(h.focus, 6)), r.IntN(aliasCount), mad.SL(r.IntN(4)), r.IntN(2) == 0
	link := sim.Link{MTU: mad.MTU(3 + r.IntN(3))}
	pkeys := oneOf(r, []mad.PKey{mad.DefaultPKey}, []mad.PKey{mad.DefaultPKey, smallPartition})
	switch r.IntN(12) {
	default:
		h.addChange(noticeBound, fmt.Sprintf("node %d leaves or returns (new LID: %v)", node, flag), func(w *world) { w.toggle(node, flag) })
	case 0:
		h.addChange(sweepBound, fmt.Sprintf("a link flaps, and node %d gets %+v", node, link), func(w *world) { w.FlapLink(link, node) })
	case 1:
		h.addChange(surveyBound, fmt.Sprintf("node %d silently gets %+v", node, link), func(w *world) { w.SetLink(link, node) })
	case 2:
		h.addChange(sweepBound, fmt.Sprintf("node %d gets P_Keys %v", node, pkeys), func(w *world) { w.SetPKeys(node, pkeys...) })
	case 3:
		h.addChange(sweepBound, fmt.Sprintf("node 0 gets P_Keys %v", pkeys), func(w *world) { w.setOwnPKeys(pkeys) })
	case 4:
		h.addChange(sweepBound, fmt.Sprintf("QoS: %v, with SL %d", flag, sl), func(w *world) { w.setQoS(flag, sl) })
	case 5:
		h.addChange(surveyBound, fmt.Sprintf("alias %d moves to node %d", alias, node), func(w *world) { w.SetAlias(node, 1+alias, aliasGUID(alias)) })
	case 6:
		h.addChange(surveyBound, fmt.Sprintf("a client deletes alias %d of node %d", alias, 1+alias), func(w *world) { w.deleteAlias(1+alias, alias) })
	case 7:
		for node := 1; node <= min(h.focus, 100); node++ {
			h.add(fmt.Sprintf("node %d sends trap 144", node), func(w *world) { w.NotifyPortChanged(node) })
			h.pause(10 * time.Millisecond)
			h.ask(saquery, h.nodeQuery(node))
		}
	}
	h.pause(0, h.fabric.Sweep)
}

// burst has one kind of client ask about a run of nodes, at once or one after the other.
func (h *history) burst() {
	r := h.rand
	kind, first, gap := r.IntN(14), r.IntN(h.focus), oneOf(r, 0, 0, time.Millisecond, 30*time.Millisecond)
	c, pkey := oneOf(r, kernel, api, saquery, libibmad), oneOf(r, mad.DefaultPKey, mad.DefaultPKey, smallPartition)
	if c == kernel && h.fabric.Seed%4 == 2 {
		c = ipoib
	}
	for i := range oneOf(r, 1, 4, h.focus, h.focus) {
		node := 1 + (first+i)%h.focus
		p := mad.PathRecord{SGID: h.gids[0], DGID: h.gids[node], NumbPath: 1, PKey: pkey}
		method, mask := mad.Get, mad.Mask(0x780f)
		switch kind {
		default: // rdma_cm
			p.Reversible, p.ServiceID = true, oneOf[mad.ServiceID](r, ruledService, 0x0106_1000, 0x0106_1001)
		case 0: // IPoIB
			mask = 0x340c
		case 1, 2:
			p, mask = mad.PathRecord{SLID: h.lids[0], DLID: h.lids[node]}, mad.PathSLID|mad.PathDLID
		case 3:
			p, method, mask = mad.PathRecord{SGID: p.SGID, DGID: p.DGID}, mad.GetTable, mad.PathSGID|mad.PathDGID
		case 4, 5:
			p.Reversible, p.DGID = true, mad.NewGID(mad.DefaultPrefix, aliasGUID(i%aliasCount))
		case 6: // an MTU that does not exist
			p.MTUSelector, mask = mad.Exactly, 0x300c|mad.PathMTUSelector|mad.PathMTU
		case 7:
			h.ask(patient, mad.NewRequest(mad.GetTable, mad.AttrPathRecord, clientTable, mad.PathRecord{SGID: p.SGID}.Append(nil)))
			return
		case 8:
			h.ask(c, h.nodeQuery(node))
			continue
		}
		h.ask(c, mad.NewRequest(method, mad.AttrPathRecord, mask, p.Append(nil)))
		h.now += gap
	}
}

// clientTable is the mask of the clients' own path tables, which no replica has.
const clientTable = mad.PathSGID

// ruledService is the one ServiceID that the QoS policy names.
const ruledService = 0x0106_03dc

func (h *history) nodeQuery(node int) mad.Message {
	return mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodePortGUID, mad.NodeRecord{PortGUID: h.gids[node].GUID()}.Append(nil))
}

func (h *history) ask(c client, req mad.Message) {
	i := len(h.queries)
	h.queries = append(h.queries, query{h.now, c, req})
	h.add("", func(w *world) { w.ask(i) })
}
