package proxy

import (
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
		e.tap.Store(nil)
		return
	}
	e.tap.Store(&tap)
}

func (e *Engine) tapClient(from *port.Addr, m mad.Message) {
	if tap := e.tap.Load(); tap != nil {
		e.tell(*tap, Event{Client: policy.MAD, Peer: *from, Message: m})
	}
}

// tapAsk returns the call's number, which is 0 without a tap.
func (e *Engine) tapAsk(client policy.Client, from port.Addr, m mad.Message) (call uint32) {
	if tap := e.tap.Load(); tap != nil {
		call = max(1, e.calls.Add(1))
		e.tell(*tap, Event{Client: client, Peer: from, Message: m, Call: call})
	}
	return call
}

func (e *Engine) tapReply(call uint32, client policy.Client, to *port.Addr, m mad.Message, outcome Outcome, rule string) {
	if tap := e.tap.Load(); tap != nil {
		e.tell(*tap, Event{Sent: true, Client: client, Peer: *to, Message: m, Outcome: outcome, Rule: rule, Call: call})
	}
}

func (e *Engine) tapSA(sent bool, peer port.Addr, m mad.Message) {
	if tap := e.tap.Load(); tap != nil {
		e.tell(*tap, Event{Upstream: true, Sent: sent, Peer: peer, Message: m})
	}
}

func (e *Engine) tell(tap func(Event), ev Event) {
	ev.Time, ev.Local = time.Now(), mad.LID(e.lid.Load())
	tap(ev)
}

// tappedPort is the port as the SA client sees it.
type tappedPort struct {
	port.Port
	e *Engine
}

type tappedAgent struct {
	port.Agent
	e *Engine
}

func (p tappedPort) Register(h port.Handler, methods ...mad.Method) (port.Agent, error) {
	agent, err := p.Port.Register(func(packet port.Packet) {
		p.e.tapSA(false, packet.From, packet.Message)
		h(packet)
	}, methods...)
	if err != nil {
		return nil, err
	}
	return tappedAgent{agent, p.e}, nil
}

func (a tappedAgent) Send(m mad.Message, to port.Addr, timeout time.Duration) error {
	a.e.tapSA(true, to, m)
	return a.Agent.Send(m, to, timeout)
}
