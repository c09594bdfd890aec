//go:build rig

package rigtest

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

func TestWhatClaimsToAskTheSAReachesIt(t *testing.T) {
	newSubnet(t, smOptions{conf: "sweep_interval 0"})
	local.openToAll(t)
	capture := filepath.Join("/tmp", t.Name()+".pcapng")
	d := startProxy(t, quiet, "--capture", capture)
	run(t, proxied(local.saquery("--src-to-dst", "2:3")...)...)
	d.stop(t)
	run(t, "chmod", "644", capture)

	expectAtSA := func(t *testing.T, do func(argv ...string) string) {
		t.Helper()
		for _, argv := range [][]string{
			{"query", "path", "--direct", peer.gid().String()},
			{"replay", capture},
			{"bench", "--target", "sa", "--shape", "rdma_cm", "--peers", "2", "--rounds", "1", "--duration", "50ms"},
		} {
			wire(t)
			out := do(append(append([]string{"saproxy"}, argv...), "--port", local.port())...)
			all := wire(t)
			looped, asked := all.requests(local, local, mad.AttrPathRecord), all.requests(local, smNode, mad.AttrPathRecord)
			if len(looped) > 0 || len(asked) == 0 {
				t.Errorf("%s sent %d queries to its own port, and %d to the SA:\n%s", argv[0], len(looped), len(asked), out)
			}
		}
		contains(t, do("saproxy", "doctor", "--port", local.port()), "the SA at LID 1 answers")
	}
	t.Run("under exec", func(t *testing.T) {
		startProxy(t, quiet)
		s := startShell(t, proxied("sh")...)
		expectAtSA(t, func(argv ...string) string { return s.run(t, argv...) })
	})
	t.Run("on a steered port, whose daemon hangs", func(t *testing.T) {
		d := startProxy(t, quiet, "--steer")
		waitSteered(t)
		d.signal(syscall.SIGSTOP)
		expectAtSA(t, func(argv ...string) string {
			out, _ := try(t, asUser(argv...)...)
			return out
		})
	})
}
