package share

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/watch"
	"github.com/saproxy/saproxy/mad"
)

const (
	// Hosts and routes past these bounds fit no kind.
	maxClasses = 1024
	maxColumns = 1024

	// pairsPerKind is how many pairs must get the same answer before it is shared.
	pairsPerKind = 3
)

// partition is the one that a query asks for, without its membership bit.
type partition mad.PKey

const (
	anyPartition     partition = 0 // for a query without a P_Key
	defaultPartition partition = 0x7fff
)

// pkeysIn returns a port's P_Keys of a partition, sorted.
func pkeysIn(p *watch.Port, of partition) (pkeys []mad.PKey) {
	for _, pkey := range p.PKeys {
		if of == anyPartition || partition(pkey.Partition()) == of {
			pkeys = append(pkeys, pkey)
		}
	}
	slices.Sort(pkeys)
	return pkeys
}

// tavor is the DeviceID of an adapter whose MTU OpenSM can be told to lower.
const tavor = 0x5a44

// class is all that OpenSM looks at in one end of a path, beside its link.
type class struct {
	pkeys         string // those that bear on the partition
	fullMember    bool   // by one of them
	groups        string // of the QoS policy
	capabilities  mad.PortCapabilities
	capabilities2 uint16
	prefix        uint64
	tavor         bool
}

// classOf reports false for a port that is not in the partition.
func classOf(p *watch.Port, of partition, groups func(*watch.Port) string) (_ class, ok bool) {
	pkeys := pkeysIn(p, of)
	if len(pkeys) == 0 {
		return class{}, false
	}
	highest := pkeys[len(pkeys)-1]
	return class{
		pkeys: fmt.Sprint(pkeys), fullMember: highest != highest.Partition(), groups: groups(p), prefix: p.Info.Prefix, tavor: p.DeviceID == tavor,
		capabilities: p.Info.Capabilities & pathCapabilities, capabilities2: p.Info.Capabilities2,
	}, true
}

// classNumber counts from 1. A host that is not in the partition has 0.
type classNumber uint16

// end is half of a kind. For the source, its link is its own cable. For the destination, it is
// the narrowest from the source's leaf on, and the end is a column of that leaf's layout.
type end struct {
	class classNumber
	link  narrowest
}

// kinds sorts the pairs of hosts for the queries of one partition, so that other partitions do
// not multiply them. All pairs of one source and one column get the same answer to a query of
// one shape. It does not change.
type kinds struct {
	*fabric
	classes  []class
	classOf  []classNumber // of each host
	members  []int         // the hosts that have one
	sources  map[end][]int // their hosts, shuffled
	columns  []end
	columnOf [][math.MaxUint8 + 1]uint16 // by class and link; 0 for none

	examples [][][]int32 // for each leaf that has a source, and each column, a few destinations
	pairs    int         // that fit a kind
}

// sortPairs gives layout the columns by LID for each leaf that has a source. It reuses their memory.
func sortPairs(f *fabric, of partition, layout func(leaf int, columns []uint16)) *kinds {
	k := &kinds{
		fabric: f, classes: []class{{}}, classOf: make([]classNumber, len(f.hosts)), sources: map[end][]int{},
		columns: []end{{}}, examples: make([][][]int32, len(f.leaves)),
	}
	members := k.classify(of)
	k.members = members
	k.columnOf = make([][math.MaxUint8 + 1]uint16, len(k.classes))
	shuffled := slices.Clone(members)
	rand.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	sourcesAt := make([]int, len(f.leaves))
	for _, h := range shuffled {
		if source, ok := k.sourceOf(h); ok {
			k.sources[source] = append(k.sources[source], h)
			sourcesAt[f.hosts[h].leaf]++
		}
	}
	if len(members) == 0 {
		return k
	}
	byLID := make([]uint16, f.hosts[members[len(members)-1]].LID+1)
	for leaf, sources := range sourcesAt {
		if sources == 0 {
			continue
		}
		// In the order of the LIDs, so that the same fabric gives the same layouts.
		for _, h := range members {
			byLID[f.hosts[h].LID] = k.addColumn(end{k.classOf[h], f.routes[leaf][h]})
		}
		layout(leaf, byLID)
		k.pairs += sources * max(0, k.pickExamples(leaf, shuffled)-1) // but for each one's own
	}
	return k
}

// classify returns the hosts that got a class.
func (k *kinds) classify(of partition) (members []int) {
	groups := func(*watch.Port) string { return "" }
	if k.reading.Policy != nil {
		policy := k.reading.Policy.For(mad.PKey(of))
		groups = func(p *watch.Port) string { return policy.Groups(k.reading.QoSPort(*p)) }
	}
	numbers := map[class]classNumber{}
	for h := range k.hosts {
		c, ok := classOf(k.hosts[h].Port, of, groups)
		if ok && numbers[c] == 0 && len(k.classes) <= maxClasses {
			numbers[c], k.classes = classNumber(len(k.classes)), append(k.classes, c)
		}
		if k.classOf[h] = numbers[c]; k.classOf[h] != 0 {
			members = append(members, h)
		}
	}
	return members
}

func (k *kinds) addColumn(e end) uint16 {
	column := &k.columnOf[e.class][e.link]
	if *column == 0 && e.link != noRoute && len(k.columns) <= maxColumns {
		*column, k.columns = uint16(len(k.columns)), append(k.columns, e)
	}
	return *column
}

// pickExamples returns how many of the hosts are in a column of the leaf.
func (k *kinds) pickExamples(leaf int, hosts []int) (covered int) {
	examples, first := make([][]int32, len(k.columns)), rand.N(len(hosts))
	for _, part := range [][]int{hosts[first:], hosts[:first]} {
		for _, h := range part {
			column := k.columnOf[k.classOf[h]][k.routes[leaf][h]]
			if column == 0 {
				continue
			}
			if covered++; len(examples[column]) <= pairsPerKind { // one more, which may be the source
				examples[column] = append(examples[column], int32(h))
			}
		}
	}
	k.examples[leaf] = examples
	return covered
}

// bytes returns about how much memory k takes, beside its fabric.
func (k *kinds) bytes() int {
	const perHost, perClass, perExample = 18, 1024, 40
	n := perHost*len(k.hosts) + perClass*len(k.classes)
	for _, examples := range k.examples {
		n += perExample * len(examples)
	}
	return n
}

func (k *kinds) sourceOf(h int) (_ end, ok bool) {
	return end{k.classOf[h], k.hosts[h].link}, k.classOf[h] != 0 && k.isSource(h)
}

// column returns the column of a pair whose first host is a source, or 0 if it fits no kind.
// A port's path to itself is of none.
func (k *kinds) column(p pair) uint16 {
	if p.from == p.to {
		return 0
	}
	return k.columnOf[k.classOf[p.to]][k.routes[k.hosts[p.from].leaf][p.to]]
}

// samples returns a few pairs of usable hosts for each column of a source, with as many different
// ends as it finds. It has none for two limited members, which would only leave an error in OpenSM's log.
func (k *kinds) samples(source end, usable func(h int) bool) [][]pair {
	samples, hosts, visits := make([][]pair, len(k.columns)), k.sources[source], map[int]int{}
	for _, from := range hosts {
		leaf := k.hosts[from].leaf
		if visits[leaf] >= pairsPerKind || !usable(from) {
			continue
		}
		visits[leaf]++
		for column, examples := range k.examples[leaf] {
			if !k.classes[source.class].fullMember && !k.classes[k.columns[column].class].fullMember {
				continue
			}
			room := min(pairsPerKind-len(samples[column]), max(1, pairsPerKind+1-len(hosts)))
			for i, skip := 0, len(samples[column]); i < len(examples) && room > 0; i++ {
				if to := int(examples[(skip+i)%len(examples)]); to != from && usable(to) {
					samples[column] = append(samples[column], pair{from, to})
					room--
				}
			}
		}
	}
	return samples
}
