package share

import (
	"fmt"
	"maps"
	"math"

	"github.com/saproxy/saproxy/mad"
)

// The bits of a CapabilityMask that OpenSM reads for a path.
const (
	capMapsSLs        mad.PortCapabilities = 1 << 6
	capExtendedSpeeds mad.PortCapabilities = 1 << 14
	capSecondMask     mad.PortCapabilities = 1 << 15

	pathCapabilities = capMapsSLs | capExtendedSpeeds | capSecondMask
)

// lanesOf gives the number of lanes for each code of LinkWidthActive.
var lanesOf = map[uint8]uint8{1: 1, 16: 2, 2: 4, 4: 8, 8: 12}

// laneType is what a port gives a path beside its width and its MTU, in the codes of PortInfo.
type laneType struct {
	speed, extSpeed, extSpeed2 uint8
	capabilities               mad.PortCapabilities
}

// bottleneck is the narrowest of some links. It keeps the narrowest of each speed, since how
// speeds compare is for the SA to say: an OpenSM that is older than a speed takes it for a slow one.
type bottleneck struct {
	lanes               map[laneType]uint8
	mtuCap, neighborMTU mad.MTU
}

// narrowest is the number of a bottleneck.
type narrowest uint8

// noRoute stands for a route with a hole, and for one of which too little is known.
const noRoute narrowest = 0

// bottlenecks numbers the distinct bottlenecks of a fabric. Those past the 255th are noRoute.
type bottlenecks struct {
	all     []bottleneck
	numbers map[string]narrowest
	ofPorts map[portLink]narrowest
	joined  [math.MaxUint8 + 1][math.MaxUint8 + 1]struct {
		narrowest
		known bool
	}
}

type portLink struct {
	mad.PortLink
	capabilities mad.PortCapabilities
}

func newBottlenecks() *bottlenecks {
	return &bottlenecks{all: []bottleneck{noRoute: {}}, numbers: map[string]narrowest{}, ofPorts: map[portLink]narrowest{}}
}

func (b *bottlenecks) number(of bottleneck) narrowest {
	text := fmt.Sprint(of) // which sorts the map
	n, ok := b.numbers[text]
	if !ok && len(b.all) <= math.MaxUint8 {
		n = narrowest(len(b.all))
		b.all, b.numbers[text] = append(b.all, of), n
	}
	return n
}

// ofPort returns the bottleneck of one end of a link. A switch's capabilities are its port 0's.
func (b *bottlenecks) ofPort(l mad.PortLink, capabilities mad.PortCapabilities) narrowest {
	key := portLink{l, capabilities & (capMapsSLs | capExtendedSpeeds)}
	n, ok := b.ofPorts[key]
	if lanes := lanesOf[l.Width]; !ok && lanes != 0 {
		n = b.number(bottleneck{map[laneType]uint8{{l.Speed, l.ExtSpeed, l.ExtSpeed2, key.capabilities}: lanes}, l.MTUCap, l.NeighborMTU})
		b.ofPorts[key] = n
	}
	return n
}

// join returns the bottleneck of one stretch of a route followed by another.
func (b *bottlenecks) join(x, y narrowest) narrowest {
	result := &b.joined[x][y]
	if result.known || x == noRoute || y == noRoute {
		return result.narrowest
	}
	first, second := b.all[x], b.all[y]
	both := bottleneck{maps.Clone(first.lanes), min(first.mtuCap, second.mtuCap), min(first.neighborMTU, second.neighborMTU)}
	for t, lanes := range second.lanes {
		if held, ok := both.lanes[t]; !ok || lanes < held {
			both.lanes[t] = lanes
		}
	}
	result.narrowest, result.known = b.number(both), true
	return result.narrowest
}
