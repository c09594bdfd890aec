package proxy

import (
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
)

// Event is a whole message that passed the engine.
type Event struct {
	Time     time.Time
	Upstream bool          // between the proxy and the SA, else between a client and the proxy
	Sent     bool          // by the proxy
	Client   policy.Client // unless Upstream
	Local    mad.LID
	Peer     port.Addr
	Message  mad.Message // valid during the call; one received may be too short for its headers
	Outcome  Outcome     // of a reply to a client
	Rule     string      // that decided it
	Call     uint32      // pairs a request of Ask, whose TID may be anything, with its reply; else 0
}

// SetTap has tap told of every message, those of Ask included; nil removes it. It is
// called on the path of queries, from several goroutines, and must neither block nor
// call the engine.
func (e *Engine) SetTap(tap func(Event)) {
	if tap == nil {
		e.taps.tap.Store(nil)
		return
	}
	e.taps.tap.Store(&tap)
}

// taps tells the tap, if there is one, of messages. It needs no lock.
type taps struct {
	tap   atomic.Pointer[func(Event)]
	calls atomic.Uint32 // of Ask, while there is a tap
	lid   atomic.Uint32 // the port's
}

func (t *taps) fromClient(from *port.Addr, m mad.Message) {
	if tap := t.tap.Load(); tap != nil {
		t.tell(*tap, Event{Client: policy.MAD, Peer: *from, Message: m})
	}
}

func (t *taps) toClient(to *port.Addr, m mad.Message, outcome Outcome, rule string) {
	if tap := t.tap.Load(); tap != nil {
		t.tell(*tap, Event{Sent: true, Client: policy.MAD, Peer: *to, Message: m, Outcome: outcome, Rule: rule})
	}
}

// called returns the number of a call of Ask, which is 0 without a tap.
func (t *taps) called(client policy.Client, m mad.Message) (call uint32) {
	if tap := t.tap.Load(); tap != nil {
		call = max(1, t.calls.Add(1))
		t.tell(*tap, Event{Client: client, Peer: t.ownAddr(), Message: m, Call: call})
	}
	return call
}

func (t *taps) answeredCall(call uint32, client policy.Client, m mad.Message, outcome Outcome, rule string) {
	if tap := t.tap.Load(); tap != nil {
		t.tell(*tap, Event{Sent: true, Client: client, Peer: t.ownAddr(), Message: m, Outcome: outcome, Rule: rule, Call: call})
	}
}

func (t *taps) upstream(sent bool, peer port.Addr, m mad.Message) {
	if tap := t.tap.Load(); tap != nil {
		t.tell(*tap, Event{Upstream: true, Sent: sent, Peer: peer, Message: m})
	}
}

func (t *taps) ownAddr() port.Addr { return port.Addr{LID: mad.LID(t.lid.Load()), QP: port.GSIQP} }

func (t *taps) tell(tap func(Event), ev Event) {
	ev.Time, ev.Local = time.Now(), mad.LID(t.lid.Load())
	tap(ev)
}

// tappedPort is the port as the SA client sees it.
type tappedPort struct {
	port.Port
	taps *taps
}

type tappedAgent struct {
	port.Agent
	taps *taps
}

func (p tappedPort) Register(h port.Handler, methods ...mad.Method) (port.Agent, error) {
	agent, err := p.Port.Register(func(packet port.Packet) {
		p.taps.upstream(false, packet.From, packet.Message)
		h(packet)
	}, methods...)
	if err != nil {
		return nil, err
	}
	return tappedAgent{agent, p.taps}, nil
}

func (a tappedAgent) Send(m mad.Message, to port.Addr, timeout time.Duration) error {
	a.taps.upstream(true, to, m)
	return a.Agent.Send(m, to, timeout)
}
