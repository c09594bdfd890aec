package daemon

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestFlushTakesOnlyWhatItNames(t *testing.T) {
	f := newFixture(t, "a:1", "b:1").mustStart()
	for _, to := range []int{5, 6, 7} {
		f.hold("a:1", 0, to)
		f.hold("b:1", 1, to)
	}
	for _, c := range []struct {
		req  control.Selection
		a, b int // entries left
	}{
		{control.Selection{GIDs: []mad.GID{f.fabric.GID(9)}}, 3, 3},
		{control.Selection{GIDs: []mad.GID{f.fabric.GID(5)}}, 2, 2},
		{control.Selection{Ports: control.Ports{Port: "b"}, LIDs: []mad.LID{f.fabric.LID(6)}}, 2, 1},
		{control.Selection{Ports: control.Ports{Port: "a:1"}}, 0, 1},
		{control.Selection{}, 0, 0},
	} {
		if _, err := control.FlushCall.Do(t.Context(), f.client, c.req); err != nil {
			t.Fatal(err)
		}
		left := map[string]int{}
		err := control.CacheCall.Each(t.Context(), f.client, control.Cache{}, func(e control.Entry) error {
			left[e.Port]++
			return nil
		})
		if err != nil || left["a:1"] != c.a || left["b:1"] != c.b {
			t.Errorf("after %+v: %v, %v", c, left, err)
		}
	}
}

func TestCallsWithoutAPortSkipOneThatIsDown(t *testing.T) {
	f := newFixture(t, "a:1", "b:1")
	f.fabric.Down(0)
	f.mustStart().wantPorts("a:1 down", "b:1 active")
	if status := f.lookUp("", 1, 5); status != mad.StatusOK {
		t.Errorf("a lookup got %v", status)
	}
	req := control.Preload{Only: []string{"srp"}}
	if last, err := control.PreloadCall.Do(t.Context(), f.client, req); err != nil || last.Port != "b:1" {
		t.Errorf("preload: %+v, %v", last, err)
	}
	req.Port = "a:1"
	if _, err := control.PreloadCall.Do(t.Context(), f.client, req); err == nil {
		t.Error("preloaded a port that is down")
	}
}

func TestRefusedPreloadFails(t *testing.T) {
	f := newFixture(t, "a:1").mustStart()
	f.fabric.SetFaults(sim.Faults{Tables: sim.TablesRefused})
	if _, err := control.PreloadCall.Do(t.Context(), f.client, control.Preload{}); err == nil || !strings.Contains(err.Error(), "a:1") {
		t.Errorf("got %v, want an error that names the port", err)
	}
}

func TestBadAsks(t *testing.T) {
	f := newFixture(t, "a:1").mustStart()
	req := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	if _, err := f.client.Ask(t.Context(), "", proxy.FromAny, req[:20]); control.CodeOf(err) != control.Invalid {
		t.Errorf("a short MAD: %v", err)
	}
	if _, err := f.client.Ask(t.Context(), "a:2", proxy.FromAny, req); control.CodeOf(err) != control.Invalid {
		t.Errorf("an unknown port: %v", err)
	}
	if _, err := f.client.Ask(t.Context(), "", proxy.FromSA, req); !errors.Is(err, proxy.ErrOverride) {
		t.Errorf("a way around the cache: %v", err)
	}
}

func TestWatchersGetNoticesOfLaterPortsToo(t *testing.T) {
	f := newFixture(t).mustStart()
	var streams []*control.Stream[control.Notice]
	for range 2 {
		s, err := control.WatchCall.Open(t.Context(), f.client, control.Ports{})
		if err != nil {
			t.Fatal(err)
		}
		streams = append(streams, s)
	}
	f.plug("a:1", &device{})
	f.rescan()
	f.await("both watchers follow the port", func() bool { ports := f.status().Ports; return len(ports) == 1 && ports[0].Subscribers == 2 })
	f.await("the daemon subscribes", func() bool { return f.fabric.Stats().Subscriptions > 0 && f.status().Ports[0].SA.InFlight == 0 })

	for node := 5; len(streams) > 0; node++ {
		f.fabric.Down(node)
		for i, s := range streams {
			n, err := s.Next()
			for err == nil && n.Notice.Trap != mad.TrapPortDown {
				n, err = s.Next()
			}
			if gid, _ := n.Notice.Subject(); err != nil || n.Port != "a:1" || gid != f.fabric.GID(node) {
				t.Fatalf("watcher %d, node %d: %+v, %v", i, node, n, err)
			}
		}
		streams[0].Close() // which must not affect the other
		streams = streams[1:]
	}
	f.await("the last watcher's subscription ends", func() bool { return f.fabric.Stats().Subscriptions == 0 })
}

func TestWatchOfAPortWithoutReports(t *testing.T) {
	f := newFixture(t, "a:1", "b:1")
	if _, err := f.fabric.Port(0).Register(func(port.Packet) {}, mad.Report); err != nil {
		t.Fatal(err)
	}
	f.mustStart()
	if _, err := control.WatchCall.Open(t.Context(), f.client, control.Ports{Port: "a:1"}); err == nil || !strings.Contains(err.Error(), "Report") {
		t.Errorf("of that port alone: %v", err)
	}
	s, err := control.WatchCall.Open(t.Context(), f.client, control.Ports{})
	if err != nil {
		t.Fatalf("of both ports: %v", err)
	}
	defer s.Close()
	if n, err := s.Next(); err != nil || !strings.Contains(n.Problem, "a:1") {
		t.Errorf("of both ports: %+v, %v", n, err)
	}
}

func TestSilentSAHoldsUpNoWatcherAndNoReload(t *testing.T) {
	f := newFixture(t, "a:1").mustStart()
	f.fabric.SetFaults(sim.Faults{Silent: true})
	s, err := control.WatchCall.Open(t.Context(), f.client, control.Ports{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if _, err := control.ReloadCall.Do(t.Context(), f.client, control.None{}); err != nil {
		t.Fatal(err)
	}
	f.fabric.SetFaults(sim.Faults{})
	f.await("the daemon subscribes", func() bool { return f.fabric.Stats().Subscriptions > 0 && f.status().Ports[0].SA.InFlight == 0 })
	f.fabric.Down(5)
	if n, err := s.Next(); err != nil || !n.Notice.Generic {
		t.Errorf("once the SA is back: %+v, %v", n, err)
	}
}

func TestReportsAreYieldedWhileTheCallLasts(t *testing.T) {
	f := newFixture(t, "a:1", "b:1").mustStart()
	free := func(node int) bool {
		p := f.fabric.Port(node)
		defer p.Close()
		_, err := p.Register(func(port.Packet) {}, mad.Report)
		return err == nil
	}
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	if _, err := f.client.YieldReports(ctx, "b:1"); err != nil {
		t.Fatal(err)
	}
	if a, b := free(0), free(1); a || !b {
		t.Errorf("Report is free on a:1: %v, on b:1: %v", a, b)
	}
	hangUp()
	f.await("the daemon holds Report again", func() bool { return f.status().Ports[1].Reports })
}
