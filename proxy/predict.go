package proxy

import (
	"cmp"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	maxPredictedPorts = 64
	maxPredictedOpen  = 2 * maxPending // requests whose response has not been seen
)

// Predictor estimates the hits that a configuration would have had on recorded traffic.
// It uses the engine's policy, keys, LRU and choice of tables. It takes the proxy to be
// subscribed, QoS to be off until a recorded ClassPortInfo says otherwise, and tables to
// arrive at once. It is not safe for concurrent use.
type Predictor struct {
	cfg           Config
	start         time.Time
	qos           qosMode
	budget        budget
	ports         *simplelru.LRU[string, *predictedPort]
	queries, hits uint64
}

type predictedPort struct {
	lru    *cache.LRU
	demand *replica.Demand
	tables *simplelru.LRU[cache.Shape, cache.Time] // by when they were last used
	open   *simplelru.LRU[uint32, cache.Key]
}

// NewPredictor returns a predictor that has seen nothing.
func NewPredictor(cfg Config) *Predictor {
	ports, _ := simplelru.NewLRU[string, *predictedPort](maxPredictedPorts, nil)
	return &Predictor{cfg: cfg, qos: qosOff, ports: ports}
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
	pp, ok := p.ports.Get(portName)
	if !ok {
		pp = &predictedPort{lru: cache.NewLRU(max(1, p.cfg.Cache.Entries), p.cfg.Cache.Bytes), demand: replica.NewDemand()}
		pp.tables, _ = simplelru.NewLRU[cache.Shape, cache.Time](maxTables, nil)
		pp.open, _ = simplelru.NewLRU[uint32, cache.Key](maxPredictedOpen, nil)
		p.ports.Add(portName, pp)
	}
	switch now := at.Sub(p.start); {
	case m.Method() == mad.Report:
		n, _ := mad.ParseNotice(m.Data())
		if gid, ok := n.Subject(); ok && n.Trap <= mad.TrapPortDown {
			pp.lru.Invalidate(gid.GUID(), cache.Arrived)
		}
	case m.Method().IsResponse():
		p.response(pp, m, now)
	default:
		var d policy.Decision
		decide(&d, p.cfg.Policy, policy.Query{Client: client, Port: portName, Request: m})
		if p.queries++; p.request(pp, m, &d, now) {
			p.hits++
		}
	}
}

func (p *Predictor) request(pp *predictedPort, req mad.Message, d *policy.Decision, now cache.Time) (hit bool) {
	var pl plan
	if d.Action != policy.Cache && d.Action != policy.Refresh || !pl.set(req, d, p.qos, 0) {
		return false
	}
	ttl := cmp.Or(d.TTL, p.cfg.Cache.TTL)
	if d.Action == policy.Cache {
		if entry := pp.lru.Get(&pl.key); entry != nil {
			age := now - entry.Fetched
			if entry.Negative() {
				ttl = min(ttl, p.cfg.Cache.NegativeTTL)
			} else if entry.Hits > 0 && age >= ttl-ttl/4 && age < 2*ttl-ttl/4 { // it was refreshed
				entry.Fetched, entry.Hits = entry.Fetched+ttl-ttl/4, 0
			}
			if now-entry.Fetched < ttl {
				entry.Hits++
				return true
			}
		}
		if shape, ok := pl.key.Shape(); ok && p.cfg.Replica.Mode != ReplicaOff {
			used, held := pp.tables.Get(shape)
			if held && now-used < min(ttl, p.cfg.Replica.Sweep) || pp.demand.Miss(&shape, &pl.key, p.budget.ports, now, ttl) {
				pp.demand.Take(&shape)
				pp.tables.Add(shape, now)
				return true
			}
		}
	}
	pp.open.Add(uint32(req.TID()), pl.key)
	return false
}

func (p *Predictor) response(pp *predictedPort, resp mad.Message, now cache.Time) {
	if resp.Attr() == mad.AttrClassPortInfo && resp.Status() == mad.StatusOK {
		if info, err := mad.ParseClassPortInfo(resp.Data()); err == nil && info.QoS() {
			p.qos = qosOn
		} else if err == nil {
			p.qos = qosOff
		}
	}
	key, ok := pp.open.Peek(uint32(resp.TID()))
	if !ok || resp.Attr() != mad.AttrPathRecord {
		return
	}
	pp.open.Remove(uint32(resp.TID()))
	if a, exact := cache.NewAnswer(&key, resp); exact && a.Keepable(&key) {
		local := port.Info{GID: key.Path().SGID, LID: key.Path().SLID}
		if !a.Negative() {
			p.budget.saw(a.Path(0).DLID, 0)
		}
		pp.lru.Add(&cache.Entry{Answer: a, Key: key, Scope: cache.ScopeOf(&key, &a, &local), Fetched: now})
	}
}
