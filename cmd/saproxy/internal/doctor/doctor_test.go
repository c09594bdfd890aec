package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/host"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/proxy"
)

// The rig tests the checks that need a kernel with InfiniBand.

func TestAHostWithoutInfiniBand(t *testing.T) {
	root := t.TempDir()
	e := &examination{root: host.Root(root)}
	for _, step := range []struct{ missing, class string }{{"ib_core", "infiniband"}, {"ib_umad", "infiniband_mad"}} {
		if f := e.checkModules(); f.Result != Fail || !strings.HasPrefix(f.Detail, step.missing) || !strings.Contains(f.Fix, "modprobe") {
			t.Errorf("without %s: %+v", step.missing, f)
		}
		if err := os.MkdirAll(filepath.Join(root, "sys/class", step.class), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if f := e.checkModules(); f.Result != OK {
		t.Errorf("with both: %+v", f)
	}
	if f := checkDevices(nil, nil); f.Result != Fail || !strings.Contains(f.Fix, "driver") {
		t.Errorf("without devices: %+v", f)
	}
}

func TestTheMastersKeyIsThatOfTheDaemonsFile(t *testing.T) {
	t.Chdir(t.TempDir()) // this process stands for the daemon
	if err := os.WriteFile("node.toml", []byte("[master]\npublic_key = '/no/master.pub'"), 0o600); err != nil {
		t.Fatal(err)
	}
	led := []control.PortStatus{{Status: proxy.Status{Master: new(proxy.MasterStatus)}}}
	for _, c := range []struct {
		daemon control.Status
		want   Result // or none
	}{
		{control.Status{PID: os.Getpid(), Config: "node.toml"}, Fail},
		{control.Status{PID: os.Getpid(), Config: "gone.toml", Ports: led}, Warn},
		{control.Status{PID: os.Getpid(), Config: "gone.toml"}, ""},
	} {
		var got Result
		if _, findings := (&examination{daemon: &c.daemon}).checkMasterKey(""); len(findings) > 0 {
			got = findings[0].Result
		}
		if got != c.want {
			t.Errorf("%s with %d ports under a master: %q, want %q", c.daemon.Config, len(c.daemon.Ports), got, c.want)
		}
	}
}

func TestPrint(t *testing.T) {
	var out strings.Builder
	Report{Findings: []Finding{
		check{name: "modules"}.ok("loaded"),
		check{"sa", "mlx5_0:1"}.fail("no\x1b[2J\nanswer", "start it"),
	}}.Print(&out, view.Terminal{})
	const want = `ok    modules      loaded
fail  mlx5_0:1 sa  no\x1b[2J\nanswer
                   fix: start it

1 ok, 0 warned, 1 failed
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}
