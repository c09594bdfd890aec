package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// What every simulated port has in common.
const (
	vendorID     = 0x020000 // a locally administered OUI
	firstGUID    = mad.GUID(vendorID<<40 | 0x10_0000)
	guidsPerNode = 2 // the node's, then its port's
	switchGUID   = mad.GUID(vendorID<<40 | 1)

	fullMTU        mad.MTU  = 5  // 4096 bytes
	fullRate       mad.Rate = 16 // 100 Gb/s
	packetLifetime          = 18

	fullMember mad.PKey = 0x8000
)

// subnet is the SM's picture of the fabric, and the SA's database.
type subnet struct {
	nodes    []node
	blocks   []*node // by base LID >> lmc
	lmc      uint8
	master   *node
	tree     tree
	activity activity
	aliases  map[mad.GUID]alias
	key      uint64 // the SA's

	echo     bool
	qos      bool
	qosRules []QoSRule
	services []service
}

type node struct {
	index    int
	lid      mad.LID
	smLID    mad.LID
	state    port.State
	known    bool // to the SM, which lags behind state by a sweep
	isSwitch bool
	link     Link
	pkeys    []mad.PKey // replaced, never changed

	aliases [guidsPerPort]mad.GUID // by index; the first is unused

	subscriptions []subscription
}

// switchBlock is the block of LIDs that belongs to the switch, which only issues traps.
const switchBlock = 1

func newSubnet(cfg Config) subnet {
	s := subnet{
		nodes: make([]node, cfg.Nodes+managers), blocks: make([]*node, switchBlock+1, cfg.Nodes+managers+2),
		lmc: cfg.LMC, echo: cfg.Echo, aliases: map[mad.GUID]alias{}, key: cmp.Or(cfg.SAKey, 1),
	}
	pkeys := []mad.PKey{mad.DefaultPKey}
	for i := range s.nodes {
		s.nodes[i] = node{
			index: i, lid: mad.LID(len(s.blocks)) << s.lmc, state: port.Active, known: true,
			link: Link{MTU: fullMTU, Rate: fullRate}, pkeys: pkeys,
		}
		s.blocks = append(s.blocks, &s.nodes[i])
	}
	if cfg.Switches {
		s.tree = newTree(len(s.nodes))
	}
	for i := range s.tree.switches {
		s.tree.switches[i] = node{index: i, lid: mad.LID(len(s.blocks)) << s.lmc, isSwitch: true}
		s.blocks = append(s.blocks, &s.tree.switches[i])
	}
	s.activity.started = time.Now()
	s.promote(&s.nodes[cfg.Nodes])
	return s
}

// promote makes n the master, and tells the ports that it can reach.
func (s *subnet) promote(n *node) {
	s.master = n
	for i := range s.nodes {
		if s.nodes[i].state == port.Active {
			s.nodes[i].smLID = n.lid
		}
	}
}

// renumber moves n to the lowest free LIDs, so that those of other nodes get reused.
func (s *subnet) renumber(n *node) {
	const first = switchBlock + 1
	block := first + slices.Index(s.blocks[first:], nil)
	if block < first {
		block, s.blocks = len(s.blocks), append(s.blocks, nil)
	}
	s.blocks[n.lid>>s.lmc], s.blocks[block] = nil, n
	n.lid = mad.LID(block) << s.lmc
}

// pathBits masks the part of a LID that chooses among a port's LIDs.
func (s *subnet) pathBits() mad.LID { return 1<<s.lmc - 1 }

// owner returns the node that was last given lid, whatever its state, or nil.
func (s *subnet) owner(lid mad.LID) *node {
	if block := int(lid >> s.lmc); block < len(s.blocks) {
		return s.blocks[block]
	}
	return nil
}

// byLID returns the node that the SM knows by lid, or nil.
func (s *subnet) byLID(lid mad.LID) *node {
	if n := s.owner(lid); n != nil && n.known {
		return n
	}
	return nil
}

// byGID returns the node that the SM knows by gid, or nil.
func (s *subnet) byGID(gid mad.GID) *node {
	if n := s.everByGID(gid); n != nil && n.known {
		return n
	}
	return nil
}

func (s *subnet) everByGID(gid mad.GID) *node {
	if i := uint64(gid.GUID()-firstGUID) / guidsPerNode; i < uint64(len(s.nodes)) && s.nodes[i].gid() == gid {
		return &s.nodes[i]
	}
	return nil
}

func (n *node) guid() mad.GUID { return firstGUID + mad.GUID(n.index)*guidsPerNode }
func (n *node) gid() mad.GID   { return mad.NewGID(mad.DefaultPrefix, n.guid()+1) }

// membership returns n's entry for the partition of pkey, or 0.
func (n *node) membership(pkey mad.PKey) mad.PKey {
	for _, own := range n.pkeys {
		if own.Partition() == pkey.Partition() && own.Partition() != 0 {
			return own
		}
	}
	return 0
}

// sharesThis reports whether n and peer may talk in the partition of pkey: two limited
// members may not.
func (n *node) sharesThis(peer *node, pkey mad.PKey) bool {
	a, b := n.membership(pkey), peer.membership(pkey)
	return a != 0 && b != 0 && (a|b)&fullMember != 0
}

// commonPKey returns n's entry for the lowest partition in which it may talk to peer, or 0.
func (n *node) commonPKey(peer *node) (lowest mad.PKey) {
	for _, own := range n.pkeys {
		if n.sharesThis(peer, own) && (lowest == 0 || own.Partition() < lowest.Partition()) {
			lowest = own
		}
	}
	return lowest
}

// sees reports whether the SA tells n about peer.
func (n *node) sees(peer *node) bool { return n == peer || n.commonPKey(peer) != 0 }
