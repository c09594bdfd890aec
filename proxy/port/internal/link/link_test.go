package link

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

var (
	clientAddr = port.Addr{LID: 2, QP: 1}
	serverAddr = port.Addr{LID: 1, QP: 1}
)

// end is a Link with one agent, and what each has put out.
type end struct {
	*Link
	port.Agent
	wire     chan mad.Message
	received []port.Packet
}

func newEnd(t *testing.T, unsegmented bool, methods ...mad.Method) *end {
	e := &end{wire: make(chan mad.Message, 1<<14)}
	e.Link = New(Config{Unsegmented: unsegmented, Transmit: func(p []byte, _ port.Addr) error {
		e.wire <- slices.Clone(p)
		return nil
	}})
	t.Cleanup(func() { e.Link.Close() })
	var err error
	e.Agent, err = e.Register(func(p port.Packet) {
		p.Message = slices.Clone(p.Message)
		e.received = append(e.received, p)
	}, methods...)
	check(t, err)
	return e
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sent takes all packets off the end's wire.
func (e *end) sent() (packets []mad.Message) {
	for len(e.wire) > 0 {
		packets = append(packets, <-e.wire)
	}
	return packets
}

// carry moves packets until the wires are quiet. Like ibsim, it writes into the top of
// each request's TID.
func carry(client, server *end, lose func() bool) {
	for len(client.wire)+len(server.wire) > 0 {
		for _, p := range client.sent() {
			if !p.Method().IsResponse() {
				p.SetTID(p.TID() | 7<<48)
			}
			if lose == nil || !lose() {
				server.Receive(p, clientAddr)
			}
		}
		for _, p := range server.sent() {
			if lose == nil || !lose() {
				client.Receive(p, serverAddr)
			}
		}
	}
}

func request(method mad.Method, tid mad.TID) mad.Message {
	m := mad.NewRequest(method, mad.AttrPathRecord, mad.PathSGID, nil)
	m.SetTID(tid)
	return m
}

func records(size int) []byte {
	b := make([]byte, size)
	rand.NewChaCha8([32]byte{1}).Read(b)
	return b
}

// ask sends a request, and returns it as it went on the wire.
func (e *end) ask(t *testing.T, method mad.Method, tid mad.TID) mad.Message {
	t.Helper()
	check(t, e.Send(request(method, tid), serverAddr, time.Second))
	return <-e.wire
}

func TestMethodsHaveOneOwner(t *testing.T) {
	e := newEnd(t, false, mad.Get, mad.Set)
	ignore := func(port.Packet) {}
	if _, err := e.Register(ignore, mad.Report, mad.Set); !errors.Is(err, port.ErrMethodInUse) {
		t.Fatalf("a second owner of Set: %v", err)
	}
	check(t, e.Agent.Close())
	if e.Serving() {
		t.Error("a failed or closed agent still holds a method")
	}
	_, err := e.Register(ignore, mad.Report, mad.Set)
	check(t, err)
	e.Link.Close()
	if _, err := e.Register(ignore); err != port.ErrClosed {
		t.Errorf("Register after Close: %v", err)
	}
	if err := e.Send(request(mad.Get, 1), serverAddr, 0); err != port.ErrClosed {
		t.Errorf("Send after Close: %v", err)
	}
}

func TestResponseReachesItsAgentOnceAndInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEnd(t, false)
		other, err := e.Register(func(port.Packet) { t.Error("the wrong agent got a response") })
		check(t, err)
		m := request(mad.Get, 0xffffffff_00000005)
		check(t, other.Send(m, serverAddr, time.Second))
		if stamped := (<-e.wire).TID(); stamped != 2<<32|5 || m.TID() != 0xffffffff_00000005 {
			t.Errorf("TID %#x on the wire, and %#x in the caller's message", stamped, m.TID())
		}

		first, late := e.ask(t, mad.Get, 5), e.ask(t, mad.Get, 6)
		if e.Send(request(mad.Get, 5), serverAddr, time.Second) == nil {
			t.Error("a TID in flight was accepted again")
		}
		e.Receive(first.AppendReply(nil, 0, nil), serverAddr)
		e.Receive(first.AppendReply(nil, 0, nil), serverAddr)
		time.Sleep(time.Second)
		e.Receive(late.AppendReply(nil, 0, nil), serverAddr)
		if len(e.received) != 1 || e.Dropped() != 2 {
			t.Errorf("%d responses delivered and %d dropped, want 1 and 2", len(e.received), e.Dropped())
		}
		e.ask(t, mad.Get, 5)
		e.ask(t, mad.Get, 6)
	})
}

func TestUnusablePacketsAreCounted(t *testing.T) {
	e := newEnd(t, false, mad.Get)
	otherClass := request(mad.Get, 1)
	otherClass[1] = 4
	for i, p := range []mad.Message{nil, request(mad.Get, 1)[:23], otherClass, request(0x7f, 1), request(mad.GetResp, 1)} {
		if e.Receive(p, clientAddr); e.Dropped() != uint64(i+1) || len(e.received) != 0 {
			t.Fatalf("packet %d: %d dropped, %d delivered", i, e.Dropped(), len(e.received))
		}
	}
	if e.Receive(request(mad.Get, 1)[:30], clientAddr); len(e.received) != 1 {
		t.Error("a short request did not reach the method's owner")
	}
}

func TestSendRefusesBadSizes(t *testing.T) {
	e := newEnd(t, false)
	for name, m := range map[string]mad.Message{
		"no header":         request(mad.Get, 1)[:23],
		"long without RMPP": append(request(mad.Get, 1), 0),
		"over the limit":    request(mad.GetTable, 1).AppendReply(nil, 64, make([]byte, port.MaxMessage)),
	} {
		if e.Send(m, serverAddr, 0) == nil || len(e.wire) != 0 {
			t.Errorf("%s: sent", name)
		}
	}
}

func TestPeersWithoutRMPP(t *testing.T) {
	e := newEnd(t, true, mad.GetTable)
	for i, c := range []struct {
		size   int
		header mad.RMPPHeader
		cut    bool
	}{
		{0, mad.RMPPHeader{Flags: mad.RMPPActive}, false},
		{192, mad.RMPPHeader{Flags: mad.RMPPActive}, false},
		{200, mad.RMPPHeader{Flags: mad.RMPPActive}, true},
		// OpenSM sets a table's flags, and echoes the rest of the request's header.
		{200, mad.RMPPHeader{Version: 1, Type: mad.RMPPData, Flags: mad.RMPPActive, Segment: 1, Length: 76}, true},
	} {
		reply := e.ask(t, mad.GetTable, 1).AppendReply(nil, 64, records(c.size))
		reply.SetRMPP(c.header)
		e.Receive(reply, serverAddr)
		if got := e.received[i]; got.Cut != c.cut || !bytes.Equal(got.Message, reply) || len(e.wire) != 0 {
			t.Errorf("%+v: cut %v, %d bytes, %d packets in answer", c, got.Cut, len(got.Message), len(e.wire))
		}

		// Relayed, it goes once with its true length, and a cut table still looks cut.
		check(t, e.Send(reply, clientAddr, 0))
		if p := <-e.wire; len(p) != len(reply) || isCut(p) != c.cut || len(e.out) != 0 {
			t.Errorf("%+v: relayed as %d bytes with %+v", c, len(p), p.RMPP())
		}
	}
}

func TestOneMADCostsNoAllocation(t *testing.T) {
	for _, method := range []mad.Method{mad.Get, mad.GetTable} {
		var packet, reply [mad.Size]byte
		cfg := Config{Transmit: func(p []byte, _ port.Addr) error { copy(packet[:], p); return nil }}
		client, server := New(cfg), New(cfg)
		var responder port.Agent
		var in [mad.Size]byte
		answers, record := 0, records(64)
		responder, _ = server.Register(func(p port.Packet) {
			responder.Send(p.Message.AppendReply(reply[:0], 64, record), p.From, 0)
		}, method)
		requester, _ := client.Register(func(port.Packet) { answers++ })
		m := request(method, 0)
		allocs := testing.AllocsPerRun(1000, func() {
			m.SetTID(m.TID() + 1)
			requester.Send(m, serverAddr, time.Minute)
			in = packet
			server.Receive(in[:], clientAddr)
			in = packet
			client.Receive(in[:], serverAddr)
		})
		if allocs != 0 || answers != 1001 {
			t.Errorf("%v: %v allocations an exchange, %d answers", method, allocs, answers)
		}
	}
}

func FuzzReceive(f *testing.F) {
	get := request(mad.GetTable, 1<<32|1)
	f.Add([]byte(get), []byte(get.AppendReply(nil, 64, records(200))))
	for _, m := range []mad.Message{get.AppendReply(nil, 64, records(300)), longRequest(1)} {
		f.Add([]byte(segment(m, 1)), []byte(segment(m, 2)))
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		synctest.Test(t, func(t *testing.T) {
			e := newEnd(t, len(a)%2 == 0, mad.Get, mad.GetTable, mad.GetMulti)
			e.ask(t, mad.GetTable, 1)
			check(t, e.Send(get.AppendReply(nil, 64, records(1000)), clientAddr, 0))
			for _, p := range [][]byte{a, b, a} {
				e.Receive(p, clientAddr)
			}
			e.wantIdle(t)
		})
	})
}
