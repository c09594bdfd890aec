package watch

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// What OpenSM spends on a query, and on each record of a table.
const (
	queryCost  = 20 * time.Microsecond
	recordCost = 700 * time.Nanosecond
)

const (
	getTimeout   = 500 * time.Millisecond
	getRetries   = 5 // so a Get is awaited for about 5 s
	tableTimeout = 2 * time.Second
	parallelGets = 8
)

// source is the SA, and what the poller has learned about asking it.
type source struct {
	client *sa.Client
	info   atomic.Pointer[port.Info]
	key    atomic.Uint64 // the SA key, if one is known and the SA takes it
	// guarded means that the SA ignores the master's query for the SM, as a hardened one does
	// without its key. It then gets only queries that any port may send.
	guarded atomic.Bool
}

func newSource(p port.Port) (*source, error) {
	cfg := sa.DefaultConfig()
	cfg.Timeout, cfg.Retries, cfg.Window = getTimeout, getRetries, 64
	client, err := sa.New(p, cfg)
	if err != nil {
		return nil, err
	}
	s := &source{client: client}
	s.info.Store(new(port.Info))
	return s, nil
}

// session adds up what some queries cost the SA.
type session struct {
	*source
	spent atomic.Int64
}

func (s *session) cost() time.Duration { return time.Duration(s.spent.Load()) }

// ask returns the records of the SA's answer, of which there are none if it has none.
// Those of a cut table come with sa.ErrCut.
func (s *session) ask(ctx context.Context, req mad.Message, o sa.Options) ([][]byte, error) {
	o.Alone = true // a query that is already under way may be from before the change
	resp, err := s.client.DoWith(ctx, req, o)
	s.spent.Add(int64(queryCost))
	if resp == nil {
		return nil, fmt.Errorf("%v: %w", req.Attr(), err)
	}
	if status := resp.Status(); status != mad.StatusOK && status != mad.StatusNoRecords && status != mad.StatusInvalidGID {
		return nil, fmt.Errorf("%v: %w", req.Attr(), sa.StatusError{Status: status})
	}
	var records [][]byte
	for r := range resp.Records() {
		records = append(records, r)
	}
	s.spent.Add(int64(len(records)) * int64(recordCost))
	return records, err
}

// parsed returns the records of the answer to a request that bears the SA key.
func parsed[T any](ctx context.Context, s *session, req mad.Message, parse func([]byte) (T, error)) (all []T, err error) {
	var o sa.Options
	if req.Method() == mad.GetTable {
		o.Timeout, o.Retries = tableTimeout, 1
	}
	req.SetSMKey(s.key.Load())
	records, err := s.ask(ctx, req, o)
	all = slices.Grow(all, len(records))
	for _, b := range records {
		record, err := parse(b)
		if err != nil {
			return nil, err
		}
		all = append(all, record)
	}
	return all, err
}

func wholeTable(attr mad.Attr) mad.Message { return mad.NewRequest(mad.GetTable, attr, 0, nil) }

// path returns the SA's one path for a query, which is the zero record if there is none.
func (s *session) path(ctx context.Context, mask mad.Mask, q mad.PathRecord) (mad.PathRecord, error) {
	q.NumbPath = 1
	records, err := s.ask(ctx, mad.NewRequest(mad.Get, mad.AttrPathRecord, mask|mad.PathNumbPath, q.Append(nil)), sa.Options{})
	if len(records) == 0 {
		return mad.PathRecord{}, err
	}
	return mad.ParsePathRecord(records[0])
}

// pathToLID returns the path from the master's port to a LID.
func (s *session) pathToLID(ctx context.Context, lid mad.LID) (mad.PathRecord, error) {
	return s.path(ctx, mad.PathSLID|mad.PathDLID, mad.PathRecord{SLID: s.info.Load().LID, DLID: lid})
}

// pathToGUID returns the path from the master's port to another.
func (s *session) pathToGUID(ctx context.Context, guid mad.GUID) (mad.PathRecord, error) {
	own := s.info.Load().GID
	return s.path(ctx, mad.PathSGID|mad.PathDGID, mad.PathRecord{SGID: own, DGID: mad.NewGID(own.Prefix(), guid)})
}

// node returns what the SA tells of the port with a path, which may be no more than its GUID and LID.
func (s *session) node(ctx context.Context, path mad.PathRecord) mad.NodeRecord {
	if !s.guarded.Load() {
		req := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: path.DLID}.Append(nil))
		if nodes, _ := parsed(ctx, s, req, mad.ParseNodeRecord); len(nodes) == 1 && nodes[0].PortGUID == path.DGID.GUID() {
			return nodes[0]
		}
	}
	return mad.NodeRecord{LID: path.DLID, PortGUID: path.DGID.GUID()}
}

// askEach returns the result for each input, with a few queries in flight at a time.
func askEach[In, Out any](ctx context.Context, inputs []In, ask func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(inputs))
	g, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(parallelGets, len(inputs)) {
		g.Go(func() (err error) {
			for i := taken.Add(1) - 1; i < int64(len(inputs)) && err == nil; i = taken.Add(1) - 1 {
				if err = ctx.Err(); err == nil {
					results[i], err = ask(ctx, inputs[i])
				}
			}
			return err
		})
	}
	return results, g.Wait()
}
