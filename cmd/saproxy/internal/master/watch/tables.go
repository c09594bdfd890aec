package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	scanGap       = 64 // unused LIDs past the highest known one that end a scan
	tableRetry    = 10 * time.Minute
	maxGUIDBlocks = 32

	keyFix   = "put the SM's sa_key in the file of --opensm-config"
	tableFix = "let the SA give whole tables to the master's port; under a plain ibsim it cannot"
)

var noKey = ledger.Limit{Why: "the SA gives this table only for its key", Fix: keyFix}

// tableReader reads the tables of the ports, and remembers which the SA does not give.
type tableReader map[mad.Attr]refusal

type refusal struct {
	failures int
	limit    ledger.Limit
	until    time.Time
}

// try runs what reads a table. A limit says that the SA keeps failing to give it, and an error
// that it did so this once.
func (t tableReader) try(ctx context.Context, s *session, attr mad.Attr, read func() error) (ledger.Limit, error) {
	r := t[attr]
	if s.guarded.Load() || attr == mad.AttrPKeyTableRecord && s.key.Load() == 0 {
		return noKey, nil
	} else if time.Now().Before(r.until) {
		return r.limit, nil
	}
	err := read()
	if err == nil {
		delete(t, attr)
		return ledger.Limit{}, nil
	}
	if _, away := s.pathToLID(ctx, s.info.Load().LID); away == nil { // so the fault is the table's
		r.failures++
	}
	if r.failures >= maxFailures || errors.Is(err, sa.ErrCut) {
		r.limit = ledger.Limit{Why: fmt.Sprint("tables do not arrive whole: ", err), Fix: tableFix}
		r.until, err = time.Now().Add(tableRetry), nil
	}
	t[attr] = r
	return r.limit, err
}

// table tries to read all records of an attribute.
func table[T any](ctx context.Context, s *session, t tableReader, attr mad.Attr, parse func([]byte) (T, error)) (all []T, limit ledger.Limit, err error) {
	limit, err = t.try(ctx, s, attr, func() error {
		records, err := parsed(ctx, s, wholeTable(attr), parse)
		if err == nil {
			all = records
		}
		return err
	})
	return all, limit, err
}

// read fills in the Ports, PortInfos and Links of r. Known are the ports of the reading before.
func (t tableReader) read(ctx context.Context, s *session, r *Reading, known []Port) (err error) {
	nodes, noNodes, err := table(ctx, s, t, mad.AttrNodeRecord, mad.ParseNodeRecord)
	if err != nil {
		return err
	}
	if !noNodes.None() {
		r.noLinks, r.noPKeys = noNodes, noNodes
		if r.Ports, err = scan(ctx, s, known); err != nil {
			return err
		}
		r.noAliases = limitIf(s.guarded.Load(), noKey)
		return r.askForAliases(ctx, s)
	}
	for _, n := range nodes {
		if n.LID.IsUnicast() {
			r.Ports = append(r.Ports, Port{NodeRecord: n})
		}
	}
	slices.SortFunc(r.Ports, byLID)

	pkeys, noPKeys, err := table(ctx, s, t, mad.AttrPKeyTableRecord, mad.ParsePKeyTableRecord)
	if err != nil {
		return err
	}
	guids, noAliases, err := table(ctx, s, t, mad.AttrGUIDInfoRecord, mad.ParseGUIDInfoRecord)
	if err != nil {
		return err
	}
	r.noPKeys, r.noAliases = noPKeys, noAliases
	if r.PortInfos, r.noLinks, err = table(ctx, s, t, mad.AttrPortInfoRecord, mad.ParsePortInfoRecord); err == nil && r.noLinks.None() {
		r.Links, r.noLinks, err = table(ctx, s, t, mad.AttrLinkRecord, mad.ParseLinkRecord)
	}
	for _, info := range r.PortInfos {
		if p := r.endPort(info.LID, info.Port); p != nil {
			p.Info = info
		}
	}
	for _, block := range pkeys {
		if p := r.endPort(block.LID, block.Port); p != nil {
			p.PKeys = appendIf(p.PKeys, block.PKeys[:], func(k mad.PKey) bool { return k.Partition() != 0 })
		}
	}
	r.addAliases(guids)
	return err
}

func byLID(a, b Port) int { return cmp.Compare(a.LID, b.LID) }

// endPort returns the port with a base LID, unless the number is that of a switch's outer port.
func (r *Reading) endPort(lid mad.LID, number uint8) *Port {
	i, found := slices.BinarySearchFunc(r.Ports, lid, func(p Port, lid mad.LID) int { return cmp.Compare(p.LID, lid) })
	if !found || r.Ports[i].Type == mad.NodeSwitch && number != 0 {
		return nil
	}
	return &r.Ports[i]
}

func (r *Reading) addAliases(blocks []mad.GUIDInfoRecord) {
	for _, block := range blocks {
		if p := r.endPort(block.LID, 0); p != nil {
			p.Aliases = appendIf(p.Aliases, block.GUIDs[:], func(g mad.GUID) bool { return g != 0 && g != p.PortGUID })
		}
	}
}

func appendIf[T any](to, from []T, wanted func(T) bool) []T {
	for _, v := range from {
		if wanted(v) {
			to = append(to, v)
		}
	}
	return to
}

// askForAliases asks for each port's GUIDs, a block at a time.
func (r *Reading) askForAliases(ctx context.Context, s *session) error {
	if !r.noAliases.None() {
		return nil
	}
	blocks, err := askEach(ctx, r.Ports, func(ctx context.Context, p Port) (blocks []mad.GUIDInfoRecord, err error) {
		for n := uint8(0); n < maxGUIDBlocks && len(blocks) == int(n) && err == nil && p.Type != mad.NodeSwitch; n++ {
			req := mad.NewRequest(mad.Get, mad.AttrGUIDInfoRecord, mad.RecordLID|mad.RecordBlock, mad.GUIDInfoRecord{LID: p.LID, Block: n}.Append(nil))
			var block []mad.GUIDInfoRecord
			block, err = parsed(ctx, s, req, mad.ParseGUIDInfoRecord)
			blocks = append(blocks, block...)
		}
		return blocks, err
	})
	r.addAliases(slices.Concat(blocks...))
	return err
}

// scan finds the ports without a table, by asking for the path to each LID.
func scan(ctx context.Context, s *session, known []Port) (ports []Port, err error) {
	info := s.info.Load()
	top := max(info.LID, info.SMLID)
	if len(known) > 0 {
		top = max(top, known[len(known)-1].LID)
	}
	if !s.guarded.Load() { // the first record tells the highest LID, so a cut table will do
		req := wholeTable(mad.AttrSwitchInfoRecord)
		req.SetSMKey(s.key.Load())
		if records, _ := s.ask(ctx, req, sa.Options{Retries: -1}); len(records) > 0 {
			first, _ := mad.ParseSwitchInfoRecord(records[0])
			top = max(top, first.Top)
		}
	}
	var paths []mad.PathRecord
	found := map[mad.GUID]bool{}
	add := func(more []mad.PathRecord, err error) error {
		for _, p := range more {
			if guid := p.DGID.GUID(); p.DLID != 0 && !found[guid] { // with an LMC, the lowest LID comes first
				paths, found[guid], top = append(paths, p), true, max(top, p.DLID)
			}
		}
		return err
	}
	for next := mad.LID(1); next.IsUnicast() && int(next) <= int(top)+scanGap<<info.LMC; {
		var lids []mad.LID
		for ; len(lids) < scanGap && next.IsUnicast(); next++ {
			lids = append(lids, next)
		}
		if err := add(askEach(ctx, lids, s.pathToLID)); err != nil {
			return nil, err
		}
	}
	// A port that is missing may have moved to a LID beyond the scan.
	missing := slices.DeleteFunc(slices.Clone(known), func(p Port) bool { return found[p.PortGUID] })
	if err := add(askEach(ctx, missing, func(ctx context.Context, p Port) (mad.PathRecord, error) { return s.pathToGUID(ctx, p.PortGUID) })); err != nil {
		return nil, err
	}
	before := (&Reading{Ports: known}).byGUID()
	ports, err = askEach(ctx, paths, func(ctx context.Context, path mad.PathRecord) (Port, error) {
		if p := before[path.DGID.GUID()]; p != nil && p.LID == path.DLID {
			return Port{NodeRecord: p.NodeRecord, scanned: path}, nil
		}
		return Port{NodeRecord: s.node(ctx, path), scanned: path}, nil
	})
	slices.SortFunc(ports, byLID)
	return ports, err
}
