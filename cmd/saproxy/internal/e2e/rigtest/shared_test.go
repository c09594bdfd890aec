//go:build rig

package rigtest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestRpingConnectsOverASharedPath(t *testing.T) {
	const first, second node = 6, 7
	sm, key := newSubnet(t, smOptions{qos: "qos-ulps\ndefault : 3\nend-qos-ulps\n"}), newMasterKey(t)
	startIPoIB(t, first, second)
	m := startMaster(t, sm, key, "--share-tables")
	m.Await(t, "it to share", func() bool { s := m.status(t).Sharing; return s != nil && s.Off == "" })
	d := startProxy(t, fmt.Sprintf("[master]\npublic_key = %q\n", key+".pub"))
	ping(t, second) // IPoIB's own lookup goes to the SA

	waitFor(t, "a lookup to bring the shared table", func() bool {
		rping(t, local, first)
		run(t, "saproxy", "query", "path", "--as", "rdma_cm", "--gid", smNode.gid().String())
		return strings.Contains(run(t, "saproxy", "cache"), " shared ")
	})
	wire(t)
	hits := d.port(t, local).Hits
	rping(t, local, second)
	if asked := pathQueries(t); len(asked) > 0 || d.port(t, local).Hits == hits {
		t.Errorf("the connection cost the SA %d path queries, or was no hit", len(asked))
	}
	rows := slices.Collect(strings.Lines(run(t, "saproxy", "cache", second.gid().String())))
	if !slices.ContainsFunc(rows, func(row string) bool { return strings.Contains(row, " shared ") && strings.Contains(row, "SL 3") }) {
		t.Errorf("no shared path with the policy's SL:\n%s", strings.Join(rows, ""))
	}
	run(t, "saproxy", "verify")
}
