package daemon

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestVerify(t *testing.T) {
	f := newFixture(t, "a:1")
	f.configure("notices.heartbeat = '1h'")
	f.mustStart()
	expect := func(req control.Verify, wants ...string) {
		t.Helper()
		verdict := view.NewVerdict(nil)
		err := control.VerifyCall.Each(t.Context(), f.client, req, func(v control.Verified) error { verdict.Add(v); return nil })
		verdict.Complete = err == nil
		for _, want := range wants {
			if text := verdict.Text(time.Now()); !strings.Contains(text, want) {
				t.Errorf("%+v: no %q in %q; %v", req, want, text, err)
			}
		}
	}
	expect(control.Verify{}, "nothing is held")
	f.hold("a:1", 0, 5)
	f.hold("a:1", 0, 6)
	f.fabric.SetLink(sim.Link{MTU: 3}, 5)
	expect(control.Verify{Selection: control.Selection{GIDs: []mad.GID{f.fabric.GID(6)}}}, "checked 1 entry: the SA agrees")
	expect(control.Verify{}, f.fabric.GID(5).String(), "fetched for api", "mtu: held 4096, the SA says 1024", "checked 2 entries: 1 differs; run it again with --fix")
	expect(control.Verify{Fix: true}, "1 differs, 1 dropped")
	f.hold("a:1", 0, 5)
	expect(control.Verify{}, "the SA agrees")
}

func TestReloadAppliesTTLsAndMaster(t *testing.T) {
	f := newFixture(t, "a:1").mustStart()
	reload := func(text string) error {
		f.configure(text)
		r, err := control.ReloadCall.Do(t.Context(), f.client, control.None{})
		if len(r.Restart) > 0 {
			t.Errorf("%q wait for a restart", r.Restart)
		}
		return err
	}
	f.hold("a:1", 0, 5)
	digest := f.status().ConfigDigest
	if err := reload("cache.ttl = '1d'"); err != nil || f.status().ConfigDigest == digest {
		t.Fatalf("the digest is still %s; %v", digest, err)
	}
	if e, err := control.CacheCall.Do(t.Context(), f.client, control.Cache{}); err != nil || e.TTL < time.Hour.Seconds() {
		t.Errorf("the entry lives for %v s; %v", e.TTL, err)
	}

	key := filepath.Join(t.TempDir(), "master")
	withMaster := "master.public_key = '" + key + ".pub'"
	if err := reload(withMaster); err == nil || !strings.Contains(err.Error(), "master.public_key: there is no public key") {
		t.Errorf("without the key: %v", err)
	}
	if _, err := keyfile.Generate(key); err != nil {
		t.Fatal(err)
	}
	if err := reload(withMaster); err != nil {
		t.Fatal(err)
	}
	f.plug("b:1", &device{node: 1})
	f.rescan()
	for _, p := range f.status().Ports {
		if p.Master == nil {
			t.Errorf("%s follows no master", p.Name)
		}
	}
	if report := f.describe(); !strings.HasPrefix(report.Policy.String(), f.status().ConfigDigest) || report.Name == "" {
		t.Errorf("the node reports %+v", report)
	}
	if err := reload(""); err != nil || f.status().Ports[0].Master != nil {
		t.Errorf("the master stays; %v", err)
	}
}
