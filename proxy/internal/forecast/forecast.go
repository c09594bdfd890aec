// Package forecast plays recorded traffic to an engine's own store and chooser of tables,
// on the recording's clock. It decides nothing itself. It only stands in for the SA and
// for timers, by taking tables and renewals to arrive at once.
package forecast

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

const maxPorts = 64

// Config is the part of an engine's configuration that a forecast depends on.
type Config struct {
	Limits    store.Limits
	TTLs      store.TTLs
	Tables    bool
	Heartbeat time.Duration
}

// Scenario is a fabric on which every port has an engine, and all have the same view of the SA.
type Scenario struct {
	cfg    Config
	view   store.View
	budget fabric.Budget
	ports  *simplelru.LRU[string, *node]

	hits   [policy.API + 1]uint64
	spared fabric.Load   // by the hits
	own    fabric.Load   // tables and renewals
	held   time.Duration // for which ports have held something, all together
}

// New returns a scenario that has seen nothing.
func New(cfg Config, view store.View) *Scenario {
	ports, _ := simplelru.NewLRU[string, *node](maxPorts, nil)
	view.Port.PKeys = []mad.PKey{mad.DefaultPKey} // a recording does not tell
	return &Scenario{cfg: cfg, view: view, budget: fabric.NewBudget(view.QoS == store.QoSOn), ports: ports}
}

// Request takes a client's request, and what the policy has decided for it.
func (s *Scenario) Request(port string, client policy.Client, req mad.Message, d *policy.Decision, now store.Time) {
	s.node(port, now).request(client, req, d, now)
}

// Response takes the SA's response to a client.
func (s *Scenario) Response(port string, resp mad.Message, now store.Time) {
	s.node(port, now).response(resp)
}

// Change takes what a notice to a port has told.
func (s *Scenario) Change(port string, c store.Change, now store.Time) {
	if n := s.node(port, now); n.store.Apply(c, now).Everything {
		n.tables.Forget()
	}
}

func (s *Scenario) node(port string, now store.Time) *node {
	n, ok := s.ports.Get(port)
	if !ok {
		n = newNode(s, now)
		s.ports.Add(port, n)
	}
	n.catchUp(now)
	return n
}

// Hits returns how many of a kind of client's queries would not have reached the SA.
func (s *Scenario) Hits(client policy.Client) uint64 { return s.hits[client] }

// Times returns the SA's time for the clients' work, and what it would have been with engines
// that ran until now.
func (s *Scenario) Times(clients fabric.Load, qos bool, now store.Time) (direct, proxied time.Duration) {
	for _, n := range s.ports.Values() {
		n.catchUp(now)
	}
	own := s.own
	if s.view.Cover != store.FullCover {
		own.Add(s.budget.Heartbeats(s.cfg.Heartbeat, s.held))
	}
	direct = clients.Time(qos)
	return direct, max(0, direct-s.spared.Time(qos)) + own.Time(qos)
}
