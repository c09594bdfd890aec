package demo

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
)

func TestDemo(t *testing.T) {
	for _, live := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			r, err := Run(t.Context(), Size{Nodes: 40, Ranks: 2}, &Screen{w: &out, live: live})
			if err := errors.Join(err, r.Check()); err != nil {
				t.Fatal(err)
			}
			direct, proxied, preloaded := r.Launches[0], r.Launches[1], r.Launches[2]
			if r.Lookups != 3160 || direct.PathQueries != 3160 || proxied.Right != 3160 || preloaded.Right != 3160 ||
				proxied.PathQueries > 3160/4 || preloaded.PathQueries >= proxied.PathQueries {
				t.Errorf("got %+v", r)
			}
			if e := r.Edit; !e.Alone.Stale || e.WithMaster.Stale || e.WithMaster.Seconds > 1.5 {
				t.Errorf("after the edit: %+v", e)
			}
			text := out.String()
			if !strings.Contains(text, "simulated") || !strings.Contains(text, "All 9,480 answers were checked") || strings.ContainsAny(text, "\r\x1b") != live {
				t.Errorf("on a terminal: %v; printed:\n%s", live, text)
			}
			for line := range strings.Lines(text) {
				if !live && len(line) > 80 {
					t.Errorf("too wide: %s", line)
				}
			}
		})
	}
}

func TestInterrupt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := Run(ctx, Size{Nodes: 8, Ranks: 2}, NewScreen(new(strings.Builder))); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCheck(t *testing.T) {
	for launch, fine := range map[Launch]bool{
		{Mode: Direct, Failed: 1}: true, {Mode: Direct, Wrong: 1}: false, {Mode: Proxied, Failed: 1}: false,
	} {
		if err := (Report{Launches: []Launch{launch}}).Check(); (err == nil) != fine {
			t.Errorf("%+v: %v", launch, err)
		}
	}
	for _, size := range []Size{{1, 4}, {8, 0}, {8, 17}, {1024, 4}, {1 << 30, 8}} {
		if size.Check() == nil {
			t.Errorf("%+v passed", size)
		}
	}
}
