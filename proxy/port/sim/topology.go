package sim

import (
	"encoding/binary"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// topologyTables are the records that describe the fabric. They are found by the LID that
// each begins with, or all at once.
var topologyTables = map[mad.Attr]func(*subnet, query, *table) mad.Status{
	0x12:             (*subnet).portInfoRecords,
	0x15:             (*subnet).forwardingRecords,
	attrSMInfoRecord: (*subnet).smInfoRecords,
	0x20:             (*subnet).linkRecords,
	0x33:             (*subnet).pkeyRecords,
}

const firstLID mad.Mask = 1

// admits reports whether a query for one of the topologyTables covers a LID.
func (q query) admits(lid mad.LID) bool {
	return !q.Mask().Has(firstLID) || mad.LID(binary.BigEndian.Uint16(q.Data())) == lid
}

func (q query) sees(n *node) bool { return n.isSwitch || q.requester.sees(n) }

func (s *subnet) portInfoRecords(q query, records *table) mad.Status {
	add := func(j jack, link Link) {
		if q.admits(j.lid) && q.sees(j.node) {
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
	record := mad.PortInfoRecord{LID: j.lid, Port: uint8(j.port), Prefix: mad.DefaultPrefix, BaseLID: j.lid}
	if !j.isSwitch {
		record.LMC = s.lmc
	}
	b = record.Append(b)
	info := b[len(b)-64:]
	binary.BigEndian.PutUint16(info[18:], uint16(s.master.lid))
	width, speed, extended := widthAndSpeed(link.Rate)
	info[28], info[31], info[32] = uint8(j.port), width, uint8(port.Active)
	info[35], info[62] = speed<<4, extended<<4
	info[36], info[41], info[51] = uint8(link.MTU)<<4, uint8(fullMTU), packetLifetime
	return b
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
			b := append(binary.BigEndian.AppendUint16(records.data, uint16(from.lid)), byte(from.port), byte(to.port))
			records.add(binary.BigEndian.AppendUint16(b, uint16(to.lid)))
		}
	}
	for c := range s.cables() {
		add(c.lower, c.upper)
		add(c.upper, c.lower)
	}
	return mad.StatusOK
}

func (s *subnet) forwardingRecords(q query, records *table) mad.Status {
	const lidsPerBlock = 64
	for i := range s.tree.switches {
		lid := s.tree.switches[i].lid
		for first := 0; first < len(s.blocks)<<s.lmc && q.admits(lid); first += lidsPerBlock {
			b := binary.BigEndian.AppendUint64(records.data, uint64(lid)<<48|uint64(first/lidsPerBlock)<<32)
			for to := range lidsPerBlock {
				b = append(b, s.route(i, mad.LID(first+to)))
			}
			records.add(b)
		}
	}
	return mad.StatusOK
}

func (s *subnet) pkeyRecords(q query, records *table) mad.Status {
	const pkeysPerBlock = 32
	if q.SMKey() != s.key {
		return mad.StatusInvalidRequest
	}
	for i := range s.nodes {
		n := &s.nodes[i]
		for first := 0; first < max(1, len(n.pkeys)) && n.known && q.admits(n.lid) && q.sees(n); first += pkeysPerBlock {
			var block [pkeysPerBlock]mad.PKey
			copy(block[:], n.pkeys[first:])
			b := binary.BigEndian.AppendUint64(records.data, uint64(n.lid)<<48|uint64(first/pkeysPerBlock)<<32|1<<24)
			for _, pkey := range block {
				b = binary.BigEndian.AppendUint16(b, uint16(pkey))
			}
			records.add(b)
		}
	}
	return mad.StatusOK
}
