package capture

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
)

// Side is one of a proxy's two sides. The empty one means both.
type Side string

// The sides.
const (
	ClientSide Side = "client"
	SASide     Side = "sa"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Side) UnmarshalText(b []byte) error {
	if *s = Side(b); *s != ClientSide && *s != SASide {
		return fmt.Errorf("unknown side %q: use client or sa", b)
	}
	return nil
}

// Class is a management class that captures hold.
type Class string

// The classes.
const (
	SA     Class = "sa"
	Device Class = "device" // Device Management
	Master Class = "master" // between nodes and saproxy's master
)

// ClassOf returns the class of a captured message.
func ClassOf(m mad.Message) Class {
	switch m.Class() {
	case mad.ClassDevice:
		return Device
	case mad.ClassMaster:
		return Master
	}
	return SA
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Class) UnmarshalText(b []byte) error {
	*c = Class(b)
	if *c != SA && *c != Device && *c != Master {
		return fmt.Errorf("unknown class %q: use sa, device or master", b)
	}
	return nil
}

// Filter selects requests, and with them their responses. A request must match one
// entry of each list that is not empty.
type Filter struct {
	Classes []Class         `json:"classes,omitempty"`
	Sides   []Side          `json:"sides,omitempty"`
	Ports   []string        `json:"ports,omitempty"`
	Clients []policy.Client `json:"clients,omitempty"`
	Methods []mad.Method    `json:"methods,omitempty"`
	Attrs   []mad.Attr      `json:"attrs,omitempty"`
	LIDs    []mad.LID       `json:"lids,omitempty"`  // of the sender or the receiver
	GIDs    []mad.GID       `json:"gids,omitempty"`  // anywhere in the record
	DLIDs   []mad.LID       `json:"dlids,omitempty"` // of the path that is asked for

	// Most clients ask for a path by its DGID. These are the ones that answers gave one of DLIDs.
	destinations map[mad.GID]struct{}
}

// maxDestinations bounds the GIDs that a Filter learns. It exceeds the unicast LIDs of a subnet.
const maxDestinations = 1 << 16

// Match judges a response by its Request, and by itself if it has none. With DLIDs it
// learns from each response, so it selects most on a second pass through a capture.
func (f *Filter) Match(r *pcap.Record) bool {
	if len(f.Classes)+len(f.Sides)+len(f.Ports)+len(f.Clients)+len(f.Methods)+len(f.Attrs)+len(f.LIDs)+len(f.GIDs)+len(f.DLIDs) == 0 {
		return true
	}
	f.learn(r.Message)
	if r.Request != nil {
		r = r.Request
	}
	side, m := ClientSide, r.Message
	if r.Upstream {
		side = SASide
	}
	isSA := m.Class() == mad.ClassSA // the classes' attributes have the same numbers
	return anyOf(f.Classes, func(c Class) bool { return c == ClassOf(m) }) &&
		anyOf(f.Sides, func(s Side) bool { return s == side }) &&
		anyOf(f.Ports, func(p string) bool { return p == r.Port || strings.HasPrefix(r.Port, p+":") }) &&
		anyOf(f.Clients, func(c policy.Client) bool { return isSA && !r.Upstream && c == ClientOf(r) }) &&
		anyOf(f.Methods, func(v mad.Method) bool { return v == m.Method() || v.Response() == m.Method() }) &&
		anyOf(f.Attrs, func(a mad.Attr) bool { return a == m.Attr() && (isSA || len(f.Classes) > 0) }) &&
		anyOf(f.LIDs, func(l mad.LID) bool { return l == r.Src.LID || l == r.Dst.LID }) &&
		anyOf(f.GIDs, func(g mad.GID) bool { return bytes.Contains(m.Data(), g[:]) }) &&
		(len(f.DLIDs) == 0 || isSA && f.asksForDestination(m))
}

// learn notes the paths in a response that lead to one of DLIDs, and reports whether one was new.
func (f *Filter) learn(m mad.Message) (news bool) {
	if len(f.DLIDs) == 0 || m.Class() != mad.ClassSA || m.Attr() != mad.AttrPathRecord || !m.Method().IsResponse() || isContinuation(m) {
		return false
	}
	known := len(f.destinations)
	for record := range m.Records() {
		p, err := mad.ParsePathRecord(record)
		if err != nil || !slices.Contains(f.DLIDs, p.DLID) || len(f.destinations) == maxDestinations {
			continue
		}
		if f.destinations == nil {
			f.destinations = map[mad.GID]struct{}{}
		}
		f.destinations[p.DGID] = struct{}{}
	}
	return len(f.destinations) > known
}

func (f *Filter) asksForDestination(m mad.Message) bool {
	p, err := mad.ParsePathRecord(m.Data())
	if err != nil || m.Attr() != mad.AttrPathRecord {
		return false
	}
	_, known := f.destinations[p.DGID]
	return m.Mask().Has(mad.PathDLID) && slices.Contains(f.DLIDs, p.DLID) || m.Mask().Has(mad.PathDGID) && known
}

// isContinuation reports whether m is an RMPP packet that does not start a message.
func isContinuation(m mad.Message) bool {
	h := m.RMPP()
	return m.IsRMPP() && (h.Type > mad.RMPPData || h.Type == mad.RMPPData && h.Segment > 1)
}

func anyOf[T any](list []T, matches func(T) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, matches)
}
