package proxy

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// lookUpLikeIPoIB asks as Linux does on a steered port, until the answer comes or ctx ends: a
// lookup is 11 tries with one TID, a tenth of a second apart, and the next follows at once.
func (n *node) lookUpLikeIPoIB(ctx context.Context, to int) {
	var answered atomic.Bool
	agent, err := n.fabric.Port(0).Register(func(port.Packet) { answered.Store(true) })
	if err != nil {
		n.t.Error(err)
		return
	}
	defer agent.Close()
	req := n.path(ipoibMask, to)
	for try := 0; !answered.Load() && ctx.Err() == nil; try++ {
		req.SetTID(mad.TID(try / 11))
		if err := agent.Send(req, port.Addr{LID: n.fabric.LID(0), QP: port.GSIQP}, 100*time.Millisecond); err != nil {
			n.t.Error(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

const outagePeers = 100

// duringOutage silences the SA and has IPoIB look up every peer. The result waits for them all.
func (n *node) duringOutage(ctx context.Context) (wait func()) {
	n.fabric.SetFaults(sim.Faults{Silent: true})
	var lookups sync.WaitGroup
	for to := 1; to <= outagePeers; to++ {
		lookups.Go(func() { n.lookUpLikeIPoIB(ctx, to) })
		time.Sleep(7 * time.Millisecond)
	}
	return lookups.Wait
}

var outageFabric = setup{awake: true, fabric: sim.Config{Nodes: outagePeers + 1}}

func TestLostTriesHoldNothingUpAfterAnOutage(t *testing.T) {
	for name, end := range map[string]func(*sim.Fabric){
		"answers again": func(*sim.Fabric) {},
		"restarts":      func(f *sim.Fabric) { f.RestartSM(false) },
		"moves":         (*sim.Fabric).Failover,
	} {
		onFabric(t, outageFabric, func(t *testing.T, n *node) {
			wait := n.duringOutage(t.Context())
			pass(8 * time.Second)
			end(n.fabric)
			n.fabric.SetFaults(sim.Faults{})
			const nextTry, noticesAnswer = 100 * time.Millisecond, 100 * time.Millisecond
			if all := took(wait); all > nextTry+mostAdded+noticesAnswer {
				t.Errorf("once the SM %s, IPoIB has its paths after %v", name, all)
			}
		})
	}
}

func TestLostTriesLeaveTheWindowToNewQueries(t *testing.T) {
	onFabric(t, outageFabric, func(t *testing.T, n *node) {
		ctx, giveUp := context.WithCancel(t.Context())
		wait := n.duringOutage(ctx)
		giveUp()
		wait()
		pass(time.Second)
		n.fabric.SetFaults(sim.Faults{})
		if one := took(func() { n.check(n.path(plainMask, 1)) }); one > 0 {
			t.Errorf("a new query takes %v", one)
		}
	})
}

func TestTheKernelsQuickRetriesCostASilentSATwoTriesALookup(t *testing.T) {
	onFabric(t, outageFabric, func(t *testing.T, n *node) {
		wait := n.duringOutage(t.Context())
		const lookups, probes = 10, 60
		tries := n.cost(func() { pass(lookups * 1100 * time.Millisecond) }, mad.AttrPathRecord)
		if tries > 2*lookups*outagePeers+probes {
			t.Errorf("%d tries for %d lookups", tries, lookups*outagePeers)
		}
		n.fabric.SetFaults(sim.Faults{})
		wait()
	})
}

func TestTheKernelsQuickRetriesCostASlowSANothing(t *testing.T) {
	onFabric(t, outageFabric, func(t *testing.T, n *node) {
		n.fabric.SetFaults(sim.Faults{Latency: 630 * time.Millisecond})
		var lookups sync.WaitGroup
		tries := n.cost(func() {
			for to := 1; to <= outagePeers; to++ {
				lookups.Go(func() { n.lookUpLikeIPoIB(t.Context(), to) })
			}
			lookups.Wait()
		}, mad.AttrPathRecord)
		if probes := 3; tries > outagePeers+probes {
			t.Errorf("%d tries for %d lookups", tries, outagePeers)
		}
	})
}

func TestANewSMIsNotSentTheQueriesOfClientsThatGaveUp(t *testing.T) {
	onFabric(t, outageFabric, func(t *testing.T, n *node) {
		ctx, giveUp := context.WithTimeout(t.Context(), 6*time.Second)
		defer giveUp()
		n.duringOutage(ctx)()
		pass(3 * time.Second)
		tries := n.cost(func() {
			n.fabric.Failover()
			n.fabric.SetFaults(sim.Faults{})
			n.check(n.path(ipoibMask, 1))
			pass(time.Minute)
		}, mad.AttrPathRecord)
		if tries > 2 {
			t.Errorf("one lookup came with %d tries", tries)
		}
	})
}

// refuseAt does what Linux does on a host whose SM has ended.
func (n *node) refuseAt(lid mad.LID) {
	n.fabric.SetFilter(func(p sim.Packet) sim.Fate {
		if p.DLID == lid {
			p.SLID, p.DLID, p.MAD = p.DLID, p.SLID, p.MAD.AppendError(nil, mad.StatusUnsupportedAttr)
			n.fabric.Inject(p)
			return sim.Fate{Drop: true}
		}
		return sim.Fate{}
	})
}

func TestTheRefusalOfAFormerSMsHostReachesNoClient(t *testing.T) {
	for range 10 { // the poll's phase is random
		onFabric(t, setup{awake: true}, func(t *testing.T, n *node) {
			relayed := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
			n.refuseAt(n.realSA().LID)
			var resp mad.Message
			if one := took(func() { resp, _ = n.send(relayed) }); one > mostAdded || resp.Status() != mad.StatusUnsupportedAttr {
				t.Errorf("with no new SM, the client got %x after %v", resp, one)
			}
			n.fabric.Failover()
			pass(time.Millisecond)
			if both := took(func() { n.checkAtOnce(relayed, n.path(plainMask, 1)) }); both > mostAdded {
				t.Errorf("the new SM's answers took %v", both)
			}
		})
	}
}
