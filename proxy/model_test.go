package proxy

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

var histories = flag.Int("histories", 200, "random histories for TestNoAnswerIsStalerThanTheBounds")

const (
	modelNodes = 12
	modelSweep = 50 * time.Millisecond
	modelBeat  = 3 * time.Second
	// The longest that the SA client tries one query.
	modelRetries = 6 * time.Second
)

func modelConfig(c *Config) {
	c.Cache.TTL, c.Cache.UnsubscribedTTL = 30*time.Second, 10*time.Second
	c.Cache.NegativeTTL, c.Cache.ServeStale = 2*time.Second, 20*time.Second
	c.Notices.Heartbeat = modelBeat
}

// model follows a random history, and holds each answer to docs/coherence.md: it must
// have been the SA's own at some time after a moment that the bounds allow.
type model struct {
	*node
	rand    *rand.Rand
	queries []mad.Message
	sweeps  []time.Time // when the SM will act on a change
	down    [modelNodes]bool
	asking  sync.WaitGroup

	mu        sync.Mutex
	present   []string               // the SA's answer to each query
	past      []map[string]time.Time // its former answers, and when each ended
	noticed   map[mad.GID]time.Time  // the last Report about each port that arrived
	lastUp    time.Time
	deadline  []deadline
	faulty    bool
	healthy   time.Time // since when the SA has been in reach
	qos       bool
	qosCameOn time.Time
	steps     []string
}

// deadline says that from a time on, answers must be from after a change.
type deadline struct {
	change, from time.Time
	needsSA      bool
}

func TestNoAnswerIsStalerThanTheBounds(t *testing.T) {
	var outcomes [len(outcomeNames)]uint64
	count := uint64(*histories)
	if testing.Short() {
		count /= 2
	}
	for seed := range count {
		onFabric(t, setup{fabric: sim.Config{Nodes: modelNodes, Seed: seed, Sweep: modelSweep, Echo: seed%2 == 0}, engine: modelConfig}, func(t *testing.T, n *node) {
			m := newModel(n, seed)
			for range 60 {
				m.step()
			}
			m.advance(2 * modelRetries)
			m.asking.Wait()
			if t.Failed() {
				t.Fatalf("seed %d:\n%s", seed, strings.Join(m.steps, "\n"))
			}
			for _, q := range n.Status().Queries {
				outcomes[q.Outcome] += q.Count
			}
		})
	}
	for _, o := range []Outcome{OutcomeHit, OutcomeReplica, OutcomeStale, OutcomeMiss, OutcomeUnanswered} {
		if t.Logf("%v: %d", o, outcomes[o]); outcomes[o] < count/10 {
			t.Errorf("the histories are too tame: %d of outcome %v", outcomes[o], o)
		}
	}
}

func newModel(n *node, seed uint64) *model {
	m := &model{node: n, rand: rand.New(rand.NewPCG(seed, 0)), noticed: map[mad.GID]time.Time{}}
	for _, mask := range []mad.Mask{cmMask, mad.PathSGID | mad.PathDLID} {
		m.queries = append(m.queries, n.paths(mask, 1, modelNodes)...)
	}
	for to := 1; to < modelNodes; to++ {
		m.queries = append(m.queries, n.path(cmMask, to, service(77)))
	}
	for _, q := range m.queries {
		m.present, m.past = append(m.present, essence(n.fabric.Answer(0, q))), append(m.past, map[string]time.Time{})
	}
	n.SetTap(func(ev Event) {
		if !ev.Sent || ev.Message.Method() != mad.ReportResp {
			return
		}
		notice, _ := mad.ParseNotice(ev.Message.Data())
		m.mu.Lock()
		defer m.mu.Unlock()
		if gid, ok := notice.Subject(); ok {
			if m.noticed[gid] = ev.Time; notice.Trap == mad.TrapPortUp {
				m.lastUp = ev.Time
			}
		}
	})
	return m
}

// observe notes the SA's answers that have changed.
func (m *model) observe() {
	pass(0)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.observeLocked(0, len(m.queries))
}

func (m *model) observeLocked(first, end int) {
	for i := first; i < end; i++ {
		if answer := m.fabric.Answer(0, m.queries[i]); answer != nil && essence(answer) != m.present[i] {
			m.past[i][m.present[i]], m.present[i] = time.Now(), essence(answer)
		}
	}
}

func (m *model) advance(d time.Duration) {
	end := time.Now().Add(d)
	for ; len(m.sweeps) > 0 && !m.sweeps[0].After(end); m.sweeps = m.sweeps[1:] {
		pass(time.Until(m.sweeps[0]))
		m.observe()
	}
	pass(time.Until(end))
}

func (m *model) step() {
	r := m.rand
	m.advance(time.Microsecond + []time.Duration{0, 0, 20 * time.Millisecond, 300 * time.Millisecond, 2 * time.Second, 12 * time.Second}[r.IntN(6)])
	switch pick := r.IntN(10); {
	case pick < 6:
		first, count := r.IntN(len(m.queries)), 1+r.IntN(14)
		m.note("ask %d queries from %d on", count, first)
		for i := range count {
			m.ask((first + i) % len(m.queries))
		}
	case pick < 9:
		m.change()
		m.sweeps = append(m.sweeps, time.Now().Add(modelSweep))
		m.observe()
	default:
		m.fault()
	}
}

func (m *model) note(format string, args ...any) {
	m.steps = append(m.steps, time.Now().Format("04:05.000000 ")+fmt.Sprintf(format, args...))
}

func (m *model) change() {
	f, now, node, pick := m.fabric, time.Now(), 1+m.rand.IntN(modelNodes-1), m.rand.IntN(20)
	subscribed := m.Status().Subscribed
	m.note("change %d of node %d", pick, node)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case pick < 11 && !m.down[node]:
		f.Down(node)
	case pick < 5:
		f.Up(node)
	case pick < 11:
		f.UpWithNewLID(node)
	case pick < 13:
		f.FlapLink(sim.Link{MTU: mad.MTU(1 + m.rand.IntN(5))}, node)
	case pick < 15:
		f.SetLink(sim.Link{MTU: mad.MTU(1 + m.rand.IntN(5))}, node)
	case pick < 16:
		m.qos = !m.qos
		if f.SetQoS(m.qos, sim.QoSRule{FirstID: 77, SL: 2}); m.qos {
			m.qosCameOn = now
		}
	case pick < 17 && len(m.sweeps) == 0:
		f.Failover()
		m.outage()
		// A handover back before the port was read leaves the SM LID as it was.
		if last := len(m.deadline) - 1; last >= 0 && now.Before(m.deadline[last].from.Add(modelBeat*5/2+modelRetries)) {
			m.deadline = m.deadline[:last]
		} else {
			m.deadline = append(m.deadline, deadline{change: now, from: now.Add(modelSweep + fabric.PortPoll + time.Millisecond)})
		}
	case pick == 17:
		f.RestartSM(false)
		f.ReassignLIDs(0)
		if m.outage(); subscribed && !m.faulty {
			m.deadline = append(m.deadline, deadline{change: now, from: now.Add(modelBeat*5/4 + modelRetries), needsSA: true})
		}
	case pick == 18:
		f.RestartSM(true)
		f.ReassignLIDs(0)
		m.outage()
	}
	m.down[node] = m.down[node] != (pick < 11)
}

// outage notes that the SA is out of reach, which suspends the bounds that need it.
func (m *model) outage() {
	m.healthy = time.Now().Add(modelSweep)
	m.deadline = slices.DeleteFunc(m.deadline, func(d deadline) bool { return d.needsSA && time.Now().Before(d.from) })
}

func (m *model) fault() {
	pick, r := m.rand.IntN(7), rand.New(rand.NewPCG(m.rand.Uint64(), 0))
	m.note("fault %d", pick)
	m.mu.Lock()
	if m.faulty || pick < 4 {
		m.outage()
	}
	m.faulty = pick < 4
	m.mu.Unlock()
	m.fabric.SetFaults([]sim.Faults{{Silent: true}, {Loss: 0.2}, {}, {}, {}, {}, {Tables: sim.TablesRefused}}[pick])
	m.fabric.SetFilter(func(p sim.Packet) sim.Fate {
		delay := time.Duration(r.IntN(900)) * time.Millisecond
		switch report := p.MAD.Method() == mad.Report; {
		case pick == 2 && report:
			return sim.Fate{Drop: r.IntN(2) == 0, Delay: delay * 3, Copies: r.IntN(3)}
		case pick == 3 && p.MAD.Method().IsResponse():
			return sim.Fate{Delay: delay}
		}
		return sim.Fate{}
	})
}

func (m *model) ask(i int) {
	req, arrived := m.queries[i], time.Now()
	template, _ := mad.ParsePathRecord(req.Data())
	m.mu.Lock()
	noticed, lastUp := maps.Clone(m.noticed), m.lastUp
	m.mu.Unlock()
	m.asking.Go(func() {
		resp, err := m.Ask(m.t.Context(), policy.RDMACM, req)
		m.mu.Lock()
		defer m.mu.Unlock()
		recentOutage := m.faulty || arrived.Sub(m.healthy) < modelBeat*5/4+modelRetries
		if err != nil {
			if !recentOutage {
				m.t.Errorf("query %d of %v failed with the SA in reach: %v", i, arrived, err)
			}
			return
		}
		bound, news := m.cfg.Cache.TTL, noticed[template.DGID]
		switch path, _ := mad.ParsePathRecord(resp.Data()); {
		case resp.Status() != mad.StatusOK:
			if bound = m.cfg.Cache.NegativeTTL; !req.Mask().Has(mad.PathDGID) {
				news = lastUp
			}
		case recentOutage:
			bound += m.cfg.Cache.ServeStale
			fallthrough
		default:
			news = noticed[path.DGID]
		}
		after := arrived.Add(-bound)
		for _, d := range m.deadline {
			if !arrived.Before(d.from) && d.change.After(after) {
				after = d.change
			}
		}
		if news.After(after) {
			after = news
		}
		answer := essence(resp)
		if m.wasTrue(i, answer, after) {
			return
		}
		// Until the engine hears that QoS came on, one ServiceID's path stands in for another's.
		if m.qosCameOn.After(arrived.Add(-bound)) && req.Mask().Has(mad.PathServiceID) && m.wasTrueOfAnyService(i, resp, after) {
			return
		}
		m.t.Errorf("query %d of %v got an answer that ended at %v, not after %v", i, arrived, m.past[i][answer], after)
	})
}

// wasTrue reports whether the SA gave that answer to query i at some time after the given one.
func (m *model) wasTrue(i int, answer string, after time.Time) bool {
	m.observeLocked(i, i+1)
	return answer == m.present[i] || m.past[i][answer].After(after)
}

// wasTrueOfAnyService is wasTrue for the queries with a ServiceID about the same port as query i.
func (m *model) wasTrueOfAnyService(i int, resp mad.Message, after time.Time) bool {
	const peers = modelNodes - 1
	for _, first := range []int{0, 2 * peers} {
		twin, answer := first+i%peers, slices.Clone(resp)
		if echoed := answer.Data()[:8]; bytes.Equal(echoed, m.queries[i].Data()[:8]) {
			copy(echoed, m.queries[twin].Data())
		}
		if m.wasTrue(twin, essence(answer), after) {
			return true
		}
	}
	return false
}
