package watch

import (
	"context"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// The layout of a GUIDInfoRecord: a LID, a block number, and a block of 8 GUIDs.
const (
	guidInfoSize  = 72
	guidsOffset   = 8
	byLIDAndBlock = 3
	maxGUIDBlocks = 32
)

// aliasSurvey names the ports whose alias GUIDs changed, which takes no sweep.
type aliasSurvey struct {
	trigger
	directory *directory
	ledger    *ledger.Ledger
	aliases   traits
}

func (v *aliasSurvey) run(ctx context.Context, s *session) error {
	if len(v.directory.list().ports) == 0 {
		return nil // the first listing asks again
	}
	if s.guarded.Load() {
		v.ledger.SetLimit(topicAliases, errGuarded.Error())
		return nil
	}
	records, err := v.read(ctx, s)
	if err != nil {
		return err
	}
	aliases := traits{}
	for _, b := range records {
		guids := b[guidsOffset:guidInfoSize]
		if b[2] == 0 {
			guids = guids[8:] // the port's own
		}
		for guid := range slices.Chunk(guids, 8) {
			if be.Uint64(guid) != 0 {
				aliases[mad.LID(be.Uint16(b))] += string(guid)
			}
		}
	}
	v.directory.name("a port's alias GUIDs changed", aliases.different(v.aliases)...)
	v.aliases = aliases
	v.ledger.SetLimit(topicAliases, "")
	return nil
}

// read returns all GUIDInfoRecords. Where tables do not arrive whole, it asks for each.
func (v *aliasSurvey) read(ctx context.Context, s *session) ([][]byte, error) {
	l := v.directory.list()
	if l.noTables == nil {
		return s.table(ctx, attrGUIDInfo, guidInfoSize)
	}
	blocks, err := askEach(ctx, l.hosts(), func(ctx context.Context, p endPort) (blocks [][]byte, err error) {
		for block := range byte(maxGUIDBlocks) {
			req := s.trusted(mad.Get, attrGUIDInfo, byLIDAndBlock, append(be.AppendUint16(nil, uint16(p.lid)), block))
			records, err := s.ask(ctx, req, sa.Options{})
			if len(records) == 0 || len(records[0]) < guidInfoSize {
				return blocks, err
			}
			blocks = append(blocks, records[0])
		}
		return blocks, nil
	})
	return slices.Concat(blocks...), err
}
