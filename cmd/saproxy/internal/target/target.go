// Package target works out which ports of the fabric a user means by a name, a GUID, a LID,
// a GID or an IPoIB address.
package target

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Target is what a user's word may mean.
type Target struct {
	// Readings are the ways to ask the SA for it. A GUID has two: a node's, and a port's.
	Readings []sa.Target

	// What the word itself tells, which still holds when its port has left the fabric.
	gid  *mad.GID
	guid mad.GUID
	lid  mad.LID
	// descriptions are the names that a node may give itself.
	descriptions []string
}

// ByGID is the port with this GID.
func ByGID(gid mad.GID) Target { return Target{Readings: []sa.Target{sa.ByGID(gid)}, gid: &gid} }

// ByLID is the port with this LID.
func ByLID(lid mad.LID) Target { return Target{Readings: []sa.Target{sa.ByLID(lid)}, lid: lid} }

// Parser reads targets.
type Parser struct {
	Map       func() (names.Map, error)              // called only for a name
	Neighbors func() (map[netip.Addr]mad.GID, error) // called only for what may be an IP address
}

var (
	looksLikeGUID = regexp.MustCompile(`^(?i:0x[0-9a-f]{5,16}|[0-9a-f]{2}(:?[0-9a-f]{2}){7})$`)
	looksLikeLID  = regexp.MustCompile(`^(?i:0x[0-9a-f]{1,4}|[0-9]+)$`)
	looksLikeGID  = regexp.MustCompile(`^(?i:[0-9a-f]*:[0-9a-f:]*|(0x)?[0-9a-f]{32})$`)
	// lustreNet ends a Lustre NID, as in 10.0.0.5@o2ib1.
	lustreNet = regexp.MustCompile(`@o2ib[0-9]*$`)
)

// Parse tells the kind of a target by its form.
func (p Parser) Parse(s string) (Target, error) {
	s = strings.TrimSpace(s)
	addr, notAddr := netip.ParseAddr(lustreNet.ReplaceAllString(s, ""))
	switch {
	case looksLikeGUID.MatchString(s):
		guid, err := mad.ParseGUID(s)
		return Target{Readings: []sa.Target{sa.ByNodeGUID(guid), sa.ByPortGUID(guid)}, guid: guid}, err
	case looksLikeLID.MatchString(s):
		lid, err := ParseLID(s)
		return ByLID(lid), err
	case notAddr == nil:
		return p.address(addr)
	case looksLikeGID.MatchString(s):
		gid, err := mad.ParseGID(s)
		return ByGID(gid), err
	}
	return p.Name(s)
}

// ParseLID reads a LID that a port can have.
func ParseLID(s string) (mad.LID, error) {
	lid, err := config.Number[mad.LID](s, math.MaxUint16)
	if err == nil && lid == 0 {
		err = errors.New("no port has LID 0")
	}
	return lid, err
}

// address looks for an IPoIB neighbour. An IPv6 address that is none is a GID, which looks the same.
func (p Parser) address(addr netip.Addr) (Target, error) {
	neighbors, err := p.Neighbors()
	if gid, known := neighbors[addr.WithZone("").Unmap()]; known {
		return ByGID(gid), nil
	}
	if addr.Is6() && addr.Zone() == "" {
		return ByGID(addr.As16()), nil
	}
	if err != nil {
		return Target{}, fmt.Errorf("looking for %v in the neighbour table: %w", addr, err)
	}
	return Target{}, fmt.Errorf("%v is not an IPoIB neighbour of this host: ping it first, or give its name or GID", addr)
}

// Name is the nodes with this name in the node name map, or else in their description.
func (p Parser) Name(name string) (t Target, err error) {
	if name == "" {
		return t, errors.New("the node's name is empty")
	}
	m, err := p.Map()
	if err != nil {
		return t, err
	}
	spellings := []string{name}
	if host, _, qualified := strings.Cut(name, "."); qualified && host != "" && !strings.Contains(name, " ") {
		spellings = append(spellings, host)
	}
	for _, s := range spellings {
		for _, guid := range m.Find(s) {
			t.Readings = append(t.Readings, sa.ByNodeGUID(guid))
		}
		if t.Readings != nil {
			return t, nil
		}
	}
	for _, s := range spellings {
		t.Readings = append(t.Readings, sa.ByName(s))
	}
	t.descriptions = spellings
	return t, nil
}

// Means reports whether t stands for a port, without asking the SA, which forgets a port that has left.
func (t Target) Means(node, port mad.GUID, lids mad.LIDRange, description string) bool {
	host, _, _ := strings.Cut(description, " ")
	switch {
	case t.gid != nil:
		return port == t.gid.GUID()
	case t.lid != 0:
		return lids.Contains(t.lid)
	}
	return node != 0 && slices.Contains(t.Readings, sa.ByNodeGUID(node)) || port != 0 && slices.Contains(t.Readings, sa.ByPortGUID(port)) ||
		slices.ContainsFunc(t.descriptions, func(s string) bool { return strings.EqualFold(s, description) || strings.EqualFold(s, host) })
}

// Gather asks for each reading, and joins the records. It fails only if no reading has any,
// or with sa.ErrCut, which comes with those that arrived.
func Gather[T comparable](readings []sa.Target, ask func(sa.Target) ([]T, error)) ([]T, error) {
	var all []T
	var cut, failure error
	for _, reading := range readings {
		records, err := ask(reading)
		earlier := all
		all = append(all, slices.DeleteFunc(records, func(r T) bool { return slices.Contains(earlier, r) })...)
		switch {
		case errors.Is(err, sa.ErrCut):
			cut = err
		case failure == nil, errors.Is(failure, sa.ErrNotFound) && !errors.Is(err, sa.ErrNotFound):
			failure = err
		}
	}
	if len(all) > 0 || cut != nil {
		return all, cut
	}
	return nil, failure
}

// Ports returns the GIDs or the LID of the target's ports on l's fabric. A GID or a LID takes
// no query. A GUID that the SA does not know is taken for that of a port that has left.
func (t Target) Ports(ctx context.Context, l sa.Lookup) (gids []mad.GID, lids []mad.LID, err error) {
	switch {
	case t.gid != nil:
		return []mad.GID{*t.gid}, nil, nil
	case t.lid != 0:
		return nil, []mad.LID{t.lid}, nil
	}
	nodes, err := Gather(t.Readings, func(r sa.Target) ([]mad.NodeRecord, error) { return l.Nodes(ctx, r) })
	for _, n := range nodes {
		gids = append(gids, mad.NewGID(l.GID.Prefix(), n.PortGUID))
	}
	switch {
	case gids != nil:
		return gids, nil, nil
	case t.guid != 0:
		return []mad.GID{mad.NewGID(l.GID.Prefix(), t.guid)}, nil, nil
	}
	return nil, nil, err
}
