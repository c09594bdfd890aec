package proxy

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/subs"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// listener is a program that subscribes from a QP of its own.
type listener struct {
	n      *node
	qp     mad.QPN
	client *sa.Client
	smKey  uint64

	mu    sync.Mutex
	agent port.Agent
	deaf  bool
	traps []mad.Trap
}

func (n *node) listener(qp mad.QPN) *listener {
	p := n.fabric.QP(0, qp)
	l := &listener{n: n, qp: qp, client: n.clientOn(p)}
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	l.agent, err = p.Register(func(p port.Packet) {
		l.mu.Lock()
		defer l.mu.Unlock()
		notice, _ := mad.ParseNotice(p.Message.Data())
		if l.traps = append(l.traps, notice.Trap); !l.deaf {
			l.agent.Send(p.Message.AppendError(nil, mad.StatusOK), p.From, 0)
		}
	}, mad.Report)
	if err != nil {
		n.t.Fatal(err)
	}
	return l
}

func (l *listener) inform(trap mad.Trap, subscribe bool, want mad.Status, edits ...func(*mad.InformInfo)) {
	l.n.t.Helper()
	info := mad.InformInfo{LIDBegin: mad.AnyLID, Generic: true, Subscribe: subscribe, Type: mad.AnyType, Trap: trap, QPN: l.qp, Producer: mad.AnyProducer}
	for _, edit := range edits {
		edit(&info)
	}
	req := mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, info.Append(nil))
	req.SetSMKey(l.smKey)
	if resp, err := l.client.Do(context.Background(), req); err != nil || resp.Status() != want {
		l.n.t.Fatalf("InformInfo for trap %d: %x, %v; want status %v", trap, resp, err, want)
	}
	pass(0)
}

func (l *listener) want(traps ...mad.Trap) {
	l.n.t.Helper()
	pass(3 * time.Second)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.traps, traps) {
		l.n.t.Errorf("QP %d got traps %v, want %v", l.qp, l.traps, traps)
	}
	l.traps = nil
}

func (n *node) wantSubscriptions(want int) {
	n.t.Helper()
	if pass(0); n.fabric.Stats().Subscriptions != want {
		n.t.Errorf("the SA holds %d subscriptions, want %d", n.fabric.Stats().Subscriptions, want)
	}
}

func TestSubscribersShareOneSubscription(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		a, b := n.listener(10), n.listener(11)
		for _, l := range []*listener{a, a, b} {
			l.inform(mad.TrapPortDown, true, mad.StatusOK)
		}
		n.wantSubscriptions(1)
		n.check(n.path(plainMask, 1))
		n.wantSubscriptions(3)
		n.fabric.Down(3)
		a.want(mad.TrapPortDown)
		b.want(mad.TrapPortDown)

		a.inform(mad.TrapPortDown, false, mad.StatusOK)
		a.inform(mad.TrapPortDown, false, mad.StatusInvalidRequest)
		n.fabric.Down(4)
		a.want()
		b.want(mad.TrapPortDown)
		n.Close()
		n.wantSubscriptions(0)
	})
}

func TestEachEventReachesASubscriberOnceAndInOrder(t *testing.T) {
	for _, all := range []bool{false, true} {
		onFabric(t, setup{engine: func(c *Config) { c.Notices.SubscribeAll = all }}, func(t *testing.T, n *node) {
			l := n.listener(10)
			for _, trap := range []mad.Trap{mad.TrapAny, mad.TrapPortDown, mad.TrapPortUp} {
				l.inform(trap, true, mad.StatusOK)
			}
			n.wantSubscriptions(map[bool]int{false: 3, true: 1}[all])
			lost := false
			n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
				if p.DQP == 10 && p.MAD.Method() == mad.Report && !lost {
					lost = true
					return sim.Fate{Drop: true}
				} else if n.fromSA(p, mad.Report) {
					return sim.Fate{Copies: 1}
				}
				return sim.Fate{}
			})
			events := []mad.Trap{mad.TrapPortDown, mad.TrapPortUp, mad.TrapPortDown, mad.TrapGroupCreated}
			for _, trap := range events {
				n.fabric.Notify(portNotice(trap, n.fabric.GID(3)))
				pass(time.Millisecond)
			}
			l.want(events...)
			if retries := n.fabric.Stats().ReportRetries; retries != 0 {
				t.Errorf("the SA repeated %d Reports", retries)
			}
		})
	}
}

func TestSecurityTrapsNeedTheSMKey(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		plain, trusted := n.listener(10), n.listener(11)
		trusted.smKey = 1
		plain.inform(257, true, mad.StatusInvalidRequest)
		plain.inform(mad.TrapAny, true, mad.StatusOK)
		trusted.inform(mad.TrapAny, true, mad.StatusOK)
		watched, err := n.Watch(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for _, trap := range []mad.Trap{257, 129} {
			n.fabric.Notify(mad.Notice{Generic: true, Trap: trap})
		}
		plain.want(129)
		trusted.want(257, 129)
		if notice := <-watched; notice.Trap != 129 {
			t.Errorf("a watcher got trap %d", notice.Trap)
		}
	})
}

func TestTheSAJudgesAFilter(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.listener(10).inform(144, true, mad.StatusInvalidRequest, func(i *mad.InformInfo) { i.GID = mad.NewGID(mad.DefaultPrefix, 5) })
		if cost := n.cost(func() { pass(time.Hour) }); cost != 0 || n.Status().Subscribers != 0 {
			t.Errorf("a refused subscriber stayed, and cost %d queries", cost)
		}
	})
}

func TestSubscriptionsSurviveTheSM(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		l := n.listener(10)
		l.inform(mad.TrapPortDown, true, mad.StatusOK)
		for i, change := range []func(){n.fabric.Failover, func() { n.fabric.RestartSM(false) }, func() { n.fabric.ReassignLIDs() }} {
			change()
			pass(13 * time.Second)
			n.fabric.Down(1 + i)
			l.want(mad.TrapPortDown)
		}
	})
}

func TestDeadSubscribersAreDroppedAndTheirNumberBounded(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		l := n.listener(10)
		l.deaf = true
		for trap := range mad.Trap(subs.MaxSubscribers) {
			l.inform(trap, true, mad.StatusOK)
		}
		l.inform(1000, true, mad.StatusNoResources)
		for range 3 {
			n.fabric.Notify(mad.Notice{Generic: true, Trap: 129})
			l.want(129, 129, 129, 129)
		}
		n.wantSubscriptions(0)
		if s := n.Status(); s.Subscribers != 0 || s.Drops["dead_subscriber"] != subs.MaxSubscribers {
			t.Errorf("status: %+v", s)
		}
	})
}

func TestAStuckWatcherIsCutOff(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		stuck, _ := n.Watch(t.Context())
		ctx, stop := context.WithCancel(t.Context())
		live, _ := n.Watch(ctx)
		for i := range uint16(300) {
			n.fabric.Notify(mad.Notice{Generic: true, Trap: 129, Count: i})
			if notice := <-live; notice.Count != i {
				t.Fatalf("notice %d came as number %d", notice.Count, i)
			}
		}
		for range stuck {
		}
		stop()
		n.wantSubscriptions(0)
	})
}

func TestYieldingReportsLetsALegacyProgramHaveThem(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		n.check(n.path(plainMask, 1))
		restore := n.YieldReports()
		n.wantSubscriptions(0)
		legacy := n.listener(port.GSIQP)
		legacy.inform(mad.TrapPortDown, true, mad.StatusOK)
		n.fabric.Down(1)
		legacy.want(mad.TrapPortDown)
		legacy.inform(mad.TrapPortDown, false, mad.StatusOK)

		restore() // too early: the program has not gone yet
		legacy.agent.Close()
		pass(reclaimPeriod + fabric.PortPoll)
		n.check(n.path(plainMask, 1))
		n.wantSubscriptions(3)
		n.wantDegraded("")
	})
}
