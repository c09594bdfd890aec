package share

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// errMoved means that the fabric is no longer as it was read, so an answer may be of another kind.
var errMoved = errors.New("the fabric has changed since its tables were read")

// portInfoPort is the component of a PortInfoRecord that names a switch's port.
const portInfoPort mad.Mask = 1 << 1

// facts is the records on which the kinds of some pairs rest, each under a name of its own.
type facts map[factName]fact

type factName struct {
	attr mad.Attr
	at   jack
	to   mad.LID // of a route
}

// fact is a query for a record, and a test of the response.
type fact struct {
	request mad.Message
	holds   func(resp mad.Message) bool
}

// recheck returns errMoved unless the SA still has all that gave the pairs their kinds. The
// watcher would find such a change too, but later, and would name only the ports that it moved.
// An answer for one of those would stay with all the others of its former kind.
func (m *meter) recheck(ctx context.Context, f *fabric, pairs []pair) error {
	all := facts{}
	for _, p := range pairs {
		all.addHost(&f.hosts[p.from])
		all.addHost(&f.hosts[p.to])
		for in, out := range f.hops(p) {
			all.addPort(f.infos[in])
			all.addPort(f.infos[out])
			all.addRoute(out, f.hosts[p.to].LID)
		}
		for _, out := range f.hops(pair{p.to, p.from}) {
			all.addRoute(out, f.hosts[p.from].LID)
		}
	}
	list := slices.Collect(maps.Values(all))
	return each(ctx, len(list), func(ctx context.Context, i int) error {
		resp, err := m.ask(ctx, list[i].request)
		if err == nil && !list[i].holds(resp) {
			return errMoved
		}
		return err
	})
}

func (all facts) addHost(h *host) {
	all.addPort(&h.Info)
	all[factName{attr: mad.AttrNodeRecord, at: jack{lid: h.LID}}] = fact{
		mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: h.LID}.Append(nil)),
		hasRecord(mad.ParseNodeRecord, func(n mad.NodeRecord) bool { return n.PortGUID == h.PortGUID && n.Description == h.Description }),
	}
	all[factName{attr: mad.AttrPKeyTableRecord, at: jack{lid: h.LID}}] = fact{
		mad.NewRequest(mad.GetTable, mad.AttrPKeyTableRecord, mad.RecordLID, mad.PKeyTableRecord{LID: h.LID}.Append(nil)),
		func(resp mad.Message) bool {
			var pkeys []mad.PKey
			for b := range resp.Records() {
				block, _ := mad.ParsePKeyTableRecord(b)
				pkeys = append(pkeys, block.PKeys[:]...)
			}
			return slices.Equal(validPKeys(pkeys), validPKeys(h.PKeys))
		},
	}
}

// validPKeys returns a sorted copy without the empty places.
func validPKeys(pkeys []mad.PKey) []mad.PKey {
	return slices.DeleteFunc(slices.Sorted(slices.Values(pkeys)), func(p mad.PKey) bool { return p.Partition() == 0 })
}

func (all facts) addPort(was *mad.PortInfoRecord) {
	all[factName{attr: mad.AttrPortInfoRecord, at: jack{was.LID, was.Port}}] = fact{
		mad.NewRequest(mad.GetTable, mad.AttrPortInfoRecord, mad.RecordLID|portInfoPort, mad.PortInfoRecord{LID: was.LID, Port: was.Port}.Append(nil)),
		hasRecord(mad.ParsePortInfoRecord, func(is mad.PortInfoRecord) bool {
			return is.Port == was.Port && is.Link == was.Link && (is.Capabilities^was.Capabilities)&pathCapabilities == 0 && is.Capabilities2 == was.Capabilities2
		}),
	}
}

func (all facts) addRoute(out jack, to mad.LID) {
	block := mad.LFTRecord{LID: out.lid, Block: uint16(to / mad.LFTBlockSize)}
	all[factName{mad.AttrLFTRecord, out, to}] = fact{
		mad.NewRequest(mad.GetTable, mad.AttrLFTRecord, mad.RecordLID|mad.RecordBlock, block.Append(nil)),
		hasRecord(mad.ParseLFTRecord, func(is mad.LFTRecord) bool {
			return is.Block == block.Block && is.Ports[to%mad.LFTBlockSize] == out.port
		}),
	}
}

func hasRecord[T any](parse func([]byte) (T, error), wanted func(T) bool) func(mad.Message) bool {
	return func(resp mad.Message) bool {
		for b := range resp.Records() {
			if record, err := parse(b); err == nil && wanted(record) {
				return true
			}
		}
		return false
	}
}
