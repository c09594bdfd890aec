package link

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/rmpp"
)

func segment(m mad.Message, n uint32) mad.Message { return rmpp.AppendSegment(nil, m, n) }

// longRequest returns a GetMulti of two segments.
func longRequest(tid mad.TID) mad.Message {
	m := mad.NewRequest(mad.GetMulti, mad.AttrMultiPathRecord, 0, records(300))
	m.SetTID(tid)
	m.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
	return m
}

// wantIdle lets every timer run out, and checks that nothing is left.
func (e *end) wantIdle(t *testing.T) {
	t.Helper()
	time.Sleep(2 * time.Minute)
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.in)+len(e.out) != 0 || e.buffered != 0 || e.lingering != 0 {
		t.Errorf("left over: %d in, %d out, %d bytes, %d lingering", len(e.in), len(e.out), e.buffered, e.lingering)
	}
}

func TestTwoSidedTransferWithLoss(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			client, server := newEnd(t, seed%2 == 0), newEnd(t, seed%2 == 0, mad.GetMulti)
			until := func(e *end) port.Packet {
				for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Millisecond) {
					synctest.Wait()
					if carry(client, server, func() bool { return rng.IntN(10) == 0 }); len(e.received) > 0 {
						return e.received[0]
					}
				}
				t.Fatalf("seed %d: nothing arrived", seed)
				return port.Packet{}
			}
			check(t, client.Send(longRequest(9), serverAddr, 5*time.Second))
			got := until(server)
			if !bytes.Equal(got.Message.Data(), records(300)) {
				t.Fatalf("seed %d: the request arrived changed", seed)
			}
			reply := got.Message.AppendReply(nil, 64, records(2000*64))
			check(t, server.Send(reply, got.From, 0))
			clear(reply) // Send keeps nothing
			if got := until(client); got.Cut || !bytes.Equal(got.Message.Data(), records(2000*64)) {
				t.Fatalf("seed %d: the table arrived changed", seed)
			}
			client.wantIdle(t)
			server.wantIdle(t)
			if len(client.received) != 1 || len(server.received) != 1 {
				t.Errorf("seed %d: %d requests and %d responses delivered", seed, len(server.received), len(client.received))
			}
		})
	}
}

func TestSlowResponseOutlivesItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEnd(t, false)
		reply := e.ask(t, mad.GetTable, 3).AppendReply(nil, 64, records(640))
		for n := range rmpp.Count(reply) {
			e.Receive(segment(reply, n+1), serverAddr)
			want := time.Now()
			if n+1 == rmpp.Count(reply) {
				want = time.Time{}
			}
			time.Sleep(900 * time.Millisecond)
			if got := e.LastSegment(3); !got.Equal(want) {
				t.Errorf("LastSegment after segment %d = %v, want %v", n+1, got, want)
			}
		}
		if len(e.received) != 1 {
			t.Errorf("%d responses delivered", len(e.received))
		}
	})
}

func TestTIDCanBeUsedAgainAtOnce(t *testing.T) {
	client, server := newEnd(t, false), newEnd(t, false, mad.GetTable)
	for i, size := range []int{640, 1280, 64} {
		check(t, client.Send(request(mad.GetTable, 1), serverAddr, time.Minute))
		carry(client, server, nil)
		check(t, server.Send(server.received[i].Message.AppendReply(nil, 64, records(size)), clientAddr, 0))
		carry(client, server, nil)
		if len(client.received) != i+1 || len(client.received[i].Message.Data()) != size {
			t.Fatalf("the table of %d bytes did not arrive", size)
		}
	}
}

func TestUnwantedTableIsStopped(t *testing.T) {
	client, server := newEnd(t, false), newEnd(t, false, mad.GetTable)
	reply := request(mad.GetTable, 7<<48|1).AppendReply(nil, 64, records(6400))
	check(t, server.Send(reply, clientAddr, 0))
	if server.Send(reply, clientAddr, 0) == nil {
		t.Error("a second response to one request was accepted")
	}
	if carry(client, server, nil); server.Send(reply, clientAddr, 0) != nil {
		t.Error("the sender went on")
	}
}

func TestCloseEndsTransfers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEnd(t, false, mad.GetMulti)
		e.Receive(segment(longRequest(1), 1), clientAddr)
		check(t, e.Send(longRequest(2), serverAddr, time.Second))
		e.Agent.Close()
		e.sent()
		e.Receive(segment(longRequest(1), 2), clientAddr)
		if e.wantIdle(t); len(e.wire) != 0 || len(e.received) != 0 {
			t.Errorf("after Close, %d packets were sent and %d delivered", len(e.wire), len(e.received))
		}
	})
}

func TestBounds(t *testing.T) {
	stops := func(e *end) (n int) {
		for _, p := range e.sent() {
			if p.RMPP().Type == mad.RMPPStop {
				n++
			}
		}
		return n
	}
	for name, test := range map[string]func(*testing.T, *end){
		"half-open transfers": func(t *testing.T, e *end) {
			for tid := range mad.TID(maxTransfers + 3) {
				e.Receive(segment(longRequest(tid), 1), clientAddr)
			}
			if n := stops(e); n != 3 {
				t.Errorf("%d transfers stopped, want 3", n)
			}
		},
		"finished transfers": func(t *testing.T, e *end) {
			for tid := range mad.TID(maxLingering + 3) {
				e.Receive(segment(longRequest(tid), 1), clientAddr)
				e.Receive(segment(longRequest(tid), 2), clientAddr)
			}
			e.mu.Lock()
			defer e.mu.Unlock()
			if stops(e) != 0 || len(e.in) != maxLingering || len(e.received) != maxLingering+3 {
				t.Errorf("%d kept and %d delivered", len(e.in), len(e.received))
			}
		},
		"bytes": func(t *testing.T, e *end) {
			e.buffered += maxBuffered - mad.Size
			e.Receive(segment(longRequest(1), 1), clientAddr)
			if e.Send(longRequest(1), serverAddr, time.Second) == nil {
				t.Error("sent past the bound")
			}
			e.Receive(segment(longRequest(1), 2), clientAddr)
			if stops(e) != 1 || len(e.received) != 0 {
				t.Error("received past the bound")
			}
			e.buffered -= maxBuffered - mad.Size
		},
		"awaited requests": func(t *testing.T, e *end) {
			for tid := range mad.TID(maxAwaited) {
				e.ask(t, mad.Get, tid)
			}
			if e.Send(request(mad.Get, maxAwaited), serverAddr, time.Second) == nil {
				t.Error("sent past the bound")
			}
			time.Sleep(time.Second)
			if e.ask(t, mad.Get, maxAwaited); len(e.agents[0].awaited) != 1 {
				t.Errorf("%d requests still awaited", len(e.agents[0].awaited))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEnd(t, false, mad.GetMulti)
				test(t, e)
				e.wantIdle(t)
			})
		})
	}
}
