package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/host"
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

func TestPrint(t *testing.T) {
	var out strings.Builder
	Report{Findings: []Finding{
		check{name: "modules"}.ok("loaded"),
		check{"sa", "mlx5_0:1"}.fail("no\x1b[2J\nanswer", "start it"),
	}}.Print(&out)
	const want = `ok    modules      loaded
fail  mlx5_0:1 sa  no\x1b[2J\nanswer
                   fix: start it

1 ok, 0 warned, 1 failed
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}
