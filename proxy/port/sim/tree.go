package sim

import (
	"fmt"
	"iter"

	"github.com/saproxy/saproxy/mad"
)

// tree is the switches: leaves with the nodes on their first ports, and spines that each
// have a link to every leaf. They show in the SA's tables, and have no part in paths.
type tree struct {
	switches []node // the leaves, then the spines
	leaves   int
	perLeaf  int
}

// newTree gives 5,000 nodes 251 switches, and no switch more than 254 ports.
func newTree(nodes int) tree {
	t := tree{perLeaf: max(22, (nodes+249)/250)}
	t.leaves = (nodes + t.perLeaf - 1) / t.perLeaf
	t.switches = make([]node, t.leaves+t.leaves/10+1)
	return t
}

func (t *tree) spines() int { return len(t.switches) - t.leaves }

// jack is one port of a node or a switch.
type jack struct {
	*node
	port int
}

// cable is a link, from its end that is further from the spines.
type cable struct {
	lower, upper jack
	link         Link
}

// cables yields the links that the SM knows.
func (s *subnet) cables() iter.Seq[cable] {
	t := &s.tree
	return func(yield func(cable) bool) {
		for i := 0; i < len(s.nodes) && t.leaves > 0; i++ {
			n := &s.nodes[i]
			if n.known && !yield(cable{jack{n, 1}, jack{&t.switches[i/t.perLeaf], 1 + i%t.perLeaf}, n.link}) {
				return
			}
		}
		for i := range t.leaves * t.spines() {
			leaf, spine := i/t.spines(), i%t.spines()
			c := cable{jack{&t.switches[leaf], 1 + t.perLeaf + spine}, jack{&t.switches[t.leaves+spine], 1 + leaf}, Link{fullMTU, fullRate}}
			if !yield(c) {
				return
			}
		}
	}
}

// noRoute is a forwarding table's entry for a LID that nobody has.
const noRoute = 0xff

// route returns the port by which the switch with an index sends packets to a LID.
func (s *subnet) route(from int, lid mad.LID) byte {
	t, to := &s.tree, s.owner(lid)
	if to == nil || !to.known && !to.isSwitch {
		return noRoute
	}
	leaf := to.index / t.perLeaf
	if to.isSwitch {
		leaf = to.index
	}
	switch {
	case to == &t.switches[from]:
		return 0
	case from >= t.leaves:
		return byte(1 + leaf%t.leaves)
	case leaf == from:
		return byte(1 + to.index%t.perLeaf)
	case leaf >= t.leaves:
		return byte(1 + t.perLeaf + leaf - t.leaves)
	}
	return byte(1 + t.perLeaf + to.index%t.spines())
}

func (s *subnet) switchRecord(n *node) mad.NodeRecord {
	guid, ports := switchGUID+mad.GUID(n.index), s.tree.perLeaf+s.tree.spines()
	if n.index >= s.tree.leaves {
		ports = s.tree.leaves
	}
	return mad.NodeRecord{
		LID: n.lid, BaseVersion: 1, ClassVersion: 1, Type: mad.NodeSwitch, Ports: uint8(ports),
		SystemGUID: guid, NodeGUID: guid, PortGUID: guid, PartitionCap: 8, VendorID: vendorID,
		Description: fmt.Sprintf("switch%d", n.index),
	}
}
