package proxy

import (
	"cmp"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/forecast"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// Predictor estimates what a configuration would have done with recorded traffic. It runs the
// engine's own policy, store and choice of tables. It takes the proxy to hear of ports that
// come and go, and tables and renewals to arrive at once. It is not safe for concurrent use.
type Predictor struct {
	policies   policies
	start, end time.Time
	qos        store.QoSMode // as the recording tells it

	queries [clients]uint64
	load    fabric.Load

	qosOff, qosOn, master *forecast.Scenario
}

// Forecast is what proxies would have done, which depends on the SA's QoS mode.
type Forecast struct {
	QoS     string                   `json:"qos"` // on or off, if the recording has the SA's ClassPortInfo; else unknown
	Queries map[policy.Client]uint64 `json:"queries"`

	QoSOff Scenario `json:"qos_off"`
	QoSOn  Scenario `json:"qos_on"`
	// Master is under a master with full coverage. Unless QoS is known to be off, it is taken
	// to be on, with a policy that treats all the recorded ServiceIDs alike.
	Master Scenario `json:"master"`
}

// Scenario is one case of a Forecast. Its times are the SA's, at OpenSM's costs.
type Scenario struct {
	Hits           map[policy.Client]uint64 `json:"hits"`
	DirectSeconds  float64                  `json:"direct_seconds"`  // without proxies
	ProxiedSeconds float64                  `json:"proxied_seconds"` // with them, and their own queries
}

// NewPredictor returns a predictor that has seen nothing.
func NewPredictor(cfg Config) *Predictor {
	cfg.Cache.Entries = max(1, cfg.Cache.Entries)
	scenario := func(view store.View) *forecast.Scenario {
		view.Descriptions = true
		return forecast.New(forecast.Config{
			Limits: cfg.limits(), TTLs: cfg.ttls(), Tables: cfg.Replica.Mode != ReplicaOff,
			Heartbeat: cmp.Or(cfg.Notices.Heartbeat, DefaultConfig().Notices.Heartbeat),
		}, view)
	}
	alone := store.NoCover
	if cfg.Notices.Reports {
		alone = store.Notices
	}
	all := []mad.ClassRange{{First: 0, StandIn: 0}}
	oneClass, _ := mad.NewClasses(all, all) // which are valid
	return &Predictor{
		policies: policies{own: cfg.Policy},
		qosOff:   scenario(store.View{QoS: store.QoSOff, Cover: alone}),
		qosOn:    scenario(store.View{QoS: store.QoSOn, Cover: alone}),
		master:   scenario(store.View{QoS: store.QoSOn, Cover: store.FullCover, Classes: oneClass}),
	}
}

// Observe takes the next message between the clients of a port and their SA: a request,
// a response or a Report.
func (p *Predictor) Observe(at time.Time, portName string, client policy.Client, m mad.Message) {
	if m.Check() != nil || int(client) >= clients {
		return
	}
	if p.start.IsZero() {
		p.start = at
	}
	p.end = at
	now, scenarios := at.Sub(p.start), [...]*forecast.Scenario{p.qosOff, p.qosOn, p.master}
	switch {
	case m.Method() == mad.Report:
		notice, _ := mad.ParseNotice(m.Data())
		if change, ok := fabric.ChangeOf(notice); ok {
			for _, s := range scenarios {
				s.Change(portName, change, now)
			}
		}
	case m.Method().IsResponse():
		if m.Attr() == mad.AttrClassPortInfo {
			p.qos = cmp.Or(fabric.QoSModeOf(m), p.qos)
		}
		p.load.Records += fabric.LoadOf(m).Records
		for _, s := range scenarios {
			s.Response(portName, m, now)
		}
	default:
		var d policy.Decision
		p.policies.decide(&d, client, portName, m)
		p.queries[client]++
		p.load.Queries++
		for _, s := range scenarios {
			s.Request(portName, client, m, &d, now)
		}
	}
}

// Result returns how many requests were seen, and how many would not have reached the SA
// without a master. It takes QoS to be off unless the recording says otherwise: see Forecast.
func (p *Predictor) Result() (queries, hits uint64) {
	s := p.qosOff
	if p.qos == store.QoSOn {
		s = p.qosOn
	}
	for client, n := range p.queries {
		queries, hits = queries+n, hits+s.Hits(policy.Client(client))
	}
	return queries, hits
}

// Forecast returns all cases, for the traffic so far.
func (p *Predictor) Forecast() Forecast {
	f := Forecast{QoS: p.qos.String(), Queries: map[policy.Client]uint64{}}
	for client, n := range p.queries {
		if n > 0 {
			f.Queries[policy.Client(client)] = n
		}
	}
	result := func(s *forecast.Scenario, qos bool) Scenario {
		direct, proxied := s.Times(p.load, qos, p.end.Sub(p.start))
		out := Scenario{Hits: map[policy.Client]uint64{}, DirectSeconds: direct.Seconds(), ProxiedSeconds: proxied.Seconds()}
		for client := range f.Queries {
			out.Hits[client] = s.Hits(client)
		}
		return out
	}
	f.QoSOff, f.QoSOn, f.Master = result(p.qosOff, false), result(p.qosOn, true), result(p.master, p.qos != store.QoSOff)
	return f
}
