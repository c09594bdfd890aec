package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
)

const denyAll = "[[rule]]\nname = \"no\"\naction = \"deny\"\n"

func TestReloadIsAllOrNothing(t *testing.T) {
	f := newFixture(t, "a:1").mustStart()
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

	got, err := reload("cache.ttl = \"1h\"\n" + denyAll)
	if err != nil || got.Rules != 1 || !slices.Equal(got.Restart, []string{"cache.ttl"}) {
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

// A key that is added to the configuration must be applied by a reload, or be named by it.
func TestEveryKeyIsReloadedOrNamed(t *testing.T) {
	exempt := []string{"Group", "Rules", "RuleLines", "Engine.Policy", "Engine.Logger", "Engine.Agent"}
	cfg := config.Default()
	seen := map[string]bool{}
	var visit func(path string, v reflect.Value)
	visit = func(path string, v reflect.Value) {
		switch {
		case slices.Contains(exempt, path):
			return
		case v.Kind() == reflect.Struct:
			for field, value := range v.Fields() {
				visit(strings.TrimPrefix(path+"."+field.Name, "."), value)
			}
			return
		case v.Kind() == reflect.Bool:
			v.SetBool(!v.Bool())
		case v.CanInt():
			v.SetInt(v.Int() + 1)
		case v.CanUint():
			v.SetUint(v.Uint() + 1)
		default:
			v.SetString("other")
		}
		if keys := restartKeys(config.Default(), cfg); len(keys) != 1 || seen[keys[0]] {
			t.Errorf("a change of %s is reported as %q", path, keys)
		} else if _, err := config.Parse("", []byte(keys[0]+" = []")); err == nil || strings.Contains(err.Error(), "unknown key") {
			t.Errorf("%s is not a key of the file: %v", keys[0], err)
		} else {
			seen[keys[0]] = true
		}
		cfg = config.Default()
	}
	visit("", reflect.ValueOf(&cfg).Elem())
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
