// Package share lets a master share tables of paths, so that they do not cost the SA the square
// of the fabric. OpenSM's answer depends only on the query's shape, the class of each end, and
// the narrowest link between them: the pair's kind. So the master asks for one pair of each kind,
// and nodes put their own addresses into that answer. It never works a path out.
//
// A fabric has the routes of one reading, kinds sorts its pairs, and an edition holds all that is
// shared on the strength of it. An inquiry asks the SA for answers, and audits them.
package share

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/watch"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// The steady audit rests for so many times what it cost the SA.
	auditRest   = 5000
	auditPeriod = 30 * time.Second // at least

	// The tables that nodes wish for may take wishBurst of the SA's time, and then one part in wishShare.
	wishBurst = 4 * time.Second
	wishShare = 200
)

// Watcher is the part of a watch.Watcher that sharing rests on.
type Watcher interface {
	Reading() *watch.Reading
	Reread()
	Sweeping() (ended int, underWay bool)
	Ask(context.Context, mad.Message, sa.Options) (mad.Message, error)
}

// Status is the state of sharing.
type Status struct {
	Off string `json:"off,omitempty"` // why nothing is shared now
	// Ended is set once an audit has found a mismatch, after which nothing is shared again.
	Ended bool `json:"ended"`

	Kinds   int     `json:"kinds"`   // that have an answer, in all tables
	Tables  int     `json:"tables"`  // one for each shape and class of source that was wanted
	Covered float64 `json:"covered"` // the share of all pairs of hosts that fit a kind, in the default partition

	Editions  uint64    `json:"editions"`
	Audited   uint64    `json:"audited"` // paths that were compared with the SA's
	LastAudit time.Time `json:"last_audit,omitzero"`
	Records   uint64    `json:"records"` // that sharing has cost the SA
}

// Sharer shares the tables of one fabric. Its methods are safe for concurrent use.
type Sharer struct {
	watcher Watcher
	ledger  *ledger.Ledger
	log     *slog.Logger

	current atomic.Pointer[edition] // nil while there is none
	former  atomic.Pointer[shelf]   // of the edition before
	wishes  chan wish
	budget  *rate.Limiter // in microseconds of the SA's time

	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex // also held to change current
	status Status
}

// New returns a sharer that shares nothing until it is started.
func New(l *ledger.Ledger, log *slog.Logger) *Sharer {
	return &Sharer{
		ledger: l, log: log, wishes: make(chan wish, maxWishes), status: Status{Off: unread},
		budget: rate.NewLimiter(rate.Limit(time.Second.Microseconds()/wishShare), int(wishBurst.Microseconds())),
	}
}

// Start starts sharing, as soon as the watcher sees enough.
func (s *Sharer) Start(w Watcher) {
	ctx, cancel := context.WithCancel(context.Background())
	s.watcher, s.cancel = w, cancel
	for _, run := range []func(context.Context){s.publishEditions, s.grantWishes, s.auditSteadily} {
		s.running.Go(func() { run(ctx) })
	}
}

// Close stops sharing.
func (s *Sharer) Close() {
	s.cancel()
	s.running.Wait()
}

// Status returns the state of sharing.
func (s *Sharer) Status() Status {
	s.mu.Lock()
	status, e := s.status, s.current.Load()
	s.mu.Unlock()
	if e == nil {
		return status
	}
	for _, t := range e.pathTables() {
		status.Tables++
		for _, a := range t.answers {
			if a != (answer{}) {
				status.Kinds++
			}
		}
	}
	hosts := 0
	for _, p := range e.reading.Ports {
		if p.Type == mad.NodeCA {
			hosts++
		}
	}
	status.Covered = float64(e.layoutsOf(defaultPartition).pairs) / float64(max(1, hosts*(hosts-1)))
	return status
}

const unread = "the fabric's tables are being read"

// obstacle returns why nothing may be shared, or "".
func obstacle(l *ledger.Ledger, r *watch.Reading) string {
	limits, state := l.Limits(), l.State()
	switch {
	case r != nil && r.Engine != "" && !r.UpstreamEngine:
		return fmt.Sprintf("paths are not known to depend on their kind alone under the routing engine %q", r.Engine)
	case len(limits) > 0:
		return fmt.Sprintf("coverage is partial (%s)", slices.Min(slices.Collect(maps.Keys(limits))))
	case r == nil || !r.UpstreamEngine || r.QoS != state.QoS:
		return unread
	case r.Pending || state.EditPending != "":
		return "an edit of the SM's files is pending: send it a SIGHUP"
	case r.QoS && (r.Policy == nil || state.ClassCount == 0):
		return "the classes of the QoS policy are not known"
	case r.QoS && r.Sweeps == 0 && r.Policy.UsesNames():
		return "the QoS policy names ports, and one may have been renamed since the SM's last sweep: send it a SIGHUP"
	}
	return ""
}

// withdraw stops sharing for now. What nodes hold stays as good as a table of their own.
func (s *Sharer) withdraw(why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.Store(nil)
	s.former.Store(nil)
	if !s.status.Ended {
		s.status.Off = why
	}
}

// inquire runs an inquiry, acts on what that finds, and returns its cost to the SA.
func (s *Sharer) inquire(e *edition, run func(*inquiry) error) (time.Duration, error) {
	q := &inquiry{meter: meter{watcher: s.watcher}, edition: e, ledger: s.ledger}
	err := run(q)
	_, mismatch := errors.AsType[mismatchError](err)

	s.mu.Lock()
	s.status.Records += q.records.Load()
	if q.compared > 0 {
		s.status.Audited, s.status.LastAudit = s.status.Audited+uint64(q.compared), time.Now()
	}
	if mismatch {
		s.status.Ended, s.status.Off = true, err.Error()
	}
	published := s.status.Editions > 0
	s.mu.Unlock()

	switch {
	case mismatch:
		s.withdraw("")
		s.log.Error("tables are not shared any more, until the master is restarted", "reason", err)
		if published {
			s.ledger.Record(history.Difference, "the audit of shared tables found a mismatch", ledger.Change{Everything: true})
		}
	case errors.Is(err, errAnswerChanged) && published:
		s.ledger.Record(history.Difference, err.Error(), ledger.Change{Everything: true})
	case errors.Is(err, errMoved):
		e.moved.Store(true)
	case err != nil:
		s.log.Debug("a query for shared tables failed", "error", err)
	}
	return q.cost(), err
}

// auditSteadily audits one table after another, at random, until ctx ends.
func (s *Sharer) auditSteadily(ctx context.Context) {
	for rest := auditPeriod; sleep(ctx, rest); {
		rest = auditPeriod
		e := s.current.Load()
		if e == nil || s.sweeping() {
			continue
		}
		if tables := e.pathTables(); len(tables) > 0 {
			cost, _ := s.inquire(e, func(q *inquiry) error { return q.audit(ctx, oneOf(tables)) })
			rest = max(rest, auditRest*cost)
		}
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (s *Sharer) sweeping() bool {
	_, underWay := s.watcher.Sweeping()
	return underWay
}

func (s *Sharer) hasEnded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status.Ended
}
