package share

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
)

const (
	// secondLook is how long after a difference both pairs are asked for again. By then the
	// watcher knows of a sweep or an edit that may explain it.
	secondLook = 2 * time.Second
	// spotChecks is the number of random pairs that audit a new table, and one whose rows would fill OpenSM's log.
	spotChecks = 64
)

var errSweeping = errors.New("the SM is sweeping")

// errAnswerChanged means that the pair which gave a kind its answer now gets another.
var errAnswerChanged = errors.New("a shared path is no longer the SA's")

// mismatchError is two pairs of one kind to which the SA gives different paths.
type mismatchError struct {
	pairs   [2][2]mad.LID
	answers [2]answer
}

func (e mismatchError) Error() string {
	return fmt.Sprintf("the audit found different paths where one was expected: from LID %d to %d %v, and from LID %d to %d %v",
		e.pairs[0][0], e.pairs[0][1], e.answers[0], e.pairs[1][0], e.pairs[1][1], e.answers[1])
}

// inquiry is a run of queries on behalf of one edition, which make its tables or audit them.
type inquiry struct {
	meter
	edition  *edition
	ledger   *ledger.Ledger
	compared int // pairs, with the answer of their kind
}

func (q *inquiry) usable() func(h int) bool {
	return q.edition.current(q.ledger.Since(q.edition.reading.Position))
}

// calmly runs ask, and fails unless the SM neither swept meanwhile nor has a reason to answer
// otherwise than at the reading.
func (q *inquiry) calmly(ask func() error) error {
	before, sweeping := q.watcher.Sweeping()
	if sweeping {
		return errSweeping
	}
	if err := ask(); err != nil {
		return err
	}
	if after, sweeping := q.watcher.Sweeping(); sweeping || after != before {
		return errSweeping
	}
	if obstacle(q.ledger, q.watcher.Reading()) != "" || !q.ledger.Reaches(q.edition.reading.Position) {
		return errMoved
	}
	return nil
}

// soundAnswers returns the SA's answers for pairs that were still of their kinds afterwards.
func (q *inquiry) soundAnswers(ctx context.Context, shape mad.TableShape, pairs []pair) (answers []answer, err error) {
	err = q.calmly(func() (err error) {
		if answers, err = q.paths(ctx, q.edition.fabric, shape, pairs); err != nil {
			return err
		}
		return q.recheck(ctx, q.edition.fabric, pairs)
	})
	usable := q.usable()
	if err == nil && slices.ContainsFunc(pairs, func(p pair) bool { return !usable(p.from) || !usable(p.to) }) {
		return nil, errMoved
	}
	return answers, err
}

// makePaths asks for one pair of each kind that a source has, and checks others against it.
func (q *inquiry) makePaths(ctx context.Context, wanted question) (*table, error) {
	k := q.edition.layoutsOf(partitionOf(wanted.shape)).kinds
	t := &table{question: wanted, answers: make([]answer, len(k.columns)), samples: k.samples(wanted.source, q.usable())}
	var firsts, others []pair
	for _, pairs := range t.samples {
		if len(pairs) > 0 {
			firsts, others = append(firsts, pairs[0]), append(others, pairs[1:]...)
		}
	}
	answers, err := q.soundAnswers(ctx, t.shape, firsts)
	if err != nil {
		return nil, err
	}
	for i, p := range firsts {
		t.answers[k.column(p)] = answers[i]
	}
	if err := q.auditPairs(ctx, k, t, append(others, spotPairs(k, t)...)); err != nil {
		return nil, err
	}
	var records []byte
	for _, a := range t.answers[1:] {
		records = append(records, a[:]...)
	}
	t.records = q.edition.shelf.put(mad.PackRecords(records))
	return t, nil
}

// makeNodes asks for all NodeRecords. They are passed on as they come.
func (q *inquiry) makeNodes(ctx context.Context, wanted question) (*table, error) {
	t := &table{question: wanted, position: q.ledger.Position()}
	var resp mad.Message
	err := q.calmly(func() (err error) {
		resp, err = q.ask(ctx, mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil))
		return err
	})
	if err == nil && resp.Status() == mad.StatusOK && resp.Stride() == (mad.NodeRecordSize+7)&^7 {
		t.records = q.edition.shelf.put(mad.PackRecords(resp.Data()))
	}
	return t, err
}

// audit compares the SA's paths from one source of a table to all hosts, and from all hosts to it.
func (q *inquiry) audit(ctx context.Context, t *table) error {
	p := partitionOf(t.shape)
	k := q.edition.layoutsOf(p).kinds
	if p != defaultPartition && p != anyPartition { // OpenSM would log an error for each port outside it
		return q.auditPairs(ctx, k, t, spotPairs(k, t))
	}
	h := oneOf(k.sources[t.source])
	row, err := q.line(ctx, k.fabric, t.shape, h, mad.PathSGID)
	if err != nil {
		return err
	}
	usable := q.usable()
	for to, got := range row {
		if err := q.compare(ctx, k, t, pair{h, to}, got, usable); err != nil {
			return err
		}
	}
	column, err := q.line(ctx, k.fabric, t.shape, h, mad.PathDGID)
	if err != nil {
		return err
	}
	usable = q.usable()
	for _, t := range slices.DeleteFunc(q.edition.pathTables(), func(other *table) bool { return other.shape != t.shape }) {
		for _, from := range k.sources[t.source] {
			if err := q.compare(ctx, k, t, pair{from, h}, column[from], usable); err != nil {
				return err
			}
		}
	}
	return nil
}

// spotPairs returns some random pairs for which a table has a path.
func spotPairs(k *kinds, t *table) (pairs []pair) {
	for range spotChecks {
		if p := (pair{oneOf(k.sources[t.source]), oneOf(k.members)}); t.answers[k.column(p)] != (answer{}) {
			pairs = append(pairs, p)
		}
	}
	return pairs
}

func oneOf[T any](from []T) T { return from[rand.N(len(from))] }

func (q *inquiry) auditPairs(ctx context.Context, k *kinds, t *table, pairs []pair) error {
	answers, err := q.paths(ctx, k.fabric, t.shape, pairs)
	usable := q.usable()
	for i := 0; i < len(pairs) && err == nil; i++ {
		err = q.compare(ctx, k, t, pairs[i], answers[i], usable)
	}
	return err
}

// compare holds the SA's answer for a pair against the one that a node would be given, if any.
func (q *inquiry) compare(ctx context.Context, k *kinds, t *table, p pair, got answer, usable func(int) bool) error {
	column := k.column(p)
	shared := t.answers[column]
	if shared == (answer{}) || !usable(p.from) || !usable(p.to) {
		return nil
	}
	if q.compared++; got == shared {
		return nil
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(secondLook):
	}
	sample := t.samples[column][0]
	again, err := q.soundAnswers(ctx, t.shape, []pair{p, sample})
	switch {
	case err != nil:
		return err
	case again[0] != again[1]:
		lids := func(p pair) [2]mad.LID { return [2]mad.LID{k.hosts[p.from].LID, k.hosts[p.to].LID} }
		return mismatchError{[2][2]mad.LID{lids(p), lids(sample)}, [2]answer(again)}
	case again[0] != shared:
		return errAnswerChanged
	}
	return errMoved // and back, so the rest of what the SA said then is of no use
}
