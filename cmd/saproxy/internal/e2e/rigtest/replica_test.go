//go:build rig

package rigtest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	blue  mad.PKey = 0x8011 // lacks node 7, and under QoS has an SL and an MTU of its own
	green mad.PKey = 0x8022 // the local node is a limited member, and so is node 8
	red   mad.PKey = 0x8033 // lacks the local node

	byGID       = mad.PathSGID | mad.PathDGID
	byLID       = mad.PathSLID | mad.PathDLID
	kernelShape = byGID | mad.PathNumbPath | mad.PathPKey
	ipoibShape  = kernelShape | mad.PathTClass
	srpShape    = kernelShape | mad.PathServiceID
	cmShape     = srpShape | mad.PathReversible | mad.PathQoSClass
	cm6Shape    = srpShape | mad.PathReversible | mad.PathTClass
)

func colouredPartitions() string {
	members := func(others string, except map[node]string) string {
		list := []string{"ALL_SWITCHES=" + others}
		for n := range node(numNodes) {
			if membership, special := except[n]; !special {
				list = append(list, n.guid().String()+"="+others)
			} else if membership != "" {
				list = append(list, n.guid().String()+"="+membership)
			}
		}
		return strings.Join(list, ", ")
	}
	return fmt.Sprintf("Default=0x7fff,ipoib: ALL=full;\nBlue=0x11,sl=2: %s;\nGreen=0x22: %s;\nRed=0x33: %s;",
		members("full", map[node]string{7: ""}),
		members("full", map[node]string{local: "limited", 8: "limited"}),
		members("full", map[node]string{local: ""}))
}

// unevenQoS makes paths differ by ServiceID, by destination and by partition.
var unevenQoS = fmt.Sprintf(`port-groups
port-group
name: storage
port-guid: %v, %v
end-port-group
end-port-groups
qos-levels
qos-level
name: DEFAULT
sl: 0
end-qos-level
qos-level
name: bulk
sl: 5
mtu-limit: 3
rate-limit: 2
packet-life: 12
end-qos-level
qos-level
name: urgent
sl: 3
end-qos-level
qos-level
name: blue
sl: 2
mtu-limit: 2
end-qos-level
end-qos-levels
qos-match-rules
qos-match-rule
destination: storage
qos-level-name: bulk
end-qos-match-rule
qos-match-rule
service-id: 0x01061000
qos-level-name: urgent
end-qos-match-rule
qos-match-rule
pkey: 0x11
qos-level-name: blue
end-qos-match-rule
end-qos-match-rules`, node(5).guid(), node(12).guid())

// replicaConfig lets IPoIB use the tables too. The LRU, which answers before them, holds next to nothing.
const replicaConfig = `
[cache]
entries = 1
[notices]
heartbeat = "1h"
[[rule]]
match = { client = "ipoib" }
action = "cache"
`

// comparison asks the same of OpenSM and of the daemon, from the local port.
type comparison struct {
	*asker
	daemon    *daemon
	sa, proxy port.Addr
	ports     []mad.NodeRecord // of the whole subnet, the switch included
	self      mad.NodeRecord
}

func newComparison(t *testing.T) *comparison {
	c := &comparison{asker: newAsker(t, local), sa: smNode.addr(t), proxy: local.addr(t)}
	for record := range c.ask(t, c.sa, mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)).Records() {
		n := must(mad.ParseNodeRecord(record))(t)
		if c.ports = append(c.ports, n); n.PortGUID == local.guid() {
			c.self = n
		}
	}
	if len(c.ports) != numNodes+1 {
		t.Fatalf("the SA lists %d ports", len(c.ports))
	}
	c.daemon = startProxy(t, replicaConfig)
	return c
}

// equal compares whole responses, and returns those of OpenSM that hold a record.
func (c *comparison) equal(t *testing.T, requests []mad.Message) (found []mad.Message) {
	t.Helper()
	for _, request := range requests {
		want, got := c.ask(t, c.sa, request), c.ask(t, c.proxy, request)
		if !bytes.Equal(got, want) {
			t.Errorf("%v(%v) with mask %v\n%x\nthe proxy says\n%x\nOpenSM says\n%x",
				request.Method(), request.Attr(), request.Mask(), request.Data(), []byte(got), []byte(want))
		}
		if want.Status() == mad.StatusOK && len(want.Data()) > 0 {
			found = append(found, want)
		}
	}
	return found
}

// fromReplica is equal, and each record must have come from the replica.
func (c *comparison) fromReplica(t *testing.T, requests []mad.Message) []mad.Message {
	t.Helper()
	// A MAD with IPoIB's mask is taken for IPoIB's.
	answered := func() int {
		return c.daemon.answered(t, policy.MAD, proxy.OutcomeReplica) + c.daemon.answered(t, policy.IPoIB, proxy.OutcomeReplica)
	}
	before := answered()
	found := c.equal(t, requests)
	if n := answered() - before; n != len(found) || n == 0 {
		t.Errorf("the replica gave %d of %d answers", n, len(found))
	}
	return found
}

// pathShape is a path query without its two ends.
type pathShape struct {
	mask mad.Mask
	mad.PathRecord
}

func kernelAsks(mask mad.Mask, pkey mad.PKey, service mad.ServiceID) pathShape {
	return pathShape{mask, mad.PathRecord{PKey: pkey, ServiceID: service, NumbPath: 1, Reversible: mask.Has(mad.PathReversible)}}
}

// paths returns a Get of each shape for each port. A shape's LIDs are offsets from the base LIDs.
func (c *comparison) paths(shapes []pathShape, ports []mad.NodeRecord) (requests []mad.Message) {
	for _, s := range shapes {
		for _, to := range ports {
			p := s.PathRecord
			if s.mask.Has(byGID) {
				p.SGID, p.DGID = local.gid(), mad.NewGID(mad.DefaultPrefix, to.PortGUID)
			} else {
				p.SLID, p.DLID = p.SLID+c.self.LID, p.DLID+to.LID
			}
			requests = append(requests, mad.NewRequest(mad.Get, mad.AttrPathRecord, s.mask, p.Append(nil)))
		}
	}
	return requests
}

func TestReplicaEqualsOpenSM(t *testing.T) {
	for _, qos := range []bool{false, true} {
		t.Run(fmt.Sprintf("QoS %v", qos), func(t *testing.T) {
			options := smOptions{conf: "lmc 2", partitions: colouredPartitions()}
			if qos {
				options.qos = unevenQoS
			}
			newSubnet(t, options)
			c := newComparison(t)
			c.onDemand(t, qos)
			c.preloaded(t, qos)
			if s := c.daemon.port(t, local); len(s.Degraded) != 0 || (s.QoS == "on") != qos {
				t.Errorf("QoS is %s, and degraded is %q", s.QoS, s.Degraded)
			}
			if !qos {
				c.nodes(t)
				c.services(t)
				c.kernel(t)
			}
		})
	}
}

// onDemand has every port answered by the tables that misses brought.
func (c *comparison) onDemand(t *testing.T, qos bool) {
	t.Log("tables on demand")
	shapes := []pathShape{
		kernelAsks(cmShape, mad.DefaultPKey, 0x01061000),
		kernelAsks(cmShape, blue, 0x01062000),
		kernelAsks(ipoibShape, green, 0),
		{mask: byGID},
		{mask: byLID},
		{byLID | mad.PathPKey, mad.PathRecord{SLID: 3, PKey: blue}},
		{byGID | mad.PathMTUSelector | mad.PathMTU, mad.PathRecord{MTUSelector: mad.LessThan, MTU: 4}},
	}
	levels := map[mad.SL]bool{}
	waitFor(t, "a table of each shape", func() bool {
		c.equal(t, c.paths(shapes, c.ports))
		return c.daemon.port(t, local).Tables == len(shapes)
	})
	c.equal(t, c.paths([]pathShape{{mask: byGID | mad.PathSL}}, c.ports[:1])) // takes the LRU's place
	for _, answer := range c.fromReplica(t, c.paths(shapes, c.ports)) {
		levels[must(mad.ParsePathRecord(answer.Data()))(t).SL] = true
	}
	if !levels[0] || levels[2] != qos || levels[3] != qos || levels[5] != qos {
		t.Errorf("the paths have the SLs %v, so OpenSM did not take its files", levels)
	}

	t.Log("what those tables must not answer")
	c.equal(t, c.paths([]pathShape{
		{byLID, mad.PathRecord{DLID: 1}},
		{byLID, mad.PathRecord{SLID: 2}},
		kernelAsks(cmShape, red, 0x01061000),
		kernelAsks(cmShape, mad.DefaultPKey, 0x01062000),
	}, c.ports))
}

func (c *comparison) preloaded(t *testing.T, qos bool) {
	t.Log("preloaded tables")
	run(t, "saproxy", "flush")
	run(t, "saproxy", "preload")
	withServiceID := c.paths([]pathShape{
		kernelAsks(cmShape, mad.DefaultPKey, 0x01061000),
		kernelAsks(cm6Shape, mad.DefaultPKey, 0x01062000),
		kernelAsks(srpShape, mad.DefaultPKey, 0x0002c90300100000),
	}, c.ports)
	if n := len(c.fromReplica(t, c.paths([]pathShape{kernelAsks(ipoibShape, mad.DefaultPKey, 0)}, c.ports))); n != len(c.ports) {
		t.Errorf("%d ports have a path", n)
	}
	if qos {
		c.equal(t, withServiceID)
	} else {
		c.fromReplica(t, withServiceID)
	}
}

func lookups(attr mad.Attr, record []byte, masks ...mad.Mask) (requests []mad.Message) {
	for _, mask := range masks {
		requests = append(requests, mad.NewRequest(mad.Get, attr, mask, record), mad.NewRequest(mad.GetTable, attr, mask, record))
	}
	return requests
}

func (c *comparison) nodes(t *testing.T) {
	t.Log("NodeRecords")
	held := []mad.Message{mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)}
	others := lookups(mad.AttrNodeRecord, mad.NodeRecord{LID: 999, Description: "absent", Type: mad.NodeCA}.Append(nil),
		mad.NodeLID, mad.NodeDescription, mad.NodeNodeType)
	for _, n := range c.ports {
		held = append(held, lookups(mad.AttrNodeRecord, n.Append(nil), mad.NodeLID, mad.NodePortGUID, mad.NodeNodeGUID, mad.NodeDescription)...)
	}
	for _, n := range c.ports[:3] {
		n.LID++
		others = append(others, lookups(mad.AttrNodeRecord, n.Append(nil), mad.NodeLID, mad.NodeLID|mad.NodePortGUID)...)
	}
	c.fromReplica(t, held)
	c.equal(t, others)
}

func (c *comparison) services(t *testing.T) {
	t.Log("ServiceRecords")
	const all = mad.ServiceServiceID | mad.ServiceGID | mad.ServicePKey | mad.ServiceLease | mad.ServiceKey | mad.ServiceName
	owner := newAsker(t, peer)
	offer := func(s mad.ServiceRecord) []mad.Message {
		s.Key[0], s.Data[0] = 0x5e, byte(s.ID)
		owner.set(t, c.sa, mad.AttrServiceRecord, all, s.Append(nil))
		return lookups(mad.AttrServiceRecord, s.Append(nil), mad.ServiceServiceID, mad.ServiceName, mad.ServiceGID|mad.ServiceServiceID)
	}
	held := slices.Concat(
		offer(mad.ServiceRecord{ID: 1, Name: "metadata", GID: peer.gid(), PKey: mad.DefaultPKey, Lease: mad.LeaseForever}),
		offer(mad.ServiceRecord{ID: 2, Name: "objects", GID: node(5).gid(), PKey: blue, Lease: mad.LeaseForever}))
	twin := mad.ServiceRecord{ID: 3, Name: "twin", GID: node(9).gid(), PKey: mad.DefaultPKey, Lease: mad.LeaseForever}
	others := offer(twin)
	twin.GID = node(4).gid()
	others = slices.Concat(others, offer(twin),
		offer(mad.ServiceRecord{ID: 4, Name: "hidden", GID: peer.gid(), PKey: red, Lease: mad.LeaseForever}),
		lookups(mad.AttrServiceRecord, mad.ServiceRecord{GID: peer.gid(), Name: "absent"}.Append(nil), 0, mad.ServiceGID, mad.ServiceName))
	run(t, "saproxy", "preload", "--only", "services")
	if n := len(c.fromReplica(t, held)); n != len(held) {
		t.Errorf("OpenSM found %d of %d", n, len(held))
	}
	c.equal(t, others)
}

func (c *comparison) kernel(t *testing.T) {
	t.Log("the kernel's lookups")
	wire(t)
	startIPoIB(t, peer)
	ipoib, route := kernelPaths(t, 1000)
	if n := len(pathQueries(t)); n != 0 {
		t.Errorf("after a preload, %d path queries reached the SA", n)
	}
	for _, client := range []policy.Client{policy.IPoIB, policy.RDMACM} {
		if c.daemon.answered(t, client, proxy.OutcomeReplica) == 0 {
			t.Errorf("the replica did not answer %v", client)
		}
	}
	c.daemon.stop(t)
	if wantIPoIB, wantRoute := kernelPaths(t, 1000); ipoib != wantIPoIB || route != wantRoute {
		t.Errorf("the paths are\n%s\n%+v\nand without the proxy\n%s\n%+v", ipoib, route, wantIPoIB, wantRoute)
	}
}
