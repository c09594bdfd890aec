package twin

import (
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// trouble is a passing fault.
type trouble struct {
	sim.Faults
	// lossy loses all queries about a third of the destinations, and by chance a third of
	// what only a proxy sends or gets: Reports, subscriptions and its tables.
	lossy bool
}

// world is one twin.
type world struct {
	*sim.Fabric
	history *history
	start   time.Time
	clients *clients
	truth   *truth   // nil without a proxy
	masters *masters // nil but for the third twin
	asking  sync.WaitGroup
	down    map[int]bool

	mu      sync.Mutex
	trouble trouble
	rand    *rand.Rand

	results []result
	rounds  []round
	status  proxy.Status
	// leftToMaster means that the node has withdrawn from notices. If that was lost, Reports still come, and nobody takes them.
	leftToMaster bool
}

// round is what the SA had done when a round ended.
type round struct {
	at time.Duration
	sim.Stats
}

// twin says what stands between the clients and the SA.
type twin int

const (
	direct twin = iota
	alone
	underMasters
)

// live runs a history on a fake clock.
func live(t *testing.T, h *history, twin twin) (w *world) {
	proxied := twin != direct
	synctest.Test(t, func(t *testing.T) {
		w = &world{
			Fabric: h.build(), history: h, start: time.Now(), down: map[int]bool{},
			rand: rand.New(rand.NewPCG(h.fabric.Seed, 1)), results: make([]result, len(h.queries)),
		}
		defer w.Close()
		w.clients = &clients{port: w.Port(0)}
		if proxied {
			var err error
			if w.clients.engine, err = proxy.New(w.Port(0), settings); err != nil {
				t.Fatal(err)
			}
			defer w.clients.engine.Close()
			w.truth = newTruth(w)
		}
		if twin == underMasters {
			w.masters = newMasters(t, w)
			defer w.masters.stop()
		}
		w.SetFilter(w.fate)
		for _, s := range h.steps {
			time.Sleep(s.at - w.now())
			s.do(w)
			if s.text != "" {
				w.observe()
				w.asking.Go(func() { time.Sleep(h.fabric.Sweep + time.Nanosecond); w.observe() })
			}
		}
		w.asking.Wait()
		synctest.Wait()
		if proxied {
			w.status = w.clients.engine.Status()
		}
	})
	return w
}

func (w *world) now() time.Duration { return time.Since(w.start) }

func (w *world) observe() {
	if w.truth != nil {
		w.truth.observe()
	}
}

// note adds to what the bounds on staleness depend on.
func (w *world) note(e event) {
	if w.truth != nil {
		w.truth.note(e)
	}
}

func (w *world) ask(i int) {
	q := w.history.queries[i]
	w.asking.Go(func() { w.results[i] = w.clients.ask(q.client, q.req) })
}

func (w *world) endRound() {
	w.setTrouble(trouble{})
	w.rounds = append(w.rounds, round{w.now(), w.Stats()})
}

func (w *world) setTrouble(t trouble) {
	w.mu.Lock()
	was := w.trouble
	w.trouble = t
	w.mu.Unlock()
	f, sa := t.Faults, w.history.sa
	f.Trust, f.HideSubscriptions, f.RandomSL, f.Redirect = sa.Trust, sa.HideSubscriptions, sa.RandomSL, sa.Redirect || f.Redirect
	w.SetFaults(f)
	if was != t {
		w.note(event{kind: troubled, any: t != trouble{}, redirect: t.Redirect, unreachable: t.lossy || t.Silent || t.Status != 0 || t.Latency > 0 || t.TableLatency > 0})
	}
}

func (w *world) fate(p sim.Packet) sim.Fate {
	w.mu.Lock()
	defer w.mu.Unlock()
	m := p.MAD
	var lost bool
	switch {
	case w.masters.silences(p):
		lost = true
	case !w.trouble.lossy, p.SLID == p.DLID, m.Status() == mad.StatusRedirect:
	case m.Attr() == mad.AttrPathRecord && m.Mask()&(mad.PathDGID|mad.PathDLID) != 0:
		path, _ := mad.ParsePathRecord(m.Data())
		lost = !m.Method().IsResponse() && (uint64(path.DGID.GUID())+uint64(path.DLID))%3 == 0
	case m.Attr() == mad.AttrPathRecord && m.Mask() == clientTable, m.Attr() == mad.AttrNodeRecord && m.Mask() != 0, m.Attr() == mad.AttrGUIDInfoRecord:
	default:
		lost = w.rand.IntN(3) == 0
	}
	if info, _ := mad.ParseInformInfo(m.Data()); m.Attr() == mad.AttrInformInfo && m.Method() == mad.Set && info.Trap == mad.TrapPortUp && !w.masters.at(p.SLID) {
		w.leftToMaster = w.masters != nil && !info.Subscribe
	}
	if notice, _ := mad.ParseNotice(m.Data()); m.Method() == mad.Report && !w.masters.at(p.DLID) && !w.leftToMaster {
		if gid, ok := notice.Subject(); ok && lost {
			w.note(event{kind: reportLost, port: gid})
		} else if ok {
			w.note(event{kind: reported, port: gid})
		}
	}
	return sim.Fate{Drop: lost}
}

func (w *world) toggle(node int, newLID bool) {
	switch {
	case !w.down[node]:
		w.Down(node)
	case newLID:
		w.UpWithNewLID(node)
	default:
		w.Up(node)
	}
	w.down[node] = !w.down[node]
	w.note(event{kind: toggled, port: w.GID(node)})
}

func (w *world) failover() {
	w.Failover()
	w.note(event{kind: ownPortChanged})
}

func (w *world) restart(restore, reassign bool) {
	w.RestartSM(restore)
	if reassign {
		w.ReassignLIDs(0)
	}
	if !restore {
		w.note(event{kind: subscriptionsLost})
	}
}

func (w *world) setOwnPKeys(pkeys []mad.PKey) {
	if info, _ := w.clients.port.Info(); len(info.PKeys) != len(pkeys) {
		w.SetPKeys(0, pkeys...)
		w.note(event{kind: ownPortChanged})
	}
}

func (w *world) setQoS(on bool, sl mad.SL) {
	if rule := (sim.QoSRule{FirstID: ruledService, SL: sl}); w.masters != nil {
		w.masters.setQoS(on, rule)
	} else {
		w.SetQoS(on, rule)
	}
	if on && (w.now() > 0 || w.masters != nil) {
		w.note(event{kind: qosOn})
	}
}

func (w *world) deleteAlias(node, alias int) {
	const lidAndBlock, firstGUID = 0x3, 0x10
	record := binary.BigEndian.AppendUint16(nil, uint16(w.LID(node)))
	req := mad.NewRequest(mad.Delete, mad.AttrGUIDInfoRecord, lidAndBlock|firstGUID<<(1+alias), record)
	gid := mad.NewGID(mad.DefaultPrefix, aliasGUID(alias))
	lookup := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID, mad.PathRecord{SGID: w.GID(0), DGID: gid}.Append(nil))
	existed := w.Answer(0, lookup).Status() == mad.StatusOK
	w.asking.Go(func() {
		if r := w.clients.ask(patient, req); r.decisive() && existed && w.Answer(0, lookup).Status() != mad.StatusOK {
			w.note(event{kind: aliasDeleted, port: gid})
		}
		w.observe()
	})
}
