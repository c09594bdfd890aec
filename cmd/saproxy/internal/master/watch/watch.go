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

// Config configures a Watcher.
type Config struct {
	Port   port.Port
	SM     smview.Config
	Ledger *ledger.Ledger
	Log    *slog.Logger
}

// Watcher watches one fabric. Its methods are safe for concurrent use.
type Watcher struct {
	sa        *source
	view      *smview.View
	directory *directory
	notices   *notices
	surveyor  *surveyor
	cancel    context.CancelFunc
	running   sync.WaitGroup
}

// Start starts watching. The SA need not be there yet.
func Start(cfg Config) (*Watcher, error) {
	sa, err := newSource(cfg.Port)
	if err != nil {
		return nil, err
	}
	cfg.Ledger.Unexamined(Topics())
	ctx, cancel := context.WithCancel(context.Background())
	w := &Watcher{sa: sa, view: smview.New(cfg.SM), directory: newDirectory(cfg.Ledger), cancel: cancel}
	w.notices = newNotices(cfg.Port, sa, w.directory, cfg.Ledger)
	w.surveyor = newSurveyor(cfg, sa, w.view, w.directory, w.notices)
	p := &poller{
		cfg: cfg, sa: sa, view: w.view, directory: w.directory, notices: w.notices, surveyor: w.surveyor,
		port: &portReader{cfg: cfg, sa: sa, directory: w.directory}, asker: smAsker{sa: sa, view: w.view},
	}
	p.port.read()
	for _, run := range []func(context.Context){p.run, p.watchHost, w.surveyor.run, w.notices.subscribe, w.notices.resolveArrivals} {
		w.running.Go(func() { run(ctx) })
	}
	return w, nil
}

// PortOf returns the port with this GUID, with the LIDs that it has or last had.
func (w *Watcher) PortOf(guid mad.GUID) (history.Port, bool) { return w.directory.port(guid) }

// PortAt returns all LIDs of the port that has this one, and what else is known of it.
func (w *Watcher) PortAt(lid mad.LID) history.Port {
	w.directory.mu.Lock()
	defer w.directory.mu.Unlock()
	return w.directory.at(lid)
}

// Reading returns the tables as they were last compared, or nil unless all of them arrived whole.
func (w *Watcher) Reading() *Reading { return w.surveyor.published.Load() }

// Readings tells one receiver that there is a new Reading.
func (w *Watcher) Readings() <-chan struct{} { return w.surveyor.news }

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
