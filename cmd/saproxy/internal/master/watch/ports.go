package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	scanGap     = 64 // unused LIDs past the highest known one that end a scan
	tableRetry  = 10 * time.Minute
	maxTimeouts = 3 // of the table of nodes in a row, before LIDs are scanned instead
)

// portSurvey lists the ports, and names those that came, left, or changed their LID or
// partitions without a notice.
type portSurvey struct {
	trigger
	directory *directory
	ledger    *ledger.Ledger
	first     []trigger   // the surveys that wait for the first listing
	filesSeen atomic.Bool // so that every change of a partition shows as an edit

	owners, details, pkeys traits
	timeouts               int
	noTables               error
	tableDue               time.Time
}

func (v *portSurvey) run(ctx context.Context, s *session) error {
	ports, details, err := v.list(ctx, s)
	if err != nil {
		return err
	}
	slices.SortFunc(ports, func(a, b endPort) int { return cmp.Compare(a.lid, b.lid) })
	owners := traits{}
	for _, p := range ports {
		owners[p.lid] = string(be.AppendUint64(nil, uint64(p.guid)))
	}
	before := v.directory.list()
	sameWay := v.owners != nil && (before.noTables == nil) == (v.noTables == nil)
	changed := owners.different(v.owners)
	if sameWay {
		changed = append(changed, details.altered(v.details)...)
	}
	v.owners, v.details = owners, details
	now := listing{ports, v.noTables}
	v.directory.setListing(now)
	v.directory.name("the table of ports changed", changed...)
	v.ledger.SetLimit(topicPorts, "")
	v.ledger.Update(func(s *ledger.State) { s.Ports = len(ports) })
	if !sameWay {
		for _, t := range v.first {
			t.pull()
		}
	}
	return v.comparePartitions(ctx, s, now)
}

// list returns the ports, and what else its way of finding them tells of each.
func (v *portSurvey) list(ctx context.Context, s *session) ([]endPort, traits, error) {
	if time.Now().Before(v.tableDue) {
		return v.scan(ctx, s)
	}
	records, err := s.table(ctx, mad.AttrNodeRecord, mad.NodeRecordSize)
	_, refused := errors.AsType[sa.StatusError](err)
	if errors.Is(err, sa.ErrTimeout) {
		v.timeouts++
	}
	switch {
	case refused || errors.Is(err, sa.ErrCut) || errors.Is(err, errGuarded) || err != nil && v.timeouts >= maxTimeouts:
		v.noTables = err
		ports, details, err := v.scan(ctx, s)
		if err == nil { // so the SA is there, and the fault is the table's
			v.tableDue, v.timeouts = time.Now().Add(tableRetry), 0
		}
		return ports, details, err
	case err != nil:
		return nil, nil, err
	}
	v.noTables, v.timeouts = nil, 0
	var ports []endPort
	details := traits{}
	for _, b := range records {
		if node, _ := mad.ParseNodeRecord(b); node.LID.IsUnicast() {
			ports = append(ports, endPort{node.PortGUID, node.LID, node.Type == mad.NodeSwitch})
			details[node.LID] = node.Description
		}
	}
	return ports, details, nil
}

// scan finds the ports without a table, by asking for the path to each LID.
func (v *portSurvey) scan(ctx context.Context, s *session) ([]endPort, traits, error) {
	info, known := s.info.Load(), v.directory.list().ports
	top := max(info.LID, info.SMLID, forwardingTop(ctx, s))
	if len(known) > 0 {
		top = max(top, known[len(known)-1].lid)
	}
	var ports []endPort
	details, found := traits{}, map[mad.GUID]bool{}
	add := func(paths []mad.PathRecord) {
		for _, p := range paths {
			if guid := p.DGID.GUID(); p.DLID != 0 && !found[guid] { // with an LMC, the lowest LID comes first
				ports, found[guid], top = append(ports, endPort{guid: guid, lid: p.DLID}), true, max(top, p.DLID)
				details[p.DLID] = fmt.Sprint(p.MTU, p.Rate)
			}
		}
	}
	for next := mad.LID(1); next.IsUnicast() && int(next) <= int(top)+scanGap<<info.LMC; {
		var lids []mad.LID
		for ; len(lids) < scanGap && next.IsUnicast(); next++ {
			lids = append(lids, next)
		}
		paths, err := askEach(ctx, lids, s.pathToLID)
		if err != nil {
			return nil, nil, err
		}
		add(paths)
	}
	// A port that is missing may have moved to a LID beyond the scan.
	missing := slices.DeleteFunc(slices.Clone(known), func(p endPort) bool { return found[p.guid] })
	paths, err := askEach(ctx, missing, func(ctx context.Context, p endPort) (mad.PathRecord, error) { return s.pathToGUID(ctx, p.guid) })
	add(paths)
	return ports, details, err
}

// forwardingTop returns the highest LID that a switch forwards, or 0 if the SA does not
// say. The first record tells, so a cut table will do.
func forwardingTop(ctx context.Context, s *session) mad.LID {
	const offset = 10
	if s.guarded.Load() {
		return 0
	}
	records, _ := s.ask(ctx, s.trusted(mad.GetTable, attrSwitchInfo, 0, nil), sa.Options{Retries: -1})
	if len(records) == 0 || len(records[0]) < offset+2 {
		return 0
	}
	return mad.LID(be.Uint16(records[0][offset:]))
}

// comparePartitions names the hosts whose P_Key tables changed. The files cannot stand in for
// that: they do not show when OpenSM reads them.
func (v *portSurvey) comparePartitions(ctx context.Context, s *session, l listing) error {
	const header, size = 8, 72
	limit := ""
	switch {
	case (l.noTables != nil || s.key.Load() == 0) && v.filesSeen.Load():
		v.pkeys = nil
	case l.noTables != nil || s.key.Load() == 0:
		v.pkeys, limit = nil, "they show only in OpenSM's files, or in whole tables with the SA key"
	default:
		records, err := s.table(ctx, attrPKeyTable, size)
		if err != nil {
			v.ledger.SetLimit(topicPartitions, err.Error())
			return err
		}
		pkeys := traits{}
		for _, p := range l.hosts() {
			pkeys[p.lid] = ""
		}
		for _, b := range records {
			if blocks, ok := pkeys[mad.LID(be.Uint16(b))]; ok {
				pkeys[mad.LID(be.Uint16(b))] = blocks + string(b[header:size])
			}
		}
		v.directory.name("a port's partitions changed", pkeys.altered(v.pkeys)...)
		v.pkeys = pkeys
	}
	v.ledger.SetLimit(topicPartitions, limit)
	return nil
}
