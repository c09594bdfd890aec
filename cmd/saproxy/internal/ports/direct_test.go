package ports

import (
	"os"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

type fixedPort struct {
	port.Port
	info port.Info
}

func (p fixedPort) Name() string             { return "mlx5_0:1" }
func (p fixedPort) Info() (port.Info, error) { return p.info, nil }

func TestDirectNamesTheRealSM(t *testing.T) {
	gid := mad.NewGID(mad.DefaultPrefix, 7)
	for name, c := range map[string]struct {
		info      port.Info
		published RealSM
		mode      os.FileMode
		want      mad.LID // 0 for an error
	}{
		"steered":                 {port.Info{SMLID: 8}, RealSM{gid, 1}, 0o755, 1},
		"swept since":             {port.Info{SMLID: 2}, RealSM{gid, 1}, 0o755, 2},
		"an SM of its own":        {port.Info{SMLID: 8, IsSM: true}, RealSM{gid, 1}, 0o755, 8},
		"a virtual function":      {port.Info{SMLID: 8, NeedsGRH: true}, RealSM{}, 0o755, 8},
		"another HCA's record":    {port.Info{SMLID: 8}, RealSM{mad.NewGID(mad.DefaultPrefix, 9), 1}, 0o755, 0},
		"a record naming itself":  {port.Info{SMLID: 8}, RealSM{gid, 8}, 0o755, 0},
		"a directory open to all": {port.Info{SMLID: 8}, RealSM{gid, 1}, 0o777, 0},
	} {
		dir := RunDir(t.TempDir())
		os.Chmod(string(dir), c.mode)
		if err := dir.PublishSM("mlx5_0:1", c.published); err != nil {
			t.Fatal(err)
		}
		c.info.State, c.info.LID, c.info.GID = port.Active, 8, gid
		info, err := directPort{fixedPort{info: c.info}, []RunDir{"/nonexistent", dir}}.Info()
		if info.SMLID != c.want || (err != nil) != (c.want == 0) || err != nil && !strings.Contains(err.Error(), "not on record") {
			t.Errorf("%s: SM LID %d and error %v, want %d", name, info.SMLID, err, c.want)
		}
	}
}
