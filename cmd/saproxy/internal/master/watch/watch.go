// Package watch follows the fabric for the master, and writes what changes into a ledger.
//
// Only the SA's answers are evidence. The poller follows the SM and finds its sweeps, notices
// tell of ports at once, and the surveyor compares witnesses and tables with their last reading,
// whatever the SM's files say. Each has its own goroutine, so a slow table delays no notice.
package watch

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// The topics of a ledger's limits.
const (
	topicNotices    = "notices"
	topicSweeps     = "sweeps"
	topicFiles      = "files"
	topicEngine     = "routing engine"
	topicPorts      = "ports"
	topicPartitions = "partitions"
	topicRoutes     = "routes"
	topicAliases    = "alias GUIDs"
	topicWitnesses  = "witnesses"
)

// Topics lists all that a master with full coverage sees.
func Topics() []string {
	return []string{topicNotices, topicSweeps, topicFiles, topicEngine, topicPorts, topicPartitions, topicRoutes, topicAliases, topicWitnesses}
}

const (
	surveyPeriod = 50 * time.Second // between sweeps, for what changes without one
	firstPause   = time.Second      // after a sweep or a failure; it doubles up to surveyPeriod
	// maxFailures in a row end the coverage. It does not end sooner, as every change of it
	// shortens the life of all that nodes hold.
	maxFailures = 3
)

// retryPause returns how long to wait after so many failures before the last.
func retryPause(failures int) time.Duration { return min(firstPause<<min(failures, 6), surveyPeriod) }

func limitIf(holds bool, l ledger.Limit) ledger.Limit {
	if holds {
		return l
	}
	return ledger.Limit{}
}

// Config configures a Watcher.
type Config struct {
	Port   port.Port
	SM     smview.Config
	Ledger *ledger.Ledger
	Log    *slog.Logger
}

// parts is what the poller, the notices and the surveyor share. Each is safe for concurrent use.
type parts struct {
	sa        *source
	view      *smview.View
	directory *directory
	ledger    *ledger.Ledger
	log       *slog.Logger
}

// countFailure counts one more failure in a row, unless the SA is not heard at all: then vouchers end anyway.
func (p parts) countFailure(failures int) int {
	if p.ledger.State().Problem != "" {
		return failures
	}
	return failures + 1
}

// Watcher watches one fabric. Its methods are safe for concurrent use.
type Watcher struct {
	parts
	notices  *notices
	surveyor *surveyor
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Start starts watching. The SA need not be there yet.
func Start(cfg Config) (*Watcher, error) {
	sa, err := newSource(cfg.Port)
	if err != nil {
		return nil, err
	}
	cfg.Ledger.Unexamined(Topics())
	ctx, cancel := context.WithCancel(context.Background())
	w := &Watcher{parts: parts{sa, smview.New(cfg.SM), newDirectory(cfg.Ledger), cfg.Ledger, cfg.Log}, cancel: cancel}
	w.notices = newNotices(w.parts, cfg.Port)
	w.surveyor = newSurveyor(w.parts, w.notices)
	p := &poller{parts: w.parts, notices: w.notices, surveyor: w.surveyor, port: &portReader{parts: w.parts, port: cfg.Port}, asker: smAsker{parts: w.parts}}
	p.port.read()
	for _, run := range []func(context.Context){p.run, p.watchHost, w.surveyor.run, w.notices.subscribe, w.notices.resolveArrivals} {
		w.running.Go(func() { run(ctx) })
	}
	return w, nil
}

// PortOf returns the port with this GUID, with the LIDs that it has or last had.
func (w *Watcher) PortOf(guid mad.GUID) (history.Port, bool) { return w.directory.port(guid) }

// PortAt returns all LIDs of the port that has this one, and what else is known of it.
func (w *Watcher) PortAt(lid mad.LID) history.Port { return w.directory.portAt(lid) }

// Reading returns the tables as they were last compared, or nil unless all of them arrived whole.
func (w *Watcher) Reading() *Reading { return w.surveyor.published.Load() }

// Reread asks for a new Reading, as soon as the SA's budget allows.
func (w *Watcher) Reread() { w.surveyor.request(urgently) }

// Sweeping returns the number of heavy sweeps that have ended, and whether one is under way.
func (w *Watcher) Sweeping() (ended int, underWay bool) {
	sm := w.view.State()
	return sm.Sweeps, sm.Sweeping
}

// Ask sends the SA a request with its key.
func (w *Watcher) Ask(ctx context.Context, req mad.Message, o sa.Options) (mad.Message, error) {
	req.SetSMKey(w.sa.key.Load())
	o.Alone = true
	return w.sa.client.DoWith(ctx, req, o)
}

// Close stops watching, and withdraws the subscriptions. It leaves the port open.
func (w *Watcher) Close() error {
	w.cancel()
	w.running.Wait()
	w.notices.close()
	return w.sa.client.Close()
}

// trigger holds at most one request.
type trigger chan struct{}

func newTrigger() trigger { return make(trigger, 1) }

func (t trigger) pull() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// await waits for a request or for due, and reports false once ctx has ended.
func (t trigger) await(ctx context.Context, due <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-t:
	case <-due:
	}
	return ctx.Err() == nil
}
