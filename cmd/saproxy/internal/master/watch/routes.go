package watch

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
)

// The lengths of the records, and where their payload begins.
const (
	linkSize       = 6
	portInfoSize   = 68
	portInfoOffset = 4
	lftSize        = 72
	lftOffset      = 8

	lftBlock = 64
	noRoute  = 0xff
)

// routeSurvey compares links and forwarding tables, which give a path its MTU and rate.
type routeSurvey struct {
	trigger
	directory *directory
	ledger    *ledger.Ledger
	last      *routing
}

// routing is one reading of the tables.
type routing struct {
	ends   traits                 // the link of each host, and port 0 of each switch
	trunks map[switchPort]string  // the links between switches
	blocks map[switchBlock][]byte // of forwarding tables
}

type switchPort struct {
	lid  mad.LID
	port uint8
}

type switchBlock struct {
	lid   mad.LID
	block uint16
}

func (v *routeSurvey) run(ctx context.Context, s *session) error {
	l := v.directory.list()
	if len(l.ports) == 0 {
		return nil // the first listing asks again
	}
	if l.noTables != nil {
		v.ledger.SetLimit(topicRoutes, fmt.Sprintf("tables do not arrive whole: %v", l.noTables))
		return nil
	}
	now, err := readRouting(ctx, s)
	if err != nil {
		return err
	}
	if v.last != nil {
		v.compare(v.last, now)
	}
	v.last = now
	v.ledger.SetLimit(topicRoutes, "")
	return nil
}

func (v *routeSurvey) compare(old, now *routing) {
	for p, link := range now.trunks {
		if before, ok := old.trunks[p]; ok && before != link {
			v.ledger.Post("a link between switches changed its rate or MTU", ledger.Change{Everything: true})
			return
		}
	}
	v.directory.name("a port's link changed its rate or MTU", now.ends.altered(old.ends)...)

	// Where all links between switches are alike, any route is as good as another.
	kinds := slices.Compact(slices.Sorted(slices.Values(slices.Concat(
		slices.Collect(maps.Values(old.trunks)), slices.Collect(maps.Values(now.trunks))))))
	moved := map[mad.LID]bool{}
	for id, block := range now.blocks {
		for i, before := range old.blocks[id] {
			lid := mad.LID(int(id.block)*lftBlock + i)
			if block[i] == before || len(kinds) < 2 && block[i] != noRoute && before != noRoute {
				continue
			}
			// A port that came or left was named for that.
			if base := v.directory.around(lid).First; old.has(lid, base) && now.has(lid, base) {
				moved[lid] = true
			}
		}
	}
	v.directory.name("the route to a port moved", slices.Collect(maps.Keys(moved))...)
}

func (r *routing) has(lid, base mad.LID) bool { return r.ends[lid] != "" || r.ends[base] != "" }

func readRouting(ctx context.Context, s *session) (*routing, error) {
	r := &routing{ends: traits{}, trunks: map[switchPort]string{}, blocks: map[switchBlock][]byte{}}
	blocks, err := s.table(ctx, attrLFT, lftSize)
	if err != nil {
		return nil, err
	}
	switches := map[mad.LID]bool{}
	for _, b := range blocks {
		lid := mad.LID(be.Uint16(b))
		r.blocks[switchBlock{lid, be.Uint16(b[2:])}], switches[lid] = b[lftOffset:lftSize], true
	}

	links, err := s.table(ctx, attrLink, linkSize)
	if err != nil {
		return nil, err
	}
	isTrunk := map[switchPort]bool{}
	for _, b := range links {
		if from, to := mad.LID(be.Uint16(b)), mad.LID(be.Uint16(b[4:])); switches[from] && switches[to] {
			isTrunk[switchPort{from, b[2]}] = true
		}
	}

	ports, err := s.table(ctx, attrPortInfo, portInfoSize)
	if err != nil {
		return nil, err
	}
	for _, b := range ports {
		p := switchPort{mad.LID(be.Uint16(b)), b[2]}
		if isTrunk[p] {
			r.trunks[p] = linkTraits(b[portInfoOffset:])
		} else if p.lid.IsUnicast() && (!switches[p.lid] || p.port == 0) {
			r.ends[p.lid] = linkTraits(b[portInfoOffset:])
		}
	}
	return r, nil
}

// linkTraits returns the fields of a PortInfo that go into a path: the active width, speed
// and extended speeds, NeighborMTU, MTUCap and OperationalVLs.
func linkTraits(p []byte) string {
	return string([]byte{p[31], p[35] >> 4, p[62] >> 4, p[56] >> 5 & 3, p[36] >> 4, p[41] & 0xf, p[43] >> 4})
}
