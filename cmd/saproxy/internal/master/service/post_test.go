package service

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

type hcaState int

const (
	absent hcaState = iota
	down
	active
	runsSM
	denied
)

// fakeHost has HCAs whose state a test sets. Behind each is a node of a simulated fabric.
type fakeHost struct {
	sync.Mutex
	hcas map[string]hcaState
}

func (h *fakeHost) set(hcas map[string]hcaState) { h.Lock(); defer h.Unlock(); h.hcas = hcas }
func (h *fakeHost) get() map[string]hcaState     { h.Lock(); defer h.Unlock(); return h.hcas }

type fakePort struct {
	port.Port
	name string
	host *fakeHost
}

func (p fakePort) Name() string { return p.name }

func (p fakePort) Info() (port.Info, error) {
	info, err := p.Port.Info()
	switch state := p.host.get()[p.name]; state {
	case absent:
		return port.Info{}, errors.New("the device is gone")
	case down:
		info.State = port.Down
	default:
		info.IsSM = state == runsSM
	}
	return info, err
}

func (p fakePort) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	return ports.RegisterClass(p.Port, c, h, methods...)
}

func newTestPost(t *testing.T, named string) (*post, *fakeHost) {
	fabric, host := sim.New(sim.Config{}), new(fakeHost)
	p := &post{named: named, cfg: master.Config{
		Key: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), Host: opensm.Local{}, Log: slog.New(slog.DiscardHandler),
	}}
	p.list = func() ([]string, error) { return slices.Sorted(maps.Keys(host.get())), nil }
	p.open = func(name string) (port.Port, error) {
		switch host.get()[name] {
		case absent:
			return nil, fmt.Errorf("port %s: %w", name, fs.ErrNotExist)
		case denied:
			return nil, fs.ErrPermission
		}
		return fakePort{fabric.Port(1 + int(name[0]-'a')), name, host}, nil
	}
	t.Cleanup(func() { p.leave(); fabric.Close() })
	return p, host
}

func TestTheMasterWaitsForItsPort(t *testing.T) {
	type hcas = map[string]hcaState
	type step struct {
		hcas hcas
		want string // the master's port, or none
	}
	for name, c := range map[string]struct {
		named string
		steps []step
	}{
		"a late HCA, then a late SM":   {"", []step{{nil, ""}, {hcas{"a": down}, ""}, {hcas{"a": runsSM}, "a"}}},
		"a named port that is late":    {"b", []step{{hcas{"a": runsSM}, ""}, {hcas{"a": runsSM, "b": down}, "b"}, {hcas{"a": runsSM, "b": active}, "b"}}},
		"another fabric is up first":   {"", []step{{hcas{"a": active, "b": down}, "a"}, {hcas{"a": active, "b": runsSM}, "b"}}},
		"one of two SMs restarts":      {"", []step{{hcas{"a": runsSM, "b": runsSM}, "a"}, {hcas{"a": active, "b": runsSM}, "a"}}},
		"the driver is loaded again":   {"", []step{{hcas{"a": runsSM}, "a"}, {nil, "a"}, {nil, ""}, {hcas{"a": runsSM}, "a"}}},
		"another port may not be read": {"", []step{{hcas{"a": denied, "b": active}, "b"}}},
	} {
		t.Run(name, func(t *testing.T) {
			p, host := newTestPost(t, c.named)
			for i, step := range c.steps {
				host.set(step.hcas)
				if err := p.review(); err != nil {
					t.Fatalf("step %d: %v", i, err)
				}
				status := p.status()
				waits := strings.Contains(status.Problem, "waiting for a port")
				if waits != (step.want == "") || !waits && status.Port != step.want {
					t.Fatalf("step %d: on %q with the problem %q, want it on %q", i, status.Port, status.Problem, step.want)
				}
			}
		})
	}
}

func TestTheMasterDoesNotWaitForPermission(t *testing.T) {
	for _, named := range []string{"", "a"} {
		p, host := newTestPost(t, named)
		host.set(map[string]hcaState{"a": denied})
		if err := p.review(); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("--port %q: got %v", named, err)
		}
	}
}

func TestRulesReloadedWhileWaitingAreServed(t *testing.T) {
	p, host := newTestPost(t, "")
	p.review()
	p.setRules([]byte("# new"))
	want := p.status().Rules
	host.set(map[string]hcaState{"a": active})
	p.review()
	if got := p.status(); got.Port != "a" || got.Rules != want || want == "" {
		t.Errorf("on %q with the rules %q, want %q", got.Port, got.Rules, want)
	}
}

func TestFindSocket(t *testing.T) {
	for _, c := range []struct{ running, port, want string }{
		{"", "", "/control.sock"},
		{"a:1", "", "/a:1.sock"},
		{"a:1 control", "", "/control.sock"},
		{"a:1 b:1", "b:1", "/b:1.sock"},
		{"a:1 b:1", "", "choose one with --port a:1 or --port b:1"},
		{"a:1", "b:1", "use --port a:1"},
		{"control", "b:1", "leave out --port"},
	} {
		dir := t.TempDir()
		for name := range strings.FieldsSeq(c.running) {
			if err := os.WriteFile(filepath.Join(dir, name+".sock"), nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		got, err := findSocket(filepath.Join(dir, "control.sock"), c.port)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
