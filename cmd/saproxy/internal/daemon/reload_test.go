package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
)

const denyAll = "[[rule]]\nname = \"no\"\naction = \"deny\"\n"

func TestReloadIsAllOrNothing(t *testing.T) {
	f := newFixture(t, "a:1").mustStart()
	f.hold("a:1", 0, 5)
	reload := func(text string) (control.Reloaded, error) {
		f.configure(text)
		return control.ReloadCall.Do(t.Context(), f.client, control.None{})
	}
	for _, bad := range []string{denyAll + "secret = 1", "access.group = \"no-such-group\"\n" + denyAll} {
		if _, err := reload(bad); control.CodeOf(err) != control.Invalid {
			t.Errorf("%q: got %v", bad, err)
		}
		if status := f.lookUp("", 0, 5); status != mad.StatusOK {
			t.Errorf("%q took effect: %v", bad, status)
		}
		if said := fmt.Sprint(f.status().Degraded); !strings.Contains(said, "reload failed") || strings.Contains(said, "secret") {
			t.Errorf("degraded is %s", said)
		}
	}

	got, err := reload("cache.entries = 5\n" + denyAll)
	if err != nil || got.Rules != 1 || !slices.Equal(got.Restart, []string{"cache.entries"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	f.plug("b:1", &device{node: 1})
	f.rescan()
	if old, later := f.lookUp("a:1", 0, 5), f.lookUp("b:1", 1, 5); old != mad.StatusDenied || later != mad.StatusDenied {
		t.Errorf("under the new rules, the old port gives %v and a later one %v", old, later)
	}

	if _, err := reload(""); err != nil || len(f.status().Degraded) > 0 {
		t.Errorf("back at the first file: %v, degraded %q", err, f.status().Degraded)
	}
	if f.lookUp("a:1", 0, 5); f.status().Ports[0].Misses != 1 {
		t.Error("the cache did not survive the reloads")
	}
}

func TestOptionalFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "saproxy.toml")
	if _, err := (Source{Path: path}).Load(); err == nil {
		t.Error("a file that was asked for may be missing")
	}
	optional := Source{Path: path, Optional: true}
	if _, err := optional.Load(); err != nil || optional.File() != "" {
		t.Errorf("without the file: %q, %v", optional.File(), err)
	}
	os.WriteFile(path, []byte(denyAll), 0o600)
	if cfg, err := optional.Load(); err != nil || len(cfg.RuleLines) != 1 {
		t.Errorf("with the file: %d rules, %v", len(cfg.RuleLines), err)
	}
}
