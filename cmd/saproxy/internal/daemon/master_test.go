package daemon

import (
	"crypto/ed25519"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestOnlyTheNamedPortsFollowTheMaster(t *testing.T) {
	f := newFixture(t, "a:1", "a:2", "ab:1", "c:1", "c:2")
	key := filepath.Join(t.TempDir(), "key")
	if _, err := keyfile.Generate(key); err != nil {
		t.Fatal(err)
	}
	configure := func(ports string) {
		f.configure(fmt.Sprintf("[master]\npublic_key = %q\nports = %s", key+".pub", ports))
	}
	check := func(warned bool, want ...string) {
		t.Helper()
		var got []string
		for _, p := range f.status().Ports {
			if p.Master != nil {
				got = append(got, p.Name)
			} else if len(p.Degraded) > 0 || strings.Contains(fmt.Sprint(p.Warnings), "master.ports") != warned {
				t.Errorf("%s is degraded by %q, and warns of %q", p.Name, p.Degraded, p.Warnings)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q follow the master, want %q", got, want)
		}
	}
	configure(`["a", "c:2"]`)
	f.mustStart()
	check(false, "a:1", "a:2", "c:2")
	configure(`"ab"`)
	f.reload()
	check(false, "ab:1")
	configure(`["mlx5_O"]`)
	f.reload()
	check(true)
	configure(`"a:1,a:2"`)
	if _, err := f.reload(); err == nil || !strings.Contains(err.Error(), "write a list") {
		t.Errorf("two ports in one string: %v", err)
	}
}

func TestTheMasterHearsOfTheWorstProblemFirst(t *testing.T) {
	var site *simmaster.Site
	prepare := func(f *sim.Fabric, cfg *proxy.Config) {
		site = simmaster.New(f, "")
		if _, err := f.Port(0).Register(func(port.Packet) {}, mad.Get); err != nil { // so that the engine gets no agent
			t.Fatal(err)
		}
		otherKey, _, _ := ed25519.GenerateKey(nil)
		cfg.Master = &proxy.MasterConfig{PublicKey: otherKey, Describe: func() proxy.NodeReport { return proxy.NodeReport{Degraded: []string{"not steered"}} }}
	}
	onFakeClock(t, 16, prepare, func(t *testing.T, f *sim.Fabric, _ *proxy.Engine) {
		m, err := site.Start(f.SM())
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		time.Sleep(3 * time.Minute)
		if got := fmt.Sprint(m.Status().Nodes); !regexp.MustCompile("wrong key.*; not steered; an SM or another program").MatchString(got) {
			t.Error(got)
		}
	})
}
