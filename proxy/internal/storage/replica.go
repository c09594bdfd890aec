// Package storage keeps a replica of the fabric's I/O units, with their controllers and
// services. It is built on first use, follows the changes that it is told of port by port, and
// is rescanned for those that nobody announces. It has its own lock, and knows nothing of the engine.
package storage

import (
	"context"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// idleAfter is how long the replica is kept up after its last use.
	idleAfter = time.Hour
	// A query waits for changes to be read, but only while the SA answers within
	// saPatience, and for longestWait in all.
	saPatience  = time.Second
	longestWait = 5 * time.Second
)

// Config connects a Replica. Its functions are called from the replica's own goroutines, with no lock held.
type Config struct {
	Port  port.Port        // must be a port.ClassPort
	SA    sa.Doer          // the SA itself, not a cache
	Local func() port.Info // the last reading of Port
	// Spread returns the time over which all nodes should spread work that costs the SA so much each.
	Spread func(cost time.Duration) time.Duration
	// InUse is told when the replica begins and ceases to need word of changes.
	InUse  func(bool)
	Rescan func() time.Duration // the shortest period of rescans
}

// Replica holds the I/O units that one port can reach. Its methods are safe for concurrent
// use, and only Units and Close wait.
type Replica struct {
	cfg     Config
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	running sync.WaitGroup
	wake    chan struct{} // for the worker

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced whenever a waiting query should look again
	started  bool          // the worker runs
	pinned   bool
	lastUse  time.Time
	held     *table // nil until the first rescan is whole
	next     *table // that of a rescan whose targets are being read
	agenda   agenda
	departed departures
	job      *job      // the worker's, while it asks the SA
	heard    time.Time // when job began, or the SA last answered
	failures int       // of jobs, ever
	failure  error     // the last job's
}

// New returns a replica that does nothing until Units or Pin is called.
func New(cfg Config) *Replica {
	r := &Replica{cfg: cfg, wake: make(chan struct{}, 1), changed: make(chan struct{}), agenda: newAgenda(), departed: departures{}}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Listing is what the replica holds at one moment.
type Listing struct {
	Units   []sa.IOUnit
	Scanned time.Time // when the last whole rescan began
	Stale   bool      // a rescan is overdue or a change is unread, as when the SA is silent
}

// Units returns all units. It first reads whatever is known to have changed, and rescans if the
// last rescan is older than maxAge. If the SA fails at that, it returns what is held, as Stale.
func (r *Replica) Units(ctx context.Context, maxAge time.Duration) (Listing, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	began, failures := time.Now(), r.failures
	r.lastUse = began
	r.start()
	if r.held == nil || began.Sub(r.held.scanned) > maxAge {
		r.needRescan()
	}
	for _, guid := range r.held.failed(began.Add(-retryRest)) {
		r.agenda.later(subject{guid: guid}, task{try: lastRetry}, 0)
	}
	r.poke()

	for {
		failed := r.failures > failures
		var giveUp <-chan time.Time
		switch {
		case r.ctx.Err() != nil:
			return Listing{}, port.ErrClosed
		case r.held == nil && failed && r.failure != nil:
			return Listing{}, r.failure
		case r.held != nil:
			left := longestWait - time.Since(began)
			if r.job != nil {
				left = min(left, saPatience-time.Since(r.heard))
			}
			stale := r.behind(maxAge, began)
			if failed || left <= 0 || !stale && r.held.whole() {
				return Listing{r.held.list(), r.held.scanned, stale}, nil
			}
			giveUp = time.After(left)
		}
		r.agenda.hurry(began)
		r.poke()
		changed := r.changed
		r.mu.Unlock()
		select {
		case <-changed:
		case <-giveUp:
		case <-ctx.Done():
		case <-r.ctx.Done():
		}
		r.mu.Lock()
		if ctx.Err() != nil {
			return Listing{}, context.Cause(ctx)
		}
	}
}

// behind reports whether what is held is too old for a query, or known to lack a change.
func (r *Replica) behind(maxAge time.Duration, asked time.Time) bool {
	return asked.Sub(r.held.scanned) > maxAge && r.held.whenWhole.Before(asked) ||
		r.agenda.urgent() || r.job != nil && r.job.urgent || r.next != nil && r.next.urgent
}

// needRescan asks for a rescan, unless one is under way.
func (r *Replica) needRescan() {
	if r.next == nil && (r.job == nil || !r.job.rescan) {
		r.agenda.doubt()
	}
}

// Pin builds the replica at a moment spread over all nodes, and keeps it up though nobody asks.
func (r *Replica) Pin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pinned = true
	r.start()
	if r.held == nil {
		r.needRescan()
	}
	r.poke()
}

func (r *Replica) start() {
	if !r.started && r.ctx.Err() == nil {
		r.started = true
		r.running.Go((&worker{Replica: r}).run)
	}
}

func (r *Replica) inUse(now time.Time) bool {
	return r.pinned || r.started && now.Sub(r.lastUse) < idleAfter
}

// poke has the worker look at the agenda.
func (r *Replica) poke() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// announce has waiting queries look at the replica.
func (r *Replica) announce() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// Status is the size and state of a replica.
type Status struct {
	InUse    bool
	Units    int
	Problems int // units that could not be read to the end
	Bytes    int
	Scanned  time.Time // zero before the first rescan
}

// Status does not count as use.
func (r *Replica) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Status{InUse: r.inUse(time.Now())}
	if r.held != nil {
		s.Scanned = r.held.scanned
	}
	for u := range r.held.units() {
		s.Units++
		s.Bytes += size(u)
		if u.Problem != "" {
			s.Problems++
		}
	}
	return s
}

// Close ends the replica's work, and waits for its goroutines. They may be in Config's functions.
func (r *Replica) Close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.running.Wait()
}

// tables returns the tables that a change applies to. Either may be nil.
func (r *Replica) tables() [2]*table { return [2]*table{r.held, r.next} }

func (r *Replica) holds(guid mad.GUID) bool {
	return r.held.port(guid) != nil || r.next.port(guid) != nil
}
