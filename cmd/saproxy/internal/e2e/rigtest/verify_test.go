//go:build rig

package rigtest

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

const lustrePort = 988

func lustrePolicy(sl mad.SL) string {
	return fmt.Sprintf("qos-ulps\ndefault : 0\nany, service-id 0x010603dc : %d\nend-qos-ulps\n", sl)
}

// settle waits until the kernel reaches the daemon in that way, "netlink" or "steered", and the peer too.
func (d *daemon) settle(t *testing.T, way string) {
	t.Helper()
	waitFor(t, "the port to be "+way, func() bool {
		return (local.smLID(t) == local.lid(t)) == (way == "steered") && len(d.port(t, local).Degraded) == 0
	})
	ping(t, peer)
}

func (d *daemon) wantLustreSL(t *testing.T, when string, want mad.SL) {
	t.Helper()
	if got := must(resolveRoute(t, peer, lustrePort))(t).SL; got != want {
		t.Fatalf("%s rdma_cm gets SL %d, want %d: %+v", when, got, want, d.port(t, local))
	}
}

// The commands are those of "X cannot reach Y" in docs/troubleshooting.md, in its order.
func TestVerifyFindsAndMendsAStaleSL(t *testing.T) {
	for _, way := range []string{"netlink", "steered"} {
		t.Run(way, func(t *testing.T) {
			sm := newSubnet(t, smOptions{qos: lustrePolicy(3)})
			startIPoIB(t, peer)
			d := startProxy(t, quiet+fmt.Sprintf("[steer]\nenabled = %v\n", way == "steered"))
			saproxy := func(wantStatus int, line string, wants ...string) {
				t.Helper()
				out, status := try(t, append([]string{"saproxy"}, strings.Fields(line)...)...)
				t.Logf("$ saproxy %s\n%s", line, out)
				if status != wantStatus {
					t.Errorf("saproxy %s: exit status %d, want %d", line, status, wantStatus)
				}
				contains(t, out, wants...)
			}
			d.settle(t, way)
			d.wantLustreSL(t, "at first", 3)
			waitFor(t, "the path to be held", func() bool {
				s := d.port(t, local)
				return s.Subscribed && s.QoS == "on" && strings.Contains(run(t, "saproxy", "cache"), "rdma_cm")
			})
			writeFile(t, filepath.Join(sm.dir, "qos-policy.conf"), lustrePolicy(5))
			sm.heavySweep(t)
			d.settle(t, way)
			d.wantLustreSL(t, "after an edit that no notice tells of", 3)

			ip := peer.ip().String()
			asLustre := "query path " + ip + " --as rdma_cm --tcp-port 988 --port " + local.port()
			saproxy(0, "status --check", "ok: ")
			saproxy(1, "verify "+ip, peer.gid().String(), "fetched for rdma_cm", "sl: held 3, the SA says 5", "1 differs")
			saproxy(0, "cache --names "+ip+"@o2ib", "rdma_cm", "SL 3")
			saproxy(0, asLustre, "0xffff  3 ")
			saproxy(0, asLustre+" --direct", "0xffff  5 ")
			d.wantLustreSL(t, "after a verify without --fix", 3)
			saproxy(1, "verify --fix", "1 dropped")
			d.wantLustreSL(t, "after the fix", 5)
			saproxy(0, "verify "+ip, "the SA agrees")
		})
	}
}
