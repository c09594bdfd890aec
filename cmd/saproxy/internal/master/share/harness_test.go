package share

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/watch"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// The test tree has its hosts at the LIDs from 1 on, and then its leaves and its two spines.
const (
	perLeaf    = 8
	firstLeaf  = 1000
	firstSpine = 1100
)

var wide = mad.PortLink{Width: 2, Speed: 4, MTUCap: 5}

// tree is a reading that a test may edit before it is used.
type tree struct{ *watch.Reading }

func leafOf(host mad.LID) mad.LID { return firstLeaf + (host-1)/perLeaf }

// newTree returns a fabric in which odd LIDs are reached through the second spine.
func newTree(hosts mad.LID) tree {
	t := tree{&watch.Reading{UpstreamEngine: true, Routes: make([][]mad.LFTRecord, hosts/mad.LFTBlockSize+1)}}
	add := func(lid mad.LID, kind mad.NodeType, port uint8) {
		info := mad.PortInfoRecord{LID: lid, Port: port, Prefix: mad.DefaultPrefix, Link: wide}
		node := mad.NodeRecord{LID: lid, Type: kind, Port: port, NodeGUID: mad.GUID(lid) << 8, PortGUID: mad.GUID(lid)<<8 + 1, Description: fmt.Sprint("node", lid)}
		t.Ports, t.PortInfos = append(t.Ports, watch.Port{NodeRecord: node, Info: info, PKeys: []mad.PKey{mad.DefaultPKey}}), append(t.PortInfos, info)
	}
	connect := func(a, b jack) {
		t.Links = append(t.Links, mad.LinkRecord{FromLID: a.lid, FromPort: a.port, ToLID: b.lid, ToPort: b.port},
			mad.LinkRecord{FromLID: b.lid, FromPort: b.port, ToLID: a.lid, ToPort: a.port})
		for _, j := range []jack{a, b} {
			if j.lid >= firstLeaf {
				t.PortInfos = append(t.PortInfos, mad.PortInfoRecord{LID: j.lid, Port: j.port, Link: wide})
			}
		}
	}
	addSwitch := func(lid mad.LID, route func(to mad.LID) mad.LID) {
		add(lid, mad.NodeSwitch, 0)
		for block := range t.Routes {
			t.Routes[block] = append(t.Routes[block], mad.LFTRecord{LID: lid, Block: uint16(block)})
		}
		for to := mad.LID(1); to <= hosts; to++ {
			*t.route(lid, to) = uint8(route(to))
		}
	}
	for lid := mad.LID(1); lid <= hosts; lid++ {
		add(lid, mad.NodeCA, 1)
		connect(jack{lid, 1}, jack{leafOf(lid), uint8(1 + (lid-1)%perLeaf)})
	}
	for leaf := mad.LID(firstLeaf); leaf <= leafOf(hosts); leaf++ {
		addSwitch(leaf, func(to mad.LID) mad.LID {
			if leafOf(to) == leaf {
				return 1 + (to-1)%perLeaf
			}
			return perLeaf + 1 + to%2
		})
		connect(jack{leaf, perLeaf + 1}, jack{firstSpine, uint8(1 + leaf - firstLeaf)})
		connect(jack{leaf, perLeaf + 2}, jack{firstSpine + 1, uint8(1 + leaf - firstLeaf)})
	}
	for spine := range mad.LID(2) {
		addSwitch(firstSpine+spine, func(to mad.LID) mad.LID { return 1 + leafOf(to) - firstLeaf })
	}
	return t
}

func (t tree) host(lid mad.LID) *watch.Port { return &t.Ports[lid-1] }

func (t tree) route(sw, to mad.LID) *uint8 {
	blocks := t.Routes[to/mad.LFTBlockSize]
	return &blocks[slices.IndexFunc(blocks, func(b mad.LFTRecord) bool { return b.LID == sw })].Ports[to%mad.LFTBlockSize]
}

// editPort changes the PortInfo of a host's port or a switch's.
func (t tree) editPort(at jack, edit func(*mad.PortInfoRecord)) {
	edit(&t.PortInfos[slices.IndexFunc(t.PortInfos, func(p mad.PortInfoRecord) bool { return jack{p.LID, p.Port} == at })])
	if at.lid < firstLeaf {
		edit(&t.host(at.lid).Info)
	}
}

func narrow(p *mad.PortInfoRecord) { p.Link.Width = 1 }

// site is a Watcher and its SA, which gives every pair the same path unless it is told otherwise.
type site struct {
	*testing.T
	ledger *ledger.Ledger
	sharer *Sharer

	mu       sync.Mutex
	build    func() tree // the fabric as it is
	truth    tree
	reading  *watch.Reading
	frozen   bool // the watcher reads nothing anew
	sweeping bool
	sl       func(shape mad.PathRecord, from, to mad.LID) mad.SL
	queries  int
}

// run gives a test a site on a fake clock, whose sharer has had time to publish.
func run(t *testing.T, hosts mad.LID, prepare func(*site), test func(*site)) {
	synctest.Test(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		s := &site{T: t, ledger: ledger.New(log), build: func() tree { return newTree(hosts) }}
		s.sl = func(mad.PathRecord, mad.LID, mad.LID) mad.SL { return 0 }
		if prepare != nil {
			prepare(s)
		}
		s.truth = s.build()
		s.Reread()
		s.sharer = New(s.ledger, log)
		s.sharer.Start(s)
		defer s.sharer.Close()
		time.Sleep(5 * time.Second)
		test(s)
	})
}

// do runs f under the site's lock.
func (s *site) do(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// edit changes the fabric, and tells nobody.
func (s *site) edit(change func(tree)) {
	s.do(func() {
		before := s.build
		s.build = func() tree { t := before(); change(t); return t }
		s.truth = s.build()
	})
}

func (s *site) Reading() (r *watch.Reading) { s.do(func() { r = s.reading }); return r }

func (s *site) Sweeping() (_ int, sweeping bool) {
	s.do(func() { sweeping = s.sweeping })
	return 0, sweeping
}

func (s *site) Reread() {
	s.do(func() {
		if !s.frozen {
			s.reading = s.build().Reading
			s.reading.Position = s.ledger.Position()
		}
	})
}

func (s *site) Ask(_ context.Context, req mad.Message, _ sa.Options) (mad.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queries++
	var data []byte
	stride, lid := mad.PathRecordSize, mad.LID(req.Data()[0])<<8|mad.LID(req.Data()[1])
	add := func(of mad.LID, record []byte) {
		if of == lid || req.Mask() == 0 {
			stride = (len(record) + 7) &^ 7
			data = append(append(data, record...), make([]byte, stride-len(record))...)
		}
	}
	switch req.Attr() {
	case mad.AttrPathRecord:
		data = s.paths(req)
	case mad.AttrNodeRecord:
		for _, p := range s.truth.Ports {
			add(p.LID, p.NodeRecord.Append(nil))
		}
	case mad.AttrPKeyTableRecord:
		var record mad.PKeyTableRecord
		copy(record.PKeys[:], s.truth.host(lid).PKeys)
		add(lid, record.Append(nil))
	case mad.AttrPortInfoRecord:
		for _, p := range s.truth.PortInfos {
			add(p.LID, p.Append(nil))
		}
	case mad.AttrLFTRecord:
		for _, block := range slices.Concat(s.truth.Routes...) {
			add(block.LID, block.Append(nil))
		}
	}
	return req.AppendReply(nil, stride, data), nil
}

func (s *site) paths(req mad.Message) (data []byte) {
	q, _ := mad.ParsePathRecord(req.Data())
	ends := func(component mad.Mask, gid mad.GID) []watch.Port {
		if req.Mask().Has(component) {
			return s.truth.Ports[gid.GUID()>>8-1:][:1]
		}
		return s.truth.Ports
	}
	for _, from := range ends(mad.PathSGID, q.SGID) {
		for _, to := range ends(mad.PathDGID, q.DGID) {
			data = mad.PathRecord{
				SGID: mad.NewGID(mad.DefaultPrefix, from.PortGUID), DGID: mad.NewGID(mad.DefaultPrefix, to.PortGUID), SLID: from.LID, DLID: to.LID,
				Reversible: true, PKey: q.PKey, SL: s.sl(q, from.LID, to.LID),
			}.Append(data)
		}
	}
	return data
}

// shape returns rdma_cm's shape for a ServiceID. That for 1 is prepared with each edition.
func shape(id mad.ServiceID) mad.TableShape {
	return mad.TableShape{Attr: mad.AttrPathRecord, Mask: mad.MaskRDMACM, ServiceID: id, QoSClass: 1, PKey: mad.DefaultPKey, NumbPath: 1, Reversible: true}
}

// checkIn returns what a host's voucher says about sharing.
func (s *site) checkIn(from mad.LID, wanted ...mad.TableShape) mad.Voucher {
	v := mad.Voucher{FullCoverage: true}
	s.sharer.Fill(&v, from, mad.CheckIn{GUID: mad.GUID(from)<<8 + 1, Wanted: wanted})
	return v
}

// await asks for a table for some seconds, and returns the last offer.
func (s *site) await(from mad.LID, wanted mad.TableShape) (offer mad.Offer) {
	for range 50 {
		v := s.checkIn(from, wanted)
		if len(v.Offers) == 0 {
			return mad.Offer{}
		}
		if offer = v.Offers[0]; !offer.Later {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return offer
}

func given(o mad.Offer) bool { return o.Records != mad.Digest{} }
