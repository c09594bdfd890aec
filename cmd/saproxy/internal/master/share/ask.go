package share

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// What OpenSM spends on a query, and with QoS on, on each path of a table.
const (
	queryCost  = 20 * time.Microsecond
	recordCost = 3 * time.Microsecond
)

const (
	parallelQueries = 8
	queryTimeout    = 5 * time.Second // a second try costs the SA a whole table again
)

// meter asks the SA, and adds up what that costs it. It is safe for concurrent use.
type meter struct {
	watcher          Watcher
	queries, records atomic.Uint64
}

func (m *meter) cost() time.Duration {
	return time.Duration(m.queries.Load())*queryCost + time.Duration(m.records.Load())*recordCost
}

// ask returns the SA's response, which has no records if the SA found none.
func (m *meter) ask(ctx context.Context, req mad.Message) (mad.Message, error) {
	m.queries.Add(1)
	resp, err := m.watcher.Ask(ctx, req, sa.Options{Timeout: queryTimeout, Retries: 1})
	if err != nil {
		return nil, fmt.Errorf("%v: %w", req.Attr(), err)
	}
	if status := resp.Status(); status != mad.StatusOK && status != mad.StatusNoRecords && status != mad.StatusInvalidGID {
		return nil, fmt.Errorf("%v: %w", req.Attr(), sa.StatusError{Status: status})
	}
	for range resp.Records() {
		m.records.Add(1)
	}
	return resp, nil
}

// each calls f for the numbers up to n, a few at a time, until one fails.
func each(ctx context.Context, n int, f func(ctx context.Context, i int) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelQueries)
	for i := range n {
		g.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return f(ctx, i)
		})
	}
	return g.Wait()
}

// answer is a PathRecord without the GUIDs and LIDs of its ends. It is all zero where the SA has
// no path, or one that other pairs cannot take for theirs.
type answer [mad.PathRecordSize]byte

// answerOf returns the answer in a record of the path between two hosts.
func answerOf(record []byte, from, to *host) (a answer) {
	p, err := mad.ParsePathRecord(record)
	if err != nil || p.SGID != from.gid() || p.DGID != to.gid() || p.SLID != from.LID || p.DLID != to.LID || !p.Reversible || p.HopLimit > 1 {
		return a
	}
	p.SGID, p.DGID, p.SLID, p.DLID = mad.NewGID(p.SGID.Prefix(), 0), mad.NewGID(p.DGID.Prefix(), 0), 0, 0
	return answer(p.Append(nil))
}

func (a answer) String() string {
	if a == (answer{}) {
		return "no path"
	}
	p, _ := mad.ParsePathRecord(a[:])
	return fmt.Sprintf("P_Key %v, SL %d, MTU %v, rate %v, lifetime %d", p.PKey, p.SL, p.MTU, p.Rate, p.Life)
}

func template(shape mad.TableShape) mad.PathRecord {
	return mad.PathRecord{
		ServiceID: shape.ServiceID, PKey: shape.PKey, QoSClass: shape.QoSClass, TClass: shape.TClass,
		NumbPath: shape.NumbPath, Reversible: shape.Reversible,
	}
}

// paths returns the SA's answer to the Get of a shape for each pair.
func (m *meter) paths(ctx context.Context, f *fabric, shape mad.TableShape, pairs []pair) ([]answer, error) {
	answers := make([]answer, len(pairs))
	return answers, each(ctx, len(pairs), func(ctx context.Context, i int) error {
		from, to, q := &f.hosts[pairs[i].from], &f.hosts[pairs[i].to], template(shape)
		q.SGID, q.DGID = from.gid(), to.gid()
		resp, err := m.ask(ctx, mad.NewRequest(mad.Get, mad.AttrPathRecord, shape.Mask, q.Append(nil)))
		if err == nil && resp.Status() == mad.StatusOK && resp.Mask() == shape.Mask {
			answers[i] = answerOf(resp.Data(), from, to)
		}
		return err
	})
}

// line returns the SA's answers for one host as the source of all pairs, or with mad.PathDGID
// as their destination. They are in the order of the other ends.
func (m *meter) line(ctx context.Context, f *fabric, shape mad.TableShape, h int, as mad.Mask) ([]answer, error) {
	q := template(shape)
	q.SGID, q.DGID, q.NumbPath = f.hosts[h].gid(), f.hosts[h].gid(), 1
	mask := shape.Mask&^(mad.PathSGID|mad.PathDGID) | as | mad.PathNumbPath
	resp, err := m.ask(ctx, mad.NewRequest(mad.GetTable, mad.AttrPathRecord, mask, q.Append(nil)))
	if err != nil {
		return nil, err
	}
	answers := make([]answer, len(f.hosts))
	for record := range resp.Records() {
		p, _ := mad.ParsePathRecord(record)
		from, fromKnown := f.hostAt(p.SLID)
		to, toKnown := f.hostAt(p.DLID)
		other := to
		if as == mad.PathDGID {
			other = from
		}
		if fromKnown && toKnown && answers[other] == (answer{}) { // an alias GUID has a record too
			answers[other] = answerOf(record, &f.hosts[from], &f.hosts[to])
		}
	}
	return answers, nil
}
