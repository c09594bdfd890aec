package sim

import (
	"encoding/binary"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// topologyTables are the records that describe the fabric. They are found by the LID that
// each begins with, or all at once.
var topologyTables = map[mad.Attr]func(*subnet, query, *table) mad.Status{
	mad.AttrPortInfoRecord:  (*subnet).portInfoRecords,
	mad.AttrLFTRecord:       (*subnet).forwardingRecords,
	mad.AttrSMInfoRecord:    (*subnet).smInfoRecords,
	mad.AttrLinkRecord:      (*subnet).linkRecords,
	mad.AttrPKeyTableRecord: (*subnet).pkeyRecords,
}

// portNumber is the component of a PortInfoRecord that names one port of a switch.
const portNumber mad.Mask = 1 << 1

// partOfLID is the further component that some of those tables are searched by.
var partOfLID = map[mad.Attr]mad.Mask{mad.AttrLFTRecord: mad.RecordBlock, mad.AttrPortInfoRecord: portNumber}

// admits reports whether a query for one of the topologyTables covers a LID.
func (q query) admits(lid mad.LID) bool {
	return !q.Mask().Has(mad.RecordLID) || mad.LID(binary.BigEndian.Uint16(q.Data())) == lid
}

func (q query) sees(n *node) bool { return n.isSwitch || q.requester.sees(n) }

func (s *subnet) portInfoRecords(q query, records *table) mad.Status {
	asked, _ := mad.ParsePortInfoRecord(q.Data())
	add := func(j jack, link Link) {
		if q.admits(j.lid) && q.sees(j.node) && (!q.Mask().Has(portNumber) || j.port == int(asked.Port)) {
			records.add(s.appendPortInfo(records.data, j, link))
		}
	}
	for i := range s.nodes {
		if n := &s.nodes[i]; n.known {
			add(jack{n, 1}, n.link)
		}
	}
	for i := range s.tree.switches {
		add(jack{&s.tree.switches[i], 0}, Link{fullMTU, fullRate})
	}
	for c := range s.cables() {
		if c.lower.isSwitch {
			add(c.lower, c.link)
		}
		add(c.upper, c.link)
	}
	return mad.StatusOK
}

func (s *subnet) appendPortInfo(b []byte, j jack, link Link) []byte {
	record := mad.PortInfoRecord{
		LID: j.lid, Port: uint8(j.port), Prefix: mad.DefaultPrefix, BaseLID: j.lid, SMLID: s.master.lid,
		LocalPort: uint8(j.port), State: uint8(port.Active), SubnetTimeout: packetLifetime,
		Link: mad.PortLink{NeighborMTU: link.MTU, MTUCap: fullMTU},
	}
	record.Link.Width, record.Link.Speed, record.Link.ExtSpeed = widthAndSpeed(link.Rate)
	if !j.isSwitch {
		record.LMC = s.lmc
	}
	return record.Append(b)
}

// widthAndSpeed returns PortInfo's LinkWidthActive, LinkSpeedActive and LinkSpeedExtActive for a rate.
func widthAndSpeed(rate mad.Rate) (width, speed, extended uint8) {
	for _, w := range [][2]int{{4, 2}, {1, 1}, {2, 16}, {8, 4}, {12, 8}} {
		for i, lane := range []int{2500, 5000, 10_000, 14_000, 25_000, 50_000, 100_000} {
			if w[0]*lane == int(rate.Mbps()) {
				return uint8(w[1]), 1 << min(i, 2), 1 << i >> 3
			}
		}
	}
	return 0, 0, 0
}

func (s *subnet) linkRecords(q query, records *table) mad.Status {
	add := func(from, to jack) {
		if q.admits(from.lid) && q.sees(from.node) && q.sees(to.node) {
			records.add(mad.LinkRecord{FromLID: from.lid, FromPort: uint8(from.port), ToPort: uint8(to.port), ToLID: to.lid}.Append(records.data))
		}
	}
	for c := range s.cables() {
		add(c.lower, c.upper)
		add(c.upper, c.lower)
	}
	return mad.StatusOK
}

func (s *subnet) forwardingRecords(q query, records *table) mad.Status {
	from, end := 0, len(s.blocks)<<s.lmc
	if asked, _ := mad.ParseLFTRecord(q.Data()); q.Mask().Has(mad.RecordBlock) {
		from = int(asked.Block) * mad.LFTBlockSize
		end = min(end, from+mad.LFTBlockSize)
	}
	for i := range s.tree.switches {
		lid := s.tree.switches[i].lid
		for first := from; first < end && q.admits(lid); first += mad.LFTBlockSize {
			block := mad.LFTRecord{LID: lid, Block: uint16(first / mad.LFTBlockSize)}
			for to := range block.Ports {
				block.Ports[to] = s.route(i, mad.LID(first+to))
			}
			records.add(block.Append(records.data))
		}
	}
	return mad.StatusOK
}

func (s *subnet) pkeyRecords(q query, records *table) mad.Status {
	const pkeysPerBlock = len(mad.PKeyTableRecord{}.PKeys)
	if q.SMKey() != s.key {
		return mad.StatusInvalidRequest
	}
	for i := range s.nodes {
		n := &s.nodes[i]
		for first := 0; first < max(1, len(n.pkeys)) && n.known && q.admits(n.lid) && q.sees(n); first += pkeysPerBlock {
			block := mad.PKeyTableRecord{LID: n.lid, Block: uint16(first / pkeysPerBlock), Port: 1}
			copy(block.PKeys[:], n.pkeys[first:])
			records.add(block.Append(records.data))
		}
	}
	return mad.StatusOK
}
