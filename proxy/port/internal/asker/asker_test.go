package asker

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/internal/link"
)

const limit = 4

// bench is an asker on a link with the kernel's limit.
type bench struct {
	port.Agent
	t        *testing.T
	link     *link.Link
	answers  []uint32 // the TIDs of those that the handler got
	agents   chan struct{}
	openFail error

	mu   sync.Mutex // the link's timers transmit too
	wire []mad.Message
}

func (b *bench) sent() []mad.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.wire
}

type countedAgent struct {
	port.Agent
	agents chan struct{}
}

func (a countedAgent) Close() error {
	<-a.agents
	return a.Agent.Close()
}

func onBench(t *testing.T, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t, agents: make(chan struct{}, 1000)}
		b.link = link.New(link.Config{MaxAwaited: limit, Transmit: func(p []byte, _ port.Addr) error {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.wire = append(b.wire, append(mad.Message(nil), p...))
			return nil
		}})
		open := func(h port.Handler) (port.Agent, error) {
			if b.openFail != nil {
				return nil, b.openFail
			}
			a, err := b.link.Register(h)
			b.agents <- struct{}{}
			return countedAgent{a, b.agents}, err
		}
		var err error
		if b.Agent, err = New(open, limit, func(p port.Packet) { b.answers = append(b.answers, uint32(p.Message.TID())) }); err != nil {
			t.Fatal(err)
		}
		test(t, b)
		b.Close()
		b.wantAgents(0)
		if err := b.Send(request(0), port.Addr{}, time.Second); !errors.Is(err, port.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func request(tid int) mad.Message {
	m := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	m.SetTID(mad.TID(tid))
	return m
}

// ask sends the requests with the TIDs from first up to, but without, end.
func (b *bench) ask(first, end int) {
	for tid := first; tid < end; tid++ {
		if err := b.Send(request(tid), port.Addr{LID: 1}, time.Minute); err != nil {
			b.t.Fatal(err)
		}
	}
}

func (b *bench) answer(requests ...mad.Message) {
	synctest.Wait()
	for _, m := range requests {
		b.link.Receive(m.AppendError(nil, mad.StatusOK), port.Addr{LID: 1})
	}
}

func (b *bench) wantAgents(want int) {
	b.t.Helper()
	if synctest.Wait(); len(b.agents) != want {
		b.t.Errorf("%d agents are open, want %d", len(b.agents), want)
	}
}

func TestUnansweredRequestsHoldUpNoneAndStayValid(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		if b.ask(0, 10*limit); len(b.sent()) != 10*limit {
			t.Fatalf("%d requests were sent", len(b.sent()))
		}
		time.Sleep(59 * time.Second)
		if b.answer(b.sent()...); len(b.answers) != 10*limit {
			t.Errorf("%d answers came", len(b.answers))
		}
		b.wantAgents(1)
	})
}

func TestOneAgentDoesWhileAnswersCome(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		for tid := range 10 * limit {
			b.ask(tid, tid+1)
			b.wantAgents(1)
			b.answer(b.sent()[tid])
		}
	})
}

func TestAFullAgentIsClosedAfterItsLastTimeout(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.ask(0, 1)
		time.Sleep(30 * time.Second)
		b.ask(1, limit+1)
		time.Sleep(59 * time.Second)
		b.wantAgents(2)
		time.Sleep(time.Second)
		b.wantAgents(1)
	})
}

func TestAtTheBoundTheOldestRequestsGiveWay(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		const all = (maxAgents + 2) * limit
		b.ask(0, all)
		b.wantAgents(maxAgents)
		if b.answer(b.sent()...); len(b.sent()) != all || len(b.answers) != maxAgents*limit || b.answers[0] != 2*limit {
			t.Errorf("%d requests were sent, and the answers were %v", len(b.sent()), b.answers)
		}
	})
}

func TestWithoutAFurtherAgentARequestWaitsItsTurn(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.openFail = errors.New("too many open files")
		if b.ask(0, limit+2); len(b.sent()) != limit {
			t.Fatalf("%d requests were sent", len(b.sent()))
		}
		if b.answer(b.sent()[0]); len(b.sent()) != limit+1 {
			t.Fatalf("after an answer, %d requests were sent", len(b.sent()))
		}
		time.Sleep(time.Minute)
		if synctest.Wait(); len(b.sent()) != limit+2 {
			t.Fatalf("after the timeouts, %d requests were sent", len(b.sent()))
		}
		time.Sleep(59 * time.Second) // its timeout began when it was sent
		if b.answer(b.sent()[limit+1]); len(b.answers) != 2 {
			t.Errorf("the answers were %v", b.answers)
		}
	})
}
