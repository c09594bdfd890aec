package watch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// The SA's attributes that only the master reads.
const (
	attrPortInfo   mad.Attr = 0x12
	attrSwitchInfo mad.Attr = 0x14
	attrLFT        mad.Attr = 0x15
	attrSMInfo     mad.Attr = 0x18
	attrLink       mad.Attr = 0x20
	attrGUIDInfo   mad.Attr = 0x30
	attrPKeyTable  mad.Attr = 0x33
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

// session is one run of a survey. It adds up what that costs the SA.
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

// trusted returns a request that bears the SA key, if there is one.
func (s *source) trusted(method mad.Method, attr mad.Attr, mask mad.Mask, record []byte) mad.Message {
	req := mad.NewRequest(method, attr, mask, record)
	req.SetSMKey(s.key.Load())
	return req
}

var errGuarded = errors.New("the SA gives its tables only for its key: put sa_key in the file of --opensm-config")

// table returns all records of an attribute, each at least size bytes long.
func (s *session) table(ctx context.Context, attr mad.Attr, size int) ([][]byte, error) {
	if s.guarded.Load() {
		return nil, errGuarded
	}
	records, err := s.ask(ctx, s.trusted(mad.GetTable, attr, 0, nil), sa.Options{Timeout: tableTimeout, Retries: 1})
	if len(records) > 0 && len(records[0]) < size {
		return nil, fmt.Errorf("%v: the records have %d bytes, not %d", attr, len(records[0]), size)
	}
	return records, err
}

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

// askEach returns the result for each input, with a few queries in flight at a time.
func askEach[In, Out any](ctx context.Context, inputs []In, ask func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(inputs))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelGets)
	for i, in := range inputs {
		g.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				results[i], err = ask(ctx, in)
			}
			return err
		})
	}
	return results, g.Wait()
}
