//go:build rig

package rigtest

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// asker sends requests from one node, one at a time.
type asker struct {
	inbox
	tid mad.TID
}

func newAsker(t *testing.T, n node) *asker { return &asker{inbox: register(t, n.open(t))} }

// ask returns the response with its TID zeroed, so that two can be compared whole.
func (a *asker) ask(t *testing.T, to port.Addr, request mad.Message) mad.Message {
	t.Helper()
	a.tid++
	request = slices.Clone(request)
	request.SetTID(a.tid)
	a.send(t, request, to, time.Minute)
	response := a.next(t).Message
	response.SetTID(0)
	return response
}

// set sends a Set that must succeed.
func (a *asker) set(t *testing.T, to port.Addr, attr mad.Attr, mask mad.Mask, record []byte) {
	t.Helper()
	if status := a.ask(t, to, mad.NewRequest(mad.Set, attr, mask, record)).Status(); status != mad.StatusOK {
		t.Fatalf("Set(%v): %v", attr, status)
	}
}

// subscriptions returns all InformInfoRecords of the SA.
func (a *asker) subscriptions(t *testing.T, sm node) (all []mad.InformInfoRecord) {
	t.Helper()
	for record := range a.ask(t, sm.addr(t), mad.NewRequest(mad.GetTable, mad.AttrInformInfoRecord, 0, nil)).Records() {
		all = append(all, must(mad.ParseInformInfoRecord(record))(t))
	}
	return all
}

// subscriber holds Report on its node's QP1, and acknowledges what arrives there.
type subscriber struct {
	*asker
	mu      sync.Mutex
	reports port.Agent
	seen    map[mad.TID]bool // a retry is the same Report
	notices []mad.Notice
}

func newSubscriber(t *testing.T, n node) *subscriber {
	t.Helper()
	s := &subscriber{asker: newAsker(t, n), seen: map[mad.TID]bool{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reports = must(n.open(t).Register(func(p port.Packet) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if notice, err := mad.ParseNotice(p.Message.Data()); err == nil && !s.seen[p.Message.TID()] {
			s.seen[p.Message.TID()], s.notices = true, append(s.notices, notice)
		}
		s.reports.Send(p.Message.AppendError(nil, mad.StatusOK), p.From, 0)
	}, mad.Report))(t)
	return s
}

// inform subscribes to a trap, or unsubscribes.
func (s *subscriber) inform(t *testing.T, at port.Addr, trap mad.Trap, subscribe bool) {
	t.Helper()
	s.set(t, at, mad.AttrInformInfo, 0, mad.InformInfo{
		LIDBegin: mad.AnyLID, Generic: true, Subscribe: subscribe, Type: mad.AnyType, Trap: trap,
		QPN: port.GSIQP, RespTime: 19, Producer: mad.AnyProducer,
	}.Append(nil))
}

// subjects returns whom each notice so far was about.
func (s *subscriber) subjects() (gids []mad.GID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.notices {
		gid, _ := n.Subject()
		gids = append(gids, gid)
	}
	return gids
}

// answered returns how many queries of a kind of client had an outcome on the local port.
func (d *daemon) answered(t *testing.T, client policy.Client, outcome proxy.Outcome) int {
	t.Helper()
	for _, q := range d.port(t, local).Queries {
		if q.Client == client && q.Outcome == outcome {
			return int(q.Count)
		}
	}
	return 0
}
