package link

import (
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/rmpp"
)

// transfer is what a message of several MADs needs besides its state machine. All in this
// file runs with the Link locked.
type transfer struct {
	agent *agent
	peer  port.Addr
	size  int // its share of Link.buffered
	timer *time.Timer
}

type outbound struct {
	transfer
	*rmpp.Sender
}

type inbound struct {
	transfer
	rmpp.Receiver
	finished bool
}

// machine is an rmpp.Sender or an rmpp.Receiver.
type machine interface {
	Poll(time.Time, *[mad.Size]byte) mad.Message
	Wake() time.Time
}

func (l *Link) startSending(a *agent, t transaction, m mad.Message, to port.Addr) error {
	switch {
	case l.out[t] != nil:
		return fmt.Errorf("a response with TID %#x is still on its way to LID %d", t.tid, to.LID)
	case len(l.out) >= maxTransfers, l.buffered+len(m) > maxBuffered:
		return fmt.Errorf("no room to send %d bytes: %d RMPP transfers hold %d", len(m), len(l.out)+len(l.in), l.buffered)
	}
	window := uint32(1)
	if in := l.in[t]; in != nil && !t.own {
		window = in.ResponseWindow()
	}
	sender, err := rmpp.NewSender(m, window)
	if err != nil {
		return err
	}
	if err := l.cfg.Transmit(sender.Poll(time.Now(), &l.buf), to); err != nil {
		return err
	}
	out := &outbound{transfer{agent: a, peer: to, size: len(m)}, sender}
	out.timer = l.newTimer(func() {
		if l.out[t] == out {
			l.pumpOutbound(t, out)
		}
	})
	l.out[t] = out
	l.buffered += out.size
	l.pumpOutbound(t, out)
	return nil
}

func (l *Link) startReceiving(t transaction, p mad.Message, from port.Addr) {
	if p.RMPP().Segment > 1 {
		l.dropped.Add(1) // of a transfer that is over
		return
	}
	a := l.addressee(t, p)
	if a == nil || len(l.in)-l.lingering >= maxTransfers {
		l.transmit(rmpp.AppendStop(l.buf[:0], p), from)
		return
	}
	in := &inbound{transfer: transfer{agent: a, peer: from}}
	in.timer = l.newTimer(func() {
		if l.in[t] == in {
			l.pumpInbound(t, in)
		}
	})
	l.in[t] = in
	l.continueReceiving(t, in, p)
}

// continueReceiving returns the message that p completes, and its agent. A response that
// began in time is delivered however long it takes.
func (l *Link) continueReceiving(t transaction, in *inbound, p mad.Message) (*agent, mad.Message) {
	if !in.finished && p.RMPP().Type == mad.RMPPData && l.buffered+mad.Size > maxBuffered {
		l.transmit(rmpp.AppendStop(l.buf[:0], p), in.peer)
		l.dropInbound(t)
		return nil, nil
	}
	m := in.Handle(time.Now(), p)
	l.buffered += in.Len() - in.size
	in.size = in.Len()
	if m != nil {
		in.finished = true
		l.lingering++
	}
	l.pumpInbound(t, in)
	if m == nil {
		return nil, nil
	}
	if l.lingering > maxLingering {
		l.dropInbound(t)
	}
	if t.own {
		l.answered(in.agent, t)
	}
	return in.agent, m
}

func (l *Link) pumpOutbound(t transaction, out *outbound) {
	if !l.pump(out, &out.transfer) {
		l.dropOutbound(t)
	}
}

func (l *Link) pumpInbound(t transaction, in *inbound) {
	if !l.pump(in, &in.transfer) {
		if in.Err() != nil {
			l.dropped.Add(1)
		}
		l.dropInbound(t)
	}
}

// pump sends what m has to send, and reports whether it needs waking again.
func (l *Link) pump(m machine, x *transfer) bool {
	now := time.Now()
	for p := m.Poll(now, &l.buf); p != nil; p = m.Poll(now, &l.buf) {
		l.transmit(p, x.peer)
	}
	wake := m.Wake()
	if wake.IsZero() {
		return false
	}
	x.timer.Reset(wake.Sub(now))
	return true
}

// transmit sends a packet whose failure is to RMPP a loss like any other.
func (l *Link) transmit(p mad.Message, to port.Addr) { _ = l.cfg.Transmit(p, to) }

// newTimer returns a timer, for pump to set, that calls f with the Link locked.
func (l *Link) newTimer(f func()) *time.Timer {
	return time.AfterFunc(time.Hour, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		f()
	})
}

func (l *Link) dropOutbound(t transaction) {
	if out := l.out[t]; out != nil {
		delete(l.out, t)
		l.release(&out.transfer)
	}
}

func (l *Link) dropInbound(t transaction) {
	if in := l.in[t]; in != nil {
		delete(l.in, t)
		l.release(&in.transfer)
		if in.finished {
			l.lingering--
		}
	}
}

func (l *Link) release(x *transfer) {
	x.timer.Stop()
	l.buffered -= x.size
}
