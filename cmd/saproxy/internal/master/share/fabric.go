package share

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/watch"
	"github.com/saproxy/saproxy/mad"
)

// maxHops is below the length at which OpenSM gives up on a route.
const maxHops = 60

// fabric is one reading of the SA's tables, with the route between any two hosts walked. It
// does not change. Its hosts are those that may fit a kind.
type fabric struct {
	reading *watch.Reading
	infos   map[jack]*mad.PortInfoRecord

	switches []switchNode
	switchAt map[mad.LID]int
	leaves   []int                // the switches that have hosts
	hosts    []host               // by LID
	lidOf    map[mad.GUID]mad.LID // of each host
	// routes has, for each leaf and each host, the narrowest link from the one to the other,
	// if there is a way back too.
	routes [][]narrowest
}

// jack is one port of a host or a switch.
type jack struct {
	lid  mad.LID
	port uint8
}

type switchNode struct {
	lid          mad.LID
	capabilities mad.PortCapabilities
	trunks       [math.MaxUint8 + 1]trunk // by port
}

// trunk is a link to another switch.
type trunk struct {
	exists bool
	link   narrowest
	port   uint8 // at the far end
	to     int32
}

type host struct {
	*watch.Port
	leaf     int       // in fabric.leaves
	leafPort uint8     // that leads to the host
	link     narrowest // its own cable
}

func (h *host) gid() mad.GID { return mad.NewGID(h.Info.Prefix, h.PortGUID) }

func newFabric(r *watch.Reading) *fabric {
	f := &fabric{reading: r, infos: map[jack]*mad.PortInfoRecord{}, switchAt: map[mad.LID]int{}, lidOf: map[mad.GUID]mad.LID{}}
	for i, info := range r.PortInfos {
		f.infos[jack{info.LID, info.Port}] = &r.PortInfos[i]
	}
	for _, p := range r.Ports {
		if p.Type == mad.NodeSwitch {
			f.switchAt[p.LID] = len(f.switches)
			f.switches = append(f.switches, switchNode{lid: p.LID, capabilities: p.Info.Capabilities})
		}
	}
	links := newBottlenecks()
	f.attachHosts(links, f.connectSwitches(links))
	f.walkRoutes(links)
	f.requireWayBack()
	return f
}

// switchPort returns the bottleneck of one port of a switch.
func (f *fabric) switchPort(links *bottlenecks, sw int, port uint8) narrowest {
	info := f.infos[jack{f.switches[sw].lid, port}]
	if info == nil {
		return noRoute
	}
	return links.ofPort(info.Link, f.switches[sw].capabilities)
}

// connectSwitches fills the trunks in, and returns where the other links reach a switch.
func (f *fabric) connectSwitches(links *bottlenecks) (attached map[mad.LID]jack) {
	attached = map[mad.LID]jack{}
	for _, l := range f.reading.Links {
		from, fromSwitch := f.switchAt[l.FromLID]
		to, toSwitch := f.switchAt[l.ToLID]
		if fromSwitch && toSwitch {
			link := links.join(f.switchPort(links, from, l.FromPort), f.switchPort(links, to, l.ToPort))
			f.switches[from].trunks[l.FromPort] = trunk{true, link, l.ToPort, int32(to)}
		} else if toSwitch {
			attached[l.FromLID] = jack{l.ToLID, l.ToPort}
		}
	}
	return attached
}

// unambiguous returns a test of whether the reading tells what OpenSM makes of a port.
func unambiguous(r *watch.Reading) func(*watch.Port) bool {
	owners, named, namesakes := map[mad.GUID]int{}, map[string]mad.GUID{}, map[string]bool{}
	for _, p := range r.Ports {
		owners[p.PortGUID]++
		if other, ok := named[p.Description]; ok && other != p.NodeGUID {
			namesakes[p.Description] = true
		}
		named[p.Description] = p.NodeGUID
	}
	return func(p *watch.Port) bool {
		// Of nodes with one description, a port group that names it gets only one.
		mayBeNamed := namesakes[p.Description] && r.Policy != nil && r.Policy.Names(r.QoSPort(*p))
		return p.PortGUID != 0 && owners[p.PortGUID] == 1 && !mayBeNamed && !slices.Contains(r.Renamed, p.LID)
	}
}

// attachHosts lists the channel adapters that hang on a switch, and are in the default partition.
func (f *fabric) attachHosts(links *bottlenecks, attached map[mad.LID]jack) {
	leafOf, known := map[int]int{}, unambiguous(f.reading)
	for i := range f.reading.Ports {
		p := &f.reading.Ports[i]
		if p.Type != mad.NodeCA || !known(p) || len(pkeysIn(p, defaultPartition)) == 0 {
			continue
		}
		at, ok := attached[p.LID]
		if !ok {
			if at, ok = f.lastHopTo(p.LID); !ok {
				continue
			}
		}
		sw := f.switchAt[at.lid]
		if _, ok := leafOf[sw]; !ok {
			leafOf[sw], f.leaves = len(f.leaves), append(f.leaves, sw)
		}
		link := links.join(f.switchPort(links, sw, at.port), links.ofPort(p.Info.Link, p.Info.Capabilities))
		f.hosts = append(f.hosts, host{p, leafOf[sw], at.port, link})
		f.lidOf[p.PortGUID] = p.LID
	}
}

// lastHopTo finds a host whose LinkRecord OpenSM hides, as it does a limited member's. Its leaf
// is the one switch that sends its LID to no other switch.
func (f *fabric) lastHopTo(lid mad.LID) (_ jack, ok bool) {
	var found []jack
	for _, block := range f.blocksOf(lid) {
		sw, known := f.switchAt[block.LID]
		if out := block.Ports[lid%mad.LFTBlockSize]; known && out != mad.NoRoute && !f.switches[sw].trunks[out].exists {
			found = append(found, jack{block.LID, out})
		}
	}
	if len(found) != 1 {
		return jack{}, false
	}
	return found[0], true
}

// blocksOf returns each switch's block of routes for a LID, in the order of the switches' LIDs.
func (f *fabric) blocksOf(lid mad.LID) []mad.LFTRecord {
	if block := int(lid / mad.LFTBlockSize); block < len(f.reading.Routes) {
		return f.reading.Routes[block]
	}
	return nil
}

// walker follows the routes to one host at a time, and passes each switch once.
type walker struct {
	*fabric
	links  *bottlenecks
	blocks []*mad.LFTRecord // of each switch, for the host's LID
	to     *host
	steps  []step // from each switch
}

type step struct {
	taken bool
	hops  uint8
	link  narrowest
}

func (f *fabric) walkRoutes(links *bottlenecks) {
	f.routes = make([][]narrowest, len(f.leaves))
	for leaf := range f.routes {
		f.routes[leaf] = make([]narrowest, len(f.hosts))
	}
	w := walker{fabric: f, links: links, blocks: make([]*mad.LFTRecord, len(f.switches)), steps: make([]step, len(f.switches))}
	for i := range f.hosts {
		w.aimAt(&f.hosts[i])
		for leaf, sw := range f.leaves {
			f.routes[leaf][i] = w.from(sw).link
		}
	}
}

func (w *walker) aimAt(to *host) {
	if w.to == nil || w.to.LID/mad.LFTBlockSize != to.LID/mad.LFTBlockSize {
		clear(w.blocks)
		blocks := w.blocksOf(to.LID)
		for i := range blocks {
			if sw, ok := w.switchAt[blocks[i].LID]; ok {
				w.blocks[sw] = &blocks[i]
			}
		}
	}
	w.to = to
	clear(w.steps)
}

func (w *walker) from(sw int) step {
	s := &w.steps[sw]
	if s.taken || w.blocks[sw] == nil {
		return *s
	}
	s.taken = true // with no route, which is what a loop finds
	out := w.blocks[sw].Ports[w.to.LID%mad.LFTBlockSize]
	if sw == w.leaves[w.to.leaf] && out == w.to.leafPort {
		s.link = w.to.link
	} else if t := w.switches[sw].trunks[out]; t.exists {
		if rest := w.from(int(t.to)); rest.hops < maxHops {
			s.link, s.hops = w.links.join(t.link, rest.link), rest.hops+1
		}
	}
	return *s
}

// requireWayBack removes the routes that have none back, as OpenSM then gives another path or
// none. All hosts of a leaf share its routes, so one that another leaf cannot reach costs its
// neighbours that leaf too. A host that most leaves cannot reach is left out instead.
func (f *fabric) requireWayBack() {
	holes := make([]int, len(f.hosts))
	for _, routes := range f.routes {
		for h, link := range routes {
			if link == noRoute {
				holes[h]++
			}
		}
	}
	oneWay := make([][]bool, len(f.leaves)) // from a leaf to a leaf
	for h := range f.hosts {
		leaf := f.hosts[h].leaf
		switch {
		case 2*holes[h] > len(f.leaves):
			for _, routes := range f.routes {
				routes[h] = noRoute
			}
		case holes[h] > 0:
			if oneWay[leaf] == nil {
				oneWay[leaf] = make([]bool, len(f.leaves))
			}
			for other, routes := range f.routes {
				oneWay[leaf][other] = oneWay[leaf][other] || routes[h] == noRoute
			}
		}
	}
	for leaf, to := range oneWay {
		for h := 0; to != nil && h < len(f.hosts); h++ {
			if to[f.hosts[h].leaf] {
				f.routes[leaf][h] = noRoute
			}
		}
	}
}

// firstHostFrom returns the first host that has the LID or a higher one, or else the number of hosts.
func (f *fabric) firstHostFrom(lid mad.LID) int {
	return sort.Search(len(f.hosts), func(h int) bool { return f.hosts[h].LID+1<<f.hosts[h].Info.LMC > lid })
}

// hostAt returns the host that has a LID among its LIDs.
func (f *fabric) hostAt(lid mad.LID) (h int, ok bool) {
	h = f.firstHostFrom(lid)
	return h, h < len(f.hosts) && f.hosts[h].LID <= lid
}

// isSource reports whether a host may be given tables: the SA shows it every port anyway, and
// the way back to it is known.
func (f *fabric) isSource(h int) bool {
	return f.routes[f.hosts[h].leaf][h] != noRoute && slices.Contains(f.hosts[h].PKeys, mad.DefaultPKey)
}

// pair is a source and a destination, in fabric.hosts.
type pair struct{ from, to int }

// hops yields the ports by which the route of a pair enters and leaves each switch. The route must exist.
func (f *fabric) hops(p pair) iter.Seq2[jack, jack] {
	return func(yield func(in, out jack) bool) {
		from, lid := &f.hosts[p.from], f.hosts[p.to].LID
		blocks := f.blocksOf(lid)
		for t := (trunk{exists: true, port: from.leafPort, to: int32(f.leaves[from.leaf])}); t.exists; {
			sw := &f.switches[t.to]
			i, _ := slices.BinarySearchFunc(blocks, sw.lid, func(b mad.LFTRecord, lid mad.LID) int { return cmp.Compare(b.LID, lid) })
			out := blocks[i].Ports[lid%mad.LFTBlockSize]
			if !yield(jack{sw.lid, t.port}, jack{sw.lid, out}) {
				return
			}
			t = sw.trunks[out]
		}
	}
}
