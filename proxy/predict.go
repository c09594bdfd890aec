package proxy

import (
	"cmp"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/fetch"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

const (
	maxPredictedPorts = 64
	maxPredictedOpen  = 2 * maxPending // requests whose response has not been seen
)

// Predictor estimates the hits that a configuration would have had on recorded traffic.
// It runs the engine's own policy, store and choice of tables. It takes the proxy to be
// subscribed, QoS to be off until a recorded ClassPortInfo says otherwise, and tables,
// sweeps and refreshes to arrive at once. It is not safe for concurrent use.
type Predictor struct {
	cfg           Config
	start         time.Time
	qos           store.QoSMode
	budget        fabric.Budget
	ports         *simplelru.LRU[string, *predictedPort]
	queries, hits uint64
}

type predictedPort struct {
	store  *store.Store
	demand *fetch.Demand
	open   *simplelru.LRU[uint32, openQuestion] // by TID
	tidied store.Time
}

type openQuestion struct {
	store.Question
	stamp cache.Stamp
}

// NewPredictor returns a predictor that has seen nothing.
func NewPredictor(cfg Config) *Predictor {
	cfg.Cache.Entries = max(1, cfg.Cache.Entries)
	ports, _ := simplelru.NewLRU[string, *predictedPort](maxPredictedPorts, nil)
	return &Predictor{cfg: cfg, qos: store.QoSOff, ports: ports}
}

// Result returns how many requests were seen, and how many would not have reached the SA.
func (p *Predictor) Result() (queries, hits uint64) { return p.queries, p.hits }

// Observe takes the next message between the clients of a port and their SA: a request,
// a response or a Report.
func (p *Predictor) Observe(at time.Time, portName string, client policy.Client, m mad.Message) {
	if m.Check() != nil {
		return
	}
	if p.start.IsZero() {
		p.start = at
	}
	pp, now := p.port(portName), at.Sub(p.start)
	pp.catchUp(now)
	switch {
	case m.Method() == mad.Report:
		notice, _ := mad.ParseNotice(m.Data())
		if change, ok := fabric.ChangeOf(notice); ok {
			pp.store.Apply(change, now)
		}
	case m.Method().IsResponse():
		p.response(pp, m)
	default:
		var d policy.Decision
		(&policies{own: p.cfg.Policy}).decide(&d, client, portName, m)
		p.queries++
		if p.request(pp, m, &d, now) {
			p.hits++
		}
	}
}

func (p *Predictor) view() store.View {
	return store.View{QoS: p.qos, Guard: store.Notices, Descriptions: true}
}

func (p *Predictor) port(name string) *predictedPort {
	pp, ok := p.ports.Get(name)
	if !ok {
		pp = &predictedPort{store: store.New(p.cfg.limits(), p.cfg.ttls()), demand: fetch.NewDemand()}
		pp.open, _ = simplelru.NewLRU[uint32, openQuestion](maxPredictedOpen, nil)
		p.ports.Add(name, pp)
	}
	pp.store.SetView(p.view())
	return pp
}

// catchUp does the refreshes and sweeps that the engine's timers would have done by now.
func (pp *predictedPort) catchUp(now store.Time) {
	s := pp.store
	for step := max(time.Second, s.TTL(0)/8); pp.tidied+step <= now && !s.Empty(); {
		pp.tidied += step
		for _, question := range s.Tidy(pp.tidied) {
			s.Confirm(&question.Key, pp.tidied)
		}
		for t := range s.Tables() {
			if ttl := s.TableTTL(t, 0); pp.tidied+step-t.Stamp.At >= ttl && fetch.InUse(t, ttl, pp.tidied) {
				t.Stamp, t.Hits = s.Stamp(pp.tidied), 0
			}
		}
	}
	if s.Empty() {
		pp.tidied = now
	}
}

func (p *Predictor) request(pp *predictedPort, req mad.Message, d *policy.Decision, now store.Time) (hit bool) {
	var plan store.Plan
	if d.Action != policy.Cache && d.Action != policy.Refresh || !pp.store.Plan(&plan, req, d) {
		return false
	}
	if d.Action == policy.Cache {
		var buffer [mad.Size]byte
		resp, held := pp.store.Lookup(buffer[:0], req, d, now)
		if held.Renew != nil {
			pp.store.Confirm(&plan.Key, now)
		}
		if resp != nil || p.tableAnswers(pp, &plan.Key, d.TTL, now) {
			return true
		}
	}
	pp.open.Add(uint32(req.TID()), openQuestion{store.Question{Key: plan.Key, Asked: plan.Key.Class(), TTL: d.TTL}, pp.store.Stamp(now)})
	return false
}

// tableAnswers reports whether a miss would have been answered by a table. A recording
// lacks the tables' records, so the store holds empty ones in their place.
func (p *Predictor) tableAnswers(pp *predictedPort, key *cache.Key, rule time.Duration, now store.Time) bool {
	shape, ok := key.Shape()
	if !ok || p.cfg.Replica.Mode == ReplicaOff {
		return false
	}
	s, id := pp.store, store.TableID{Attr: mad.AttrPathRecord, Shape: shape}
	t := s.Table(id)
	if t == nil || now-t.Stamp.At >= s.TableTTL(t, rule) {
		if pp.demand.Miss(&shape, key, now, s.TTL(rule)) < p.budget.TablePrice() {
			return false
		}
		pp.demand.Forget(&shape)
		t = &store.Table{ID: id, Paths: new(replica.Paths), Stamp: s.Stamp(now)}
		s.Install(t)
	}
	t.Use(now)
	return true
}

func (p *Predictor) response(pp *predictedPort, resp mad.Message) {
	if resp.Attr() == mad.AttrClassPortInfo {
		p.qos = cmp.Or(fabric.QoSModeOf(resp), p.qos)
	}
	open, ok := pp.open.Peek(uint32(resp.TID()))
	if !ok || resp.Attr() != open.Request().Attr() {
		return
	}
	pp.open.Remove(uint32(resp.TID()))
	// A recording does not say which port is the local one, so the query's source is taken for it.
	view, source := p.view(), open.Key.Path()
	view.Port.GID, view.Port.LID = source.SGID, source.SLID
	pp.store.SetView(view)
	v := pp.store.Judge(&open.Question, open.stamp, resp, false)
	if !v.Sound {
		return
	}
	if !v.Answer.Negative() {
		p.budget.Listed(int(v.Answer.Path(0).DLID)) // no probe can tell whether the LIDs are dense
	}
	pp.store.Keep(&open.Question, open.stamp.At, &v)
}
