package mad

import (
	"errors"
	"math"
	"slices"
	"sort"
)

// Classes says which ServiceIDs, and which QoSClasses, an SA cannot tell apart. Each
// class has one member that stands in for all. A nil *Classes keeps every value apart.
// Classes do not change, and their lookups allocate nothing.
type Classes struct {
	serviceIDs, qosClasses partition
	commonest              ServiceID
}

// ClassRange is a run of values of one class. It reaches up to the next range's First.
type ClassRange struct {
	First   uint64
	StandIn uint64 // the same in all ranges of the class, and within one of them
}

// NewClasses returns the classes of two lists of ranges, each in rising order from 0.
func NewClasses(serviceIDs, qosClasses []ClassRange) (*Classes, error) {
	if !partition(serviceIDs).valid() || !partition(qosClasses).valid() {
		return nil, errors.New("the classes are out of order, or a stand-in is outside its class")
	}
	return newClasses(slices.Clone(serviceIDs), slices.Clone(qosClasses)), nil
}

func newClasses(serviceIDs, qosClasses partition) *Classes {
	c := &Classes{serviceIDs: serviceIDs, qosClasses: qosClasses}
	ports, most := map[uint64]uint64{}, uint64(0)
	for i, s := range serviceIDs {
		first, last := max(s.First, uint64(TCPService(0))), min(serviceIDs.last(i), uint64(TCPService(math.MaxUint16)))
		if first > last {
			continue
		}
		ports[s.StandIn] += last - first + 1
		if ports[s.StandIn] > most {
			most, c.commonest = ports[s.StandIn], ServiceID(s.StandIn)
		}
	}
	return c
}

// ServiceID returns the stand-in for id.
func (c *Classes) ServiceID(id ServiceID) ServiceID {
	if c == nil {
		return id
	}
	return ServiceID(c.serviceIDs.standIn(uint64(id)))
}

// QoSClass returns the stand-in for class.
func (c *Classes) QoSClass(class QoSClass) QoSClass {
	const largest = 0xfff
	if c == nil {
		return class
	}
	if standIn := c.qosClasses.standIn(uint64(class)); standIn <= largest {
		return QoSClass(standIn)
	}
	return class
}

// Commonest returns the stand-in of the class that holds most of rdma_cm's TCP port
// numbers. c must not be nil.
func (c *Classes) Commonest() ServiceID { return c.commonest }

// Append appends the wire form, which is the Body of a Document, to b.
func (c *Classes) Append(b []byte) []byte {
	b = be.AppendUint32(b, uint32(len(c.serviceIDs)))
	for _, s := range slices.Concat(c.serviceIDs, c.qosClasses) {
		b = be.AppendUint64(be.AppendUint64(b, s.First), s.StandIn)
	}
	return b
}

// ParseClasses decodes the Body of a Document.
func ParseClasses(b []byte) (*Classes, error) {
	const countSize, spanSize = 4, 16
	if len(b) < countSize || (len(b)-countSize)%spanSize != 0 || int64(be.Uint32(b)) > int64(len(b)/spanSize) {
		return nil, errors.New("the classes have a wrong length")
	}
	var spans partition
	for s := range slices.Chunk(b[countSize:], spanSize) {
		spans = append(spans, ClassRange{be.Uint64(s), be.Uint64(s[8:])})
	}
	return NewClasses(spans[:be.Uint32(b)], spans[be.Uint32(b):])
}

// partition divides all 64-bit values into ranges.
type partition []ClassRange

func (p partition) standIn(v uint64) uint64 {
	return p[sort.Search(len(p), func(i int) bool { return p[i].First > v })-1].StandIn
}

func (p partition) last(i int) uint64 {
	if i+1 == len(p) {
		return math.MaxUint64
	}
	return p[i+1].First - 1
}

func (p partition) valid() bool {
	if len(p) == 0 || p[0].First != 0 {
		return false
	}
	for i := range p[1:] {
		if p[i].First >= p[i+1].First {
			return false
		}
	}
	return !slices.ContainsFunc(p, func(s ClassRange) bool { return p.standIn(s.StandIn) != s.StandIn })
}
