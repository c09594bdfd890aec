package loop

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

func TestWhatAGateSetsFreeRunsAfterTheStep(t *testing.T) {
	l := New()
	var gate Gate
	var order []string
	note := func(what string) func() { return func() { order = append(order, what) } }
	l.Do(func() {
		gate.Wait(note("first"))
		gate.Wait(func() {
			gate.Wait(note("waited again"))
			l.Soon(note("set free by the second"))
		})
		l.Open(&gate)
		note("the step")()
	})
	if want := []string{"the step", "first", "set free by the second"}; !slices.Equal(order, want) {
		t.Errorf("ran %q, want %q", order, want)
	}
}

func TestOnlyATimersLatestFunctionRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New()
		var replaced, stopped, late Timer
		var ran []string
		l.Do(func() {
			l.After(&replaced, time.Second, func() { ran = append(ran, "former") })
			l.After(&replaced, 2*time.Second, func() {
				ran = append(ran, "latest")
				l.Close()
			})
			l.After(&stopped, time.Second, func() { ran = append(ran, "stopped") })
			stopped.Stop()
			l.After(&late, 3*time.Second, func() { ran = append(ran, "after Close") })
		})
		time.Sleep(time.Minute)
		l.Lock()
		defer l.Unlock()
		if !slices.Equal(ran, []string{"latest"}) {
			t.Errorf("ran %q", ran)
		}
	})
}

func TestNoKindOfClientTakesTheEnginesLanes(t *testing.T) {
	known := map[sa.Lane]bool{}
	for kind := range 256 {
		lane := LaneOf(policy.Client(kind))
		if lane >= sa.Lanes || slices.Contains([]sa.Lane{LaneControl, LaneRefresh, LaneTables}, lane) {
			t.Fatalf("client %d has lane %d", kind, lane)
		}
		if kind <= int(policy.API) && known[lane] {
			t.Errorf("%v shares its lane", policy.Client(kind))
		}
		known[lane] = true
	}
}

func TestOnlyACallsLatestQueryIsHandled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(sim.DefaultConfig())
		defer f.Close()
		client, err := sa.New(f.Port(0), sa.DefaultConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		s, req := SA{New(), client}, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
		outcomes := make(chan error, 3)
		ask := func(c *Call) { s.Ask(c, req, sa.Options{}, func(_ sa.Reply, err error) { outcomes <- err }) }
		var call Call
		s.Loop.Do(func() {
			ask(&call)
			ask(&call)
		})
		time.Sleep(time.Minute)
		if len(outcomes) != 1 || <-outcomes != nil {
			t.Error("a replaced query was handled, or its replacement was not")
		}
		client.SetSA(port.Addr{})
		s.Loop.Do(func() {
			ask(&call)
			if len(outcomes) != 0 {
				t.Error("a failure was handled inside the step that asked")
			}
		})
		if err := <-outcomes; !errors.Is(err, sa.ErrNoSA) {
			t.Errorf("without an SA: %v", err)
		}
	})
}
