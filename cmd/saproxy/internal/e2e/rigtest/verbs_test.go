//go:build rig

package rigtest

import (
	"bytes"
	"os"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// Unmodified clients of rdma-core and of the kernel connect over the paths that saproxy gives them.
func TestVerbsClientsConnect(t *testing.T) {
	newSubnet(t, smOptions{})
	startIPoIB(t, peer)
	ping(t, peer)
	startSRPTargets(t)
	peer.exportDisk(t, local)

	block := bytes.Repeat([]byte("written over SRP"), 4096)
	written := false
	useDisk := func(t *testing.T) {
		disk, logout := local.srpLogin(t, peer)
		defer logout()
		if !written {
			writeFile(t, disk, string(block))
			written = true
		} else if !bytes.HasPrefix(must(os.ReadFile(disk))(t), block) {
			t.Error("the disk does not hold what an earlier session wrote")
		}
	}

	for _, c := range []struct {
		name    string
		client  policy.Client
		mask    mad.Mask
		lookups int
		connect func(*testing.T)
	}{
		{"rping", policy.RDMACM, cmShape, 1, func(t *testing.T) { rping(t, local, peer) }},
		{"ucmatose", policy.RDMACM, cmShape, 8, func(t *testing.T) { ucmatose(t, local, peer, 8) }},
		{"SRP", policy.SRP, 0x300f, 1, useDisk},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := startProxy(t, quiet)
			d.wake(t)
			// saproxy leaves the ServiceID and QoSClass out while QoS is off.
			const qos = mad.PathServiceID | mad.PathQoSClass
			asked := func() int {
				return len(pathQueries(t).where(func(p packet) bool {
					return p.mad.Mask()|qos == c.mask|qos && must(mad.ParsePathRecord(p.mad.Data()))(t).DGID == peer.gid()
				}))
			}
			wire(t)
			c.connect(t)
			if n := asked(); n != 1 {
				t.Errorf("through a cold proxy the SA got %d path queries, want 1", n)
			}
			hits := d.answered(t, c.client, proxy.OutcomeHit)
			c.connect(t)
			if n, hits := asked(), d.answered(t, c.client, proxy.OutcomeHit)-hits; n != 0 || hits != c.lookups {
				t.Errorf("a repeat cost the SA %d path queries and made %d hits, want 0 and %d", n, hits, c.lookups)
			}
		})
	}
}
