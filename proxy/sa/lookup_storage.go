package sa

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// MaxIOUnits is the most units that a lookup takes on.
	MaxIOUnits = 16384
	// describing is how many ports a lookup asks the SA about at once.
	describing = 4
)

// ErrTooManyUnits means that the fabric has more than MaxIOUnits.
var ErrTooManyUnits = errors.New("the fabric has more than 16,384 I/O units, counting each once for every partition: name one target")

// StorageLookup finds I/O units, such as SRP targets. It asks the SA for their ports, and
// then each port for its controllers and services. Its methods are safe for concurrent use.
type StorageLookup struct {
	Lookup  Lookup
	Devices *DeviceClient
	Local   port.Info // of the port that Devices is on
}

// Units returns the I/O units on the target's ports: Find and Read in one. A unit that could
// not be read is no error. It is returned with its State and Problem.
func (s StorageLookup) Units(ctx context.Context, of Target) ([]IOUnit, error) {
	units, err := s.Find(ctx, of)
	s.Read(ctx, slices.Clone(units), func(i int, u IOUnit) { units[i] = u })
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return units, err
}

// Find asks only the SA. It returns an unread unit for each of the target's ports that manages
// devices and each partition that the local port shares with it, in the order of CompareIOUnits.
func (s StorageLookup) Find(ctx context.Context, of Target) ([]IOUnit, error) {
	units, err := s.find(ctx, of)
	return units, about("storage of", of, err)
}

func (s StorageLookup) find(ctx context.Context, of Target) ([]IOUnit, error) {
	ports, cut := s.Lookup.portInfos(ctx, of)
	if cut != nil && !errors.Is(cut, ErrCut) {
		return nil, cut
	}
	ports = slices.DeleteFunc(ports, func(p mad.PortInfoRecord) bool { return p.Capabilities&mad.PortManagesDevices == 0 })
	// All the ports of a switch have one LID, and follow each other.
	ports = slices.CompactFunc(ports, func(a, b mad.PortInfoRecord) bool { return a.LID == b.LID })
	if len(ports) > MaxIOUnits {
		return nil, ErrTooManyUnits
	}

	found := make([][]IOUnit, len(ports))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(describing)
	for i, p := range ports {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				found[i], err = s.describe(ctx, p)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	units := slices.Concat(found...)
	switch {
	case len(units) > MaxIOUnits:
		return nil, ErrTooManyUnits
	case len(units) == 0 && cut == nil:
		return nil, ErrNotFound
	}
	slices.SortStableFunc(units, CompareIOUnits)
	return units, cut
}

// CompareIOUnits orders units by port as OpenSM does on a little-endian host, and so as ibsrpdm
// prints them: by the bytes of the node's GUID from the last.
func CompareIOUnits(a, b IOUnit) int {
	return cmp.Or(
		cmp.Compare(bits.ReverseBytes64(uint64(a.NodeGUID)), bits.ReverseBytes64(uint64(b.NodeGUID))),
		cmp.Compare(a.GID.GUID(), b.GID.GUID()))
}

// describe returns the units of a port, and none if it has left since it was listed.
func (s StorageLookup) describe(ctx context.Context, p mad.PortInfoRecord) ([]IOUnit, error) {
	lid := cmp.Or(p.BaseLID, p.LID)
	req := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: lid}.Append(nil))
	nodes, err := records(ctx, s.Lookup, req, mad.ParseNodeRecord)
	if len(nodes) == 0 {
		return nil, unlessNotFound(err)
	}
	node := nodes[0]
	var units []IOUnit
	// The SA names only one shared partition unless it is asked about each.
	for _, pkey := range s.Local.PKeys {
		if pkey.Partition() == 0 {
			continue
		}
		paths, err := s.Lookup.paths(ctx, ByLID(lid), PathOptions{PKey: &pkey})
		if unlessNotFound(err) != nil {
			return nil, err
		}
		if len(paths) > 0 {
			units = append(units, IOUnit{
				GID: mad.NewGID(cmp.Or(p.Prefix, s.Local.GID.Prefix()), node.PortGUID), LID: lid, LMC: p.LMC, PKey: pkey, SL: paths[0].SL,
				NodeGUID: node.NodeGUID, Description: node.Description, State: UnitWaiting,
			})
		}
	}
	return units, nil
}

func unlessNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// portInfos returns at least the PortInfoRecords of those of the target's ports that manage devices.
func (l Lookup) portInfos(ctx context.Context, of Target) ([]mad.PortInfoRecord, error) {
	if of.by == 0 {
		return l.devicePorts(ctx)
	}
	// A path gives the LID, and shows that a port has it. OpenSM finds it without a search of
	// all nodes, and logs an error if asked for the PortInfoRecord of a LID that is free.
	paths, cut := l.paths(ctx, of, PathOptions{})
	if errors.Is(cut, StatusError{mad.StatusInvalidGID}) {
		return nil, ErrNotFound
	}
	var all []mad.PortInfoRecord
	for _, path := range paths {
		req := mad.NewRequest(mad.GetTable, mad.AttrPortInfoRecord, mad.PortInfoLID, mad.PortInfoRecord{LID: path.DLID}.Append(nil))
		ports, err := records(ctx, l, req, mad.ParsePortInfoRecord)
		// Even a cut table starts with the port that has the LID.
		if len(ports) == 0 && unlessNotFound(err) != nil {
			return nil, err
		}
		all = append(all, ports...)
	}
	return all, cut
}

// devicePorts has the SA choose the ports that manage devices, if it can. Else it returns all ports.
func (l Lookup) devicePorts(ctx context.Context) ([]mad.PortInfoRecord, error) {
	infos, err := records(ctx, l, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil), mad.ParseClassPortInfo)
	if err != nil {
		return nil, err
	}
	req := mad.NewRequest(mad.GetTable, mad.AttrPortInfoRecord, 0, mad.PortInfoRecord{Capabilities: mad.PortManagesDevices}.Append(nil))
	if infos[0].CapabilityMask&mad.CapabilityMatch != 0 {
		req.SetMask(mad.PortInfoCapabilities)
		req.SetAttrModifier(mad.MatchCapabilities)
	}
	return records(ctx, l, req, mad.ParsePortInfoRecord)
}
