package ports

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/saproxy/saproxy/proxy/port"
)

func TestNames(t *testing.T) {
	for spec, want := range map[string]Kind{"mlx5_0": Umad, "mlx5_0:1": Umad, "sim0:1": Umad, "sim": Sim, "ibsim:node 7:a": IBSim} {
		if err := Check(spec); err != nil || KindOf(spec) != want {
			t.Errorf("%q: kind %d, error %v; want kind %d", spec, KindOf(spec), err, want)
		}
	}
	for _, spec := range []string{"", "ibsim", "ibsim:", "mlx5_0:", "mlx5_0:x", ":1", "mlx5_0/1", "..", "mlx5_0:1:1"} {
		if _, err := Open(spec); err == nil || !strings.Contains(err.Error(), "ibsim:NODE") {
			t.Errorf("%q: got %v, want the forms of a port's name", spec, err)
		}
	}
}

func TestMissingDevice(t *testing.T) {
	if _, err := Open("absent_0:1"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want fs.ErrNotExist", err)
	}
}

// The bubble does not end while a goroutine of the fabric remains.
func TestSimEndsWithItsPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := Open("sim")
		if err != nil {
			t.Fatal(err)
		}
		defer p.Close()
		if info, err := p.Info(); err != nil || info.State != port.Active {
			t.Errorf("got %+v, %v; want an active port", info, err)
		}
	})
}
