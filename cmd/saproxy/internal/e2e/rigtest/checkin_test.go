//go:build rig

package rigtest

import (
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// Such a check-in is the only request that the kernel must send by RMPP.
func TestALongReportReachesTheMasterWhole(t *testing.T) {
	s, key := newSubnet(t, smOptions{}), newMasterKey(t)
	m := startMaster(t, s, key)
	problems := slices.Repeat([]string{strings.Repeat("x", 200)}, 4)
	cfg := proxy.DefaultConfig()
	cfg.Master = &proxy.MasterConfig{
		PublicKey: must(keyfile.ReadPublic(key + ".pub"))(t)[0],
		Describe:  func() proxy.NodeReport { return proxy.NodeReport{Name: "n1", Degraded: problems} },
	}
	engine := must(proxy.New(local.open(t), cfg))(t)
	defer engine.Close()
	m.Await(t, "the report", func() bool {
		engine.Ask(t.Context(), policy.API, pathInPartition(peer.gid(), mad.DefaultPKey, 1))
		nodes := m.status(t).Nodes
		return len(nodes) == 1 && strings.Contains(nodes[0].Degraded, strings.Join(problems, "; "))
	})
	if s, requests := engine.Status().Master, m.status(t).Requests; !s.Vouched || s.Malformed+s.Replayed+requests.Malformed != 0 {
		t.Errorf("the node: %+v\nthe master: %+v", s, requests)
	}
}
