package execns

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

func TestOverlayFallsBackToTheRealSM(t *testing.T) {
	sysfs := t.TempDir()
	kernelSays := func(text string) {
		dir := filepath.Join(sysfs, "mlx5_0/ports/1")
		os.MkdirAll(dir, 0o755)
		if err := os.WriteFile(filepath.Join(dir, "sm_lid"), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	kernelSays("0x1\n")
	o, err := newOverlay(sysfs, []string{"mlx5_0:1"})
	if err != nil {
		t.Fatal(err)
	}
	path := o.mounts()[0]
	mounted, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer mounted.Close()
	expect := func(want string) {
		t.Helper()
		buf := make([]byte, 16)
		if n, _ := mounted.ReadAt(buf, 0); string(buf[:n]) != want {
			t.Errorf("the stand-in holds %q, want %q", buf[:n], want)
		}
	}
	expect("0x0001\n")
	o.point(map[string]mad.LID{"mlx5_0:1": 0x1234})
	expect("0x1234\n")
	kernelSays("0x7\n")
	o.point(map[string]mad.LID{"mlx5_1:1": 9})
	expect("0x0007\n")
	o.point(map[string]mad.LID{"mlx5_0:1": 5})
	o.close()
	expect("0x0007\n")
	if _, err := os.Stat(path); err == nil {
		t.Errorf("%s is left behind", path)
	}

	if _, err := newOverlay(sysfs, []string{"mlx5_1:1"}); err == nil || !strings.Contains(err.Error(), "mlx5_1/ports/1/sm_lid") {
		t.Errorf("a port that sysfs lacks gives %v", err)
	}
}
