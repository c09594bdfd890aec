package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/saproxy/saproxy/mad"
)

// Match selects queries. Every list that is not empty is a condition, which holds if the
// query has any of its values. All conditions must hold, so the zero Match takes every query.
//
// The lists from PKeys on look into a PathRecord query, and PKeys and ServiceIDs also
// into a ServiceRecord query. A field that the component mask does not set has no value,
// and meets no condition.
type Match struct {
	Clients []Client
	Ports   []string // "mlx5_0:1", or "mlx5_0" for all its ports
	Hosts   []string `json:",omitempty"` // globs, as in "gpu0*"; see Rules.OnHost
	Attrs   []mad.Attr
	Methods []mad.Method

	PKeys      []mad.PKey // whatever the membership bit
	ServiceIDs []Range[mad.ServiceID]
	QoSClasses []Range[mad.QoSClass]
	TClasses   []Range[uint8]
	SGIDs      []netip.Prefix // GIDs have the form of IPv6 addresses
	DGIDs      []netip.Prefix
	DGUIDs     []mad.GUID // the port GUID in the DGID, under any prefix
}

// Range holds the values from First to Last, both included.
type Range[T ~uint8 | ~uint16 | ~uint64] struct{ First, Last T }

// A condition lists the values that one field may have.
type condition struct {
	field field
	spans []span   // in order, and none overlaps the next
	names []string // instead of spans, for fieldPort and fieldHost; in order

	// For fieldHost: the host that the rules are on, and whether the names include it.
	host   string
	onHost bool
}

func (c *condition) holds(q *Query) bool {
	switch c.field {
	case fieldPort:
		return c.hasPort(q.Port)
	case fieldHost:
		return c.onHost
	}
	v, ok := c.field.read(q)
	return ok && c.has(v)
}

func (c *condition) has(v value) bool {
	spans := c.spans
	for len(spans) > 1 {
		if half := len(spans) / 2; v.less(spans[half].first) {
			spans = spans[:half]
		} else {
			spans = spans[half:]
		}
	}
	return len(spans) == 1 && !v.less(spans[0].first) && !spans[0].last.less(v)
}

// hasName reports whether c includes all that a name of another condition on its field does.
func (c *condition) hasName(name string) bool {
	if c.field == fieldHost {
		return includesHosts(c.names, name)
	}
	return c.hasPort(name)
}

func (c *condition) hasPort(name string) bool {
	device, _, _ := strings.Cut(name, ":")
	_, whole := slices.BinarySearchFunc(c.names, name, compareFold)
	_, byDevice := slices.BinarySearchFunc(c.names, device, compareFold)
	return whole || byDevice
}

// compareFold orders the names of ports whatever their case. It does not allocate.
func compareFold(a, b string) int {
	for i := range min(len(a), len(b)) {
		if order := cmp.Compare(unicode.ToLower(rune(a[i])), unicode.ToLower(rune(b[i]))); order != 0 {
			return order
		}
	}
	return cmp.Compare(len(a), len(b))
}

// sort puts c's values in order, and joins spans that overlap.
func (c *condition) sort() {
	slices.SortFunc(c.names, compareFold)
	slices.SortFunc(c.spans, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.first.high, b.first.high), cmp.Compare(a.first.low, b.first.low))
	})
	joined := c.spans[:0]
	for _, s := range c.spans {
		if n := len(joined); n == 0 || joined[n-1].last.less(s.first) {
			joined = append(joined, s)
		} else if joined[n-1].last.less(s.last) {
			joined[n-1].last = s.last
		}
	}
	c.spans = joined
}

// conditions returns m's conditions in the order of their fields.
func (m *Match) conditions() ([]condition, error) {
	if slices.Contains(m.Ports, "") {
		return nil, errors.New("a port's name is empty")
	}
	for _, glob := range m.Hosts {
		if err := checkGlob(glob); err != nil {
			return nil, err
		}
	}
	for _, p := range slices.Concat(m.SGIDs, m.DGIDs) {
		if !p.IsValid() || !p.Addr().Is6() {
			return nil, fmt.Errorf("%v is not a GID prefix", p)
		}
	}
	all := []condition{
		spansOf(fieldClient, m.Clients, single),
		{field: fieldPort, names: slices.Clone(m.Ports)},
		{field: fieldHost, names: slices.Clone(m.Hosts)},
		spansOf(fieldAttr, m.Attrs, single),
		spansOf(fieldMethod, m.Methods, single),
		spansOf(fieldPKey, m.PKeys, func(p mad.PKey) span { return single(p.Partition()) }),
		spansOf(fieldServiceID, m.ServiceIDs, Range[mad.ServiceID].span),
		spansOf(fieldQoSClass, m.QoSClasses, Range[mad.QoSClass].span),
		spansOf(fieldTClass, m.TClasses, Range[uint8].span),
		spansOf(fieldSGID, m.SGIDs, prefixSpan),
		spansOf(fieldDGID, m.DGIDs, prefixSpan),
		spansOf(fieldDGUID, m.DGUIDs, single),
	}
	for i, c := range all {
		for _, s := range c.spans {
			if s.last.less(s.first) {
				return nil, fmt.Errorf("the %v range %s ends before it starts", c.field, c.field.formatSpan(s))
			}
			if c.field == fieldQoSClass && s.last.low > 0xfff {
				return nil, fmt.Errorf("%v %d is out of range: the most is 4095", c.field, s.last.low)
			}
		}
		all[i].sort()
	}
	return slices.DeleteFunc(all, func(c condition) bool { return len(c.spans)+len(c.names) == 0 }), nil
}

func spansOf[T any](f field, values []T, toSpan func(T) span) condition {
	c := condition{field: f}
	for _, v := range values {
		c.spans = append(c.spans, toSpan(v))
	}
	return c
}

func single[T ~uint8 | ~uint16 | ~uint64](v T) span { return Range[T]{v, v}.span() }

func (r Range[T]) span() span { return span{value{low: uint64(r.First)}, value{low: uint64(r.Last)}} }

func prefixSpan(p netip.Prefix) span {
	const ones = ^uint64(0)
	first := gidValue(p.Masked().Addr().As16())
	return span{first, value{first.high | ones>>p.Bits(), first.low | ones>>max(0, p.Bits()-64)}}
}
