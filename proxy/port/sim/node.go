package sim

import (
	"fmt"

	"github.com/saproxy/saproxy/mad"
)

// nodeFields are a NodeRecord's components. The LID is left empty, because any of a
// port's LIDs finds it.
var nodeFields = []field{
	{}, {}, {4, 5}, {5, 6}, {6, 7}, {7, 8}, {8, 16}, {16, 24}, {24, 32},
	{32, 34}, {34, 36}, {36, 40}, {40, 41}, {41, 44}, {44, mad.NodeRecordSize},
}

func (s *subnet) nodeRecords(q query, records *table) mad.Status {
	template, _ := mad.ParseNodeRecord(q.Data()) // a MAD is long enough
	gid := mad.NewGID(mad.DefaultPrefix, template.PortGUID)
	nodes, agree := s.end(q.Mask().Has(mad.NodePortGUID), gid, q.Mask().Has(mad.NodeLID), template.LID)
	if !agree {
		return mad.StatusOK
	}
	var record []byte
	for i := range s.tree.switches {
		n := &s.tree.switches[i]
		if record = s.switchRecord(n).Append(record[:0]); q.admits(n.lid) && q.matches(record, nodeFields) {
			records.add(append(records.data, record...))
		}
	}
	for i := range nodes {
		if n := &nodes[i]; n.known && q.requester.sees(n) {
			if record = s.nodeRecord(n).Append(record[:0]); q.matches(record, nodeFields) {
				records.add(append(records.data, record...))
			}
		}
	}
	return mad.StatusOK
}

func (s *subnet) nodeRecord(n *node) mad.NodeRecord {
	name := fmt.Sprintf("node%d", n.index)
	if sm := n.index - (len(s.nodes) - managers); sm >= 0 {
		name = fmt.Sprintf("sm%d", sm)
	}
	return mad.NodeRecord{
		LID: n.lid, BaseVersion: 1, ClassVersion: 1, Type: mad.NodeCA, Ports: 1, Port: 1,
		SystemGUID: n.guid(), NodeGUID: n.guid(), PortGUID: n.gid().GUID(),
		PartitionCap: 128, VendorID: vendorID, Description: name + " HCA-1",
	}
}
