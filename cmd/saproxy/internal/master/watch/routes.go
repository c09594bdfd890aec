package watch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// routeAllowance is how many records of forwarding tables one reading takes, which are all
// those of about 12,000 hosts. A larger fabric's are read in turns, the oldest block first.
const routeAllowance = 1 << 17

// routes compares the links between switches and the forwarding tables, which give a path
// its MTU and rate. It asks for one block of LIDs at a time, of all switches.
type routes struct {
	trunks map[switchPort]trunk
	former map[switchPort]trunk // each port's last, which may be down
	blocks []routeBlock
	// outdated is when most blocks were last seen to be so. They are then all read, by a budget of their own.
	outdated time.Time
	budget   budget
}

type switchPort struct {
	lid  mad.LID
	port uint8
}

// trunk is one end of a link between switches.
type trunk struct {
	to   switchPort
	link mad.PortLink
}

type routeBlock struct {
	records []mad.LFTRecord // by the switch's LID
	sum     [sha256.Size]byte
	read    time.Time
	wanted  bool           // it is to be read first
	kinds   []mad.PortLink // of the trunks at that time; two at most
}

// turn orders the blocks.
func (b *routeBlock) turn() time.Time {
	if b.wanted {
		return time.Time{}
	}
	return b.read
}

// prefer has the routes to these LIDs read next time.
func (v *routes) prefer(lids ...mad.LID) {
	for _, lid := range lids {
		if i := int(lid) / mad.LFTBlockSize; i < len(v.blocks) {
			v.blocks[i].wanted = true
		}
	}
}

// behind reports whether some blocks are known to be outdated.
func (v *routes) behind() bool {
	return slices.ContainsFunc(v.blocks, func(b routeBlock) bool { return b.read.Before(v.outdated) })
}

// compareTrunks takes the links of a reading, and reports whether one has changed its rate or MTU.
func (v *routes) compareTrunks(r *Reading) (changed bool) {
	isSwitch := func(lid mad.LID) bool { p := r.endPort(lid, 0); return p != nil && p.Type == mad.NodeSwitch }
	trunks := map[switchPort]trunk{}
	for _, l := range r.Links {
		if isSwitch(l.FromLID) && isSwitch(l.ToLID) {
			trunks[switchPort{l.FromLID, l.FromPort}] = trunk{to: switchPort{l.ToLID, l.ToPort}}
		}
	}
	for _, info := range r.PortInfos {
		at := switchPort{info.LID, info.Port}
		if t, ok := trunks[at]; ok {
			trunks[at] = trunk{t.to, info.Link}
			// One that was down shows in the routes, unless some were not read meanwhile.
			_, up := v.trunks[at]
			old, known := v.former[at]
			changed = changed || known && old != trunks[at] && (up || v.behind())
		}
	}
	if v.former == nil || !maps.Equal(trunks, v.trunks) {
		former := maps.Clone(trunks)
		for at, t := range v.former {
			if isSwitch(at.lid) {
				former[at] = cmp.Or(former[at], t)
			}
		}
		v.trunks, v.former, v.outdated = trunks, former, r.began
	}
	return changed
}

// read reads as many blocks as it may, fills in r.Routes, and returns the LIDs whose paths may
// have changed with their routes. After an error it returns those found so far.
func (v *routes) read(ctx context.Context, s *session, r *Reading) ([]mad.LID, error) {
	switches, top := 0, 0
	for _, p := range r.Ports {
		top = max(top, int(p.LID)+1<<p.Info.LMC-1)
		if p.Type == mad.NodeSwitch {
			switches++
		}
	}
	for switches > 0 && len(v.blocks) <= top/mad.LFTBlockSize {
		v.blocks = append(v.blocks, routeBlock{})
	}
	order := make([]int, min(len(v.blocks), top/mad.LFTBlockSize+1))
	v.blocks = v.blocks[:len(order)]
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return v.blocks[a].turn().Compare(v.blocks[b].turn()) })
	if allowed := routeAllowance / max(1, switches); len(order) > allowed && v.behind() && v.budget.repaid(r.began) {
		s = &session{source: s.source}
		defer v.budget.spend(s)
	} else {
		order = order[:min(len(order), allowed)]
	}

	kinds := v.kinds()
	found, err := askEach(ctx, order, func(ctx context.Context, i int) ([]mad.LID, error) {
		req := mad.NewRequest(mad.GetTable, mad.AttrLFTRecord, mad.RecordBlock, mad.LFTRecord{Block: uint16(i)}.Append(nil))
		records, err := parsed(ctx, s, req, mad.ParseLFTRecord)
		if err != nil {
			return nil, err
		}
		return v.blocks[i].replace(records, kinds, r.began), nil
	})
	for _, b := range v.blocks {
		r.Routes = append(r.Routes, b.records)
	}
	return slices.Concat(found...), err
}

// owns reports whether some port has a LID, as its base LID or above.
func (r *Reading) owns(lid mad.LID) bool {
	i, found := slices.BinarySearchFunc(r.Ports, lid, func(p Port, lid mad.LID) int { return cmp.Compare(p.LID, lid) })
	return found || i > 0 && int(lid) < int(r.Ports[i-1].LID)+1<<r.Ports[i-1].Info.LMC
}

// kinds returns the links that trunks have, up to two.
func (v *routes) kinds() (kinds []mad.PortLink) {
	for _, t := range v.trunks {
		if !slices.Contains(kinds, t.link) && len(kinds) < 2 {
			kinds = append(kinds, t.link)
		}
	}
	return kinds
}

// replace takes a new reading of the block, and returns the LIDs whose routes differ in a way that matters.
func (b *routeBlock) replace(records []mad.LFTRecord, kinds []mad.PortLink, now time.Time) (moved []mad.LID) {
	slices.SortFunc(records, func(a, b mad.LFTRecord) int { return cmp.Compare(a.LID, b.LID) })
	// Where all trunks are alike, any route is as good as another.
	alike := len(slices.Compact(slices.Concat(b.kinds, kinds))) < 2
	if b.read, b.wanted, b.kinds = now, false, kinds; slices.Equal(records, b.records) {
		return nil
	}
	var differs [mad.LFTBlockSize]bool
	h := sha256.New()
	for _, record := range records {
		h.Write(record.Append(nil))
		i, had := slices.BinarySearchFunc(b.records, record.LID, func(r mad.LFTRecord, lid mad.LID) int { return cmp.Compare(r.LID, lid) })
		for j := 0; had && j < mad.LFTBlockSize; j++ {
			before, after := b.records[i].Ports[j], record.Ports[j]
			if before != after && (!alike || before == mad.NoRoute || after == mad.NoRoute) && !differs[j] {
				moved, differs[j] = append(moved, mad.LID(int(record.Block)*mad.LFTBlockSize+j)), true
			}
		}
	}
	b.records, b.sum = records, [sha256.Size]byte(h.Sum(nil))
	return moved
}

// digest sums up the trunks and the routes.
func (v *routes) digest() []byte {
	h := sha256.New()
	for _, at := range slices.SortedFunc(maps.Keys(v.trunks), func(a, b switchPort) int { return cmp.Or(cmp.Compare(a.lid, b.lid), cmp.Compare(a.port, b.port)) }) {
		fmt.Fprintf(h, "%d %d\n", at, v.trunks[at])
	}
	for _, b := range v.blocks {
		h.Write(b.sum[:])
	}
	return h.Sum(nil)
}
