package proxy

import (
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func informRequest(trap mad.Trap, subscribe bool, qp mad.QPN) mad.Message {
	info := mad.InformInfo{LIDBegin: mad.AnyLID, Generic: true, Subscribe: subscribe, Type: mad.AnyType, Trap: trap, QPN: qp, Producer: mad.AnyProducer}
	return mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, info.Append(nil))
}

func TestACallerOfAskCannotSubscribeTheProxy(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		for _, client := range []policy.Client{policy.API, policy.MAD} {
			if resp, err := n.Ask(t.Context(), client, informRequest(129, true, 1)); err != nil || resp.Status() != mad.StatusDenied {
				t.Errorf("%v: %x, %v", client, resp, err)
			}
		}
		n.Close()
		n.wantSubscriptions(0)
	})
}

func TestEveryRequestOfAFickleSubscriberIsAnswered(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		agent, received := n.raw(77)
		send := func(tid mad.TID, subscribe bool) {
			req := informRequest(129, subscribe, 77)
			req.SetTID(tid)
			agent.Send(req, port.Addr{LID: n.fabric.LID(0), QP: port.GSIQP}, time.Minute)
			pass(time.Millisecond)
		}
		send(1, true)
		n.fabric.SetFaults(sim.Faults{Latency: 100 * time.Millisecond})
		send(2, false)
		send(3, true)
		send(4, false)
		pass(time.Second)
		if got, left := len(received()), n.waiting(); got != 4 || left != 0 {
			t.Errorf("%d of 4 requests were answered, and %d still wait", got, left)
		}
		n.wantSubscriptions(0)
	})
}

func TestAVirtualFunctionIsRelayedAndAnsweredWithItsGRH(t *testing.T) {
	onFabric(t, setup{}, func(t *testing.T, n *node) {
		req := n.path(plainMask, 1)
		n.checkEach(req, req)
		var answered []port.GRH
		n.SetTap(func(ev Event) {
			if ev.Sent && !ev.Upstream {
				answered = append(answered, ev.Peer.GRH)
			}
		})
		n.delayPaths(time.Millisecond)
		grh := func(gid mad.GID) port.GRH { return port.GRH{Present: true, GID: gid} }
		senders := []port.GRH{grh(n.fabric.GID(0)), grh(mad.NewGID(mad.DefaultPrefix, 71)), grh(mad.NewGID(mad.DefaultPrefix, 72))}
		cost := n.cost(func() {
			for _, sender := range senders { // equal MADs, and none a retransmission
				n.front.serve(port.Packet{Message: req, From: port.Addr{LID: n.fabric.LID(0), QP: port.GSIQP, GRH: sender}})
				pass(time.Microsecond)
			}
			pass(time.Second)
		}, mad.AttrPathRecord)
		if cost != 2 || len(answered) != 3 || [3]port.GRH(answered) != [3]port.GRH(senders) {
			t.Errorf("%d path queries, and answers to %v", cost, answered)
		}
	})
}

func TestALoggerThatBlocksHoldsNothingUp(t *testing.T) {
	var unread *io.PipeReader
	blocked := func(c *Config) {
		var full *io.PipeWriter
		unread, full = io.Pipe() // in the bubble, or its clock would stand still
		c.Logger = slog.New(slog.NewTextHandler(full, nil))
	}
	onFabric(t, setup{engine: blocked}, func(t *testing.T, n *node) {
		defer unread.Close()
		for i := range 1100 { // each is a log line
			n.fabric.SetPKeys(0, mad.DefaultPKey, mad.PKey(0x8001+i))
			pass(time.Second)
			n.check(n.path(plainMask, 1))
		}
		if dropped := n.Status().Drops["log_line"]; dropped == 0 {
			t.Error("no line was counted as dropped")
		}
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
}

func TestThePolicyNeverRunsUnderTheLock(t *testing.T) {
	onFabric(t, setup{engine: func(c *Config) { c.Replica.Mode = ReplicaAlways }}, func(t *testing.T, n *node) {
		n.SetPolicy(policyFunc(func(policy.Query) policy.Decision {
			n.Entries() // takes the lock
			return policy.Decision{}
		}))
		n.Flush()
		pass(time.Second)
		if tables := n.Status().Tables; tables != 5 {
			t.Errorf("%d tables", tables)
		}
		n.mustPreload()
		n.check(n.path(plainMask, 1))
	})
}
