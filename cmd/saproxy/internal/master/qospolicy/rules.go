// Package qospolicy reads OpenSM's QoS policy file, to learn which ServiceIDs and QoSClasses
// the SA cannot tell apart, and which queries show what it has loaded.
//
// No client is ever given an SL from here. It follows OpenSM's lexer and grammar, also where
// they surprise: a leading 0 means octal, and CRLF line ends are a syntax error.
package qospolicy

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/mad"
)

// Policy is one version of the file. It does not change.
type Policy struct {
	// Err says why OpenSM would reject the file, or which of its words is not known here.
	Err error
	// LeavesRules means that OpenSM may give up on the file half way. It then keeps the
	// qos-ulps rules read so far, and adds them to the next policy that it accepts, for one sweep.
	LeavesRules bool

	rules     []rule // the first that matches a query decides; the last is the default
	leftovers []set  // the ServiceIDs of the rules that it may leave
	unseen    bool
}

// Unseen stands for a version whose text is not known.
var Unseen = &Policy{
	Err:         errors.New("OpenSM may hold rules of an earlier version of the file, which the master never saw"),
	LeavesRules: true, unseen: true,
}

// rule gives a level to the queries that meet all its conditions. A nil one always holds.
type rule struct {
	serviceIDs, qosClasses, partitions set
	sources, destinations              []group
	level                              level
}

type level struct {
	sl         mad.SL
	partitions set    // if not nil, paths are only in these
	limits     [4]set // on the MTU, the rate, the lifetime and the path bits
}

// group is a port-group. It has the ports that any of its lists has.
type group struct {
	guids, partitions     set
	names, partitionNames []string
	types                 []string // in lower case
}

// Port is what port groups can tell of a port.
type Port struct {
	GUID        mad.GUID
	Description string // its node's
	Number      uint8  // on its node
	Type        mad.NodeType
	IsSM        bool       // it is the active SM's
	PKeys       []mad.PKey // nil if they are not known
}

// Query is a path query. Its Mask has those of PathServiceID, PathQoSClass and PathPKey that it gives.
type Query struct {
	From, To  Port
	Mask      mad.Mask
	ServiceID mad.ServiceID
	QoSClass  mad.QoSClass
	PKey      mad.PKey
}

// HasRules reports whether OpenSM would accept the file, and find a rule in it.
func (p *Policy) HasRules() bool { return p.Err == nil && len(p.rules) > 0 }

// Equal reports whether two versions surely mean the same.
func (p *Policy) Equal(other *Policy) bool {
	return p.Err == nil && other.Err == nil && reflect.DeepEqual(p.rules, other.rules)
}

// UsesNames reports whether a rule may depend on the description of some port.
func (p *Policy) UsesNames() bool {
	return p.unseen || p.anyGroup(func(g group) bool { return g.names != nil })
}

// Names reports whether a rule may depend on the description of this port. OpenSM looks names
// up only when it reads the file, so a new description counts from its next sweep.
func (p *Policy) Names(port Port) bool {
	return p.unseen || p.anyGroup(func(g group) bool { return g.hasNameOf(port) })
}

func (p *Policy) anyGroup(test func(group) bool) bool {
	return slices.ContainsFunc(p.rules, func(r rule) bool {
		return slices.ContainsFunc(r.sources, test) || slices.ContainsFunc(r.destinations, test)
	})
}

// Groups returns a key that is equal for two ports if no rule's port groups tell them apart.
func (p *Policy) Groups(port Port) string {
	var key []byte
	for _, r := range p.rules {
		key = append(key, byte(in(r.sources, port)), byte(in(r.destinations, port)))
	}
	if slices.Contains(key, byte(maybe)) {
		key = fmt.Append(key, port.PKeys)
	}
	return string(key)
}

// SL returns the SL that the SA gives a query if it has loaded this version, or false if
// the file does not tell.
func (p *Policy) SL(q Query) (mad.SL, bool) {
	i, match := p.match(q)
	if match != yes || p.Err != nil {
		return 0, false
	}
	return p.rules[i].level.sl, true
}

// match returns the first rule that may match a query.
func (p *Policy) match(q Query) (int, answer) {
	for i, r := range p.rules {
		holds := func(values set, component mad.Mask, v uint64) bool {
			return values == nil || q.Mask.Has(component) && values.has(v)
		}
		if holds(r.serviceIDs, mad.PathServiceID, uint64(q.ServiceID)) && holds(r.qosClasses, mad.PathQoSClass, uint64(q.QoSClass)) &&
			holds(r.partitions, mad.PathPKey, uint64(q.PKey.Partition())) {
			from, to := in(r.sources, q.From), in(r.destinations, q.To)
			if from == yes && to == yes {
				return i, yes
			} else if from != no && to != no {
				return i, maybe
			}
		}
	}
	return -1, no
}

// answer is whether a condition holds. The SA does not tell the names of partitions, hence maybe.
type answer uint8

const (
	no answer = iota
	maybe
	yes
)

var typeNames = map[mad.NodeType]string{mad.NodeCA: "ca", mad.NodeSwitch: "switch", mad.NodeRouter: "router"}

// in tests a port against the groups of one end of a rule.
func in(groups []group, port Port) answer {
	if groups == nil {
		return yes
	}
	result := no
	for _, g := range groups {
		switch {
		case g.guids.has(uint64(port.GUID)), g.hasNameOf(port), g.partitions.hasAny(port.PKeys),
			slices.ContainsFunc(g.types, func(t string) bool { return t == "all" || t == typeNames[port.Type] || t == "self" && port.IsSM }):
			return yes
		case g.partitionNames != nil, g.partitions != nil && port.PKeys == nil:
			result = maybe
		}
	}
	return result
}

// hasNameOf looks for the port among names such as host1/P1.
func (g group) hasNameOf(port Port) bool {
	return slices.ContainsFunc(g.names, func(name string) bool {
		rest, ok := strings.CutPrefix(name, port.Description)
		return ok && len(rest) > 2 && strings.EqualFold(rest[:2], "/p") && value(rest[2:]) == uint64(port.Number)
	})
}

func (s set) hasAny(pkeys []mad.PKey) bool {
	return slices.ContainsFunc(pkeys, func(p mad.PKey) bool { return s.has(uint64(p.Partition())) })
}
