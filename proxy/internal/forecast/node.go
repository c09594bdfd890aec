package forecast

import (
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

// maxOpen bounds a port's requests whose response has not been seen.
const maxOpen = 4096

// onePath is the work of a Get.
var onePath = fabric.Load{Queries: 1, Records: 1}

// node is one port's engine in a scenario.
type node struct {
	scenario *Scenario
	store    *store.Store
	tables   *fetch.Chooser
	open     *simplelru.LRU[uint32, openQuestion] // by TID
	seen     store.Time                           // its last message
	tidied   store.Time
}

type openQuestion struct {
	store.Question
	stamp     cache.Stamp
	fromTable bool // it was counted as a hit, as if the table had its row
}

func newNode(s *Scenario, now store.Time) *node {
	n := &node{scenario: s, store: store.New(s.cfg.Limits, s.cfg.TTLs), seen: now, tidied: now}
	n.store.SetView(s.view)
	n.tables = fetch.NewChooser(n.store, &s.budget)
	n.open, _ = simplelru.NewLRU[uint32, openQuestion](maxOpen, nil)
	return n
}

// catchUp does what the engine's timers would have done by now.
func (n *node) catchUp(now store.Time) {
	s := n.store
	for step := max(time.Second, s.TTL(0)/8); n.tidied+step <= now && !s.Empty(); {
		n.tidied += step
		n.pass(n.tidied)
		for _, question := range s.Tidy(n.tidied) {
			n.renew(&question.Key, n.tidied)
		}
		for t := range s.Tables() {
			if ttl := s.TableTTL(t, 0); n.tidied+step-t.Stamp.At >= ttl && fetch.InUse(t, ttl, n.tidied) {
				n.fetch(t.ID, n.tidied).LastUse = t.LastUse
			}
		}
	}
	if n.pass(now); s.Empty() {
		n.tidied = now
	}
}

// pass counts the time for which something is held.
func (n *node) pass(now store.Time) {
	if now > n.seen && !n.store.Empty() {
		n.scenario.held += now - n.seen
	}
	n.seen = max(n.seen, now)
}

func (n *node) renew(key *cache.Key, now store.Time) {
	n.store.Confirm(key, now)
	n.scenario.own.Add(onePath)
}

// fetch installs an empty table in place of one with a record for each port.
func (n *node) fetch(id store.TableID, now store.Time) *store.Table {
	t, ports := &store.Table{ID: id, Paths: new(replica.Paths), Stamp: n.store.Stamp(now)}, n.scenario.budget.Ports()
	n.tables.Asking(id, now)
	n.tables.Install(t, ports)
	n.scenario.own.Add(fabric.Load{Queries: 1, Records: int64(ports)})
	return t
}

func (n *node) request(client policy.Client, req mad.Message, d *policy.Decision, now store.Time) {
	var plan store.Plan
	if d.Action != policy.Cache && d.Action != policy.Refresh || !n.store.Plan(&plan, req, d) {
		return
	}
	if d.Action == policy.Cache && n.lookup(client, req, d, now) {
		return
	}
	q := openQuestion{Question: plan.Question(client, d.TTL), stamp: n.store.Stamp(now)}
	q.Asked = q.Key.Class() // the recorded response is not to the engine's own question
	n.locate(&q.Key)
	if q.fromTable = d.Action == policy.Cache && n.scenario.cfg.Tables && n.tableAnswers(&q.Question, now); q.fromTable {
		n.scenario.hits[client]++
		n.scenario.spared.Add(onePath)
	}
	n.open.Add(uint32(req.TID()), q)
}

func (n *node) lookup(client policy.Client, req mad.Message, d *policy.Decision, now store.Time) bool {
	var buffer [mad.Size]byte
	resp, hit := n.store.Lookup(buffer[:0], req, d, now)
	if resp == nil {
		return false
	}
	n.scenario.hits[client]++
	n.scenario.spared.Add(fabric.LoadOf(resp))
	if hit.Renew != nil {
		n.renew(&hit.Renew.Key, now)
	}
	return true
}

// locate takes a query's source for the local port, which a recording does not name.
func (n *node) locate(key *cache.Key) {
	view, source := n.scenario.view, key.Path()
	view.Port.GID, view.Port.LID = source.SGID, source.SLID
	n.store.SetView(view)
}

// tableAnswers reports whether a table is there to answer a miss, or is now fetched for it.
func (n *node) tableAnswers(q *store.Question, now store.Time) bool {
	id, ok := n.tables.TableOf(&q.Key)
	if !ok {
		return false
	}
	t := n.store.Table(id)
	if t == nil || !n.store.WouldServe(t, q, now) {
		if _, wanted := n.tables.Count(id, q, now); !wanted {
			return false
		}
		t = n.fetch(id, now)
	}
	t.Use(now)
	return true
}

func (n *node) response(resp mad.Message) {
	q, ok := n.open.Peek(uint32(resp.TID()))
	if !ok || resp.Attr() != q.Request().Attr() {
		return
	}
	n.open.Remove(uint32(resp.TID()))
	if q.fromTable && resp.Status() == mad.StatusOK {
		return
	}
	if q.fromTable { // which had no such row after all
		n.scenario.hits[q.Client]--
		n.scenario.spared.Add(fabric.Load{Queries: -1, Records: -1})
	}
	n.locate(&q.Key)
	v := n.store.Judge(&q.Question, q.stamp, resp, false)
	n.tables.Answered(&q.Key, !v.Answer.Negative())
	if !v.Sound {
		return
	}
	if !v.Answer.Negative() {
		n.scenario.budget.Listed(int(v.Answer.Path(0).DLID)) // no probe can tell whether the LIDs are dense
	}
	n.store.Keep(&q.Question, q.stamp.At, &v)
}
