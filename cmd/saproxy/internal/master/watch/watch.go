// Package watch follows the fabric for the master, and writes what changes into a ledger.
//
// One goroutine polls the SM and OpenSM's files, and finds the sweeps. Each survey then
// compares one thing with its last reading, on a goroutine of its own, so that a slow
// table delays neither a notice nor another survey.
package watch

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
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
)

// Topics lists all that a master with full coverage sees.
func Topics() []string {
	return []string{topicNotices, topicSweeps, topicFiles, topicEngine, topicPorts, topicPartitions, topicRoutes, topicAliases}
}

const (
	surveyPeriod = 50 * time.Second // between sweeps, for what changes without one
	retryPause   = time.Second      // doubles with each failure
	// failingPause is reached by the third failure in a row. Coverage does not end sooner, as
	// every change of it shortens the life of all that nodes hold.
	failingPause = 4 * retryPause
	// restFactor is how many times its cost to the SA a survey rests, however many sweeps come.
	restFactor = 250
)

// Config configures a Watcher.
type Config struct {
	Port port.Port
	// Host is where OpenSM may run, and OpenSMConfig, if set, the file that it must read.
	Host         opensm.Host
	OpenSMConfig string
	Ledger       *ledger.Ledger
	Log          *slog.Logger
}

// Watcher watches one fabric.
type Watcher struct {
	sa        *source
	directory *directory
	notices   *notices
	cancel    context.CancelFunc
	running   sync.WaitGroup
}

// Start starts watching. The SA need not be there yet.
func Start(cfg Config) (*Watcher, error) {
	sa, err := newSource(cfg.Port)
	if err != nil {
		return nil, err
	}
	for _, topic := range Topics() {
		cfg.Ledger.SetLimit(topic, "not looked at yet")
	}
	dir := newDirectory(cfg.Ledger)
	w := &Watcher{sa: sa, directory: dir, notices: newNotices(cfg.Port, sa, dir, cfg.Ledger)}
	p := &poller{
		cfg: cfg, sa: sa, directory: dir, notices: w.notices,
		port:      &portReader{cfg: cfg, sa: sa, directory: dir},
		ports:     &portSurvey{trigger: newTrigger(), directory: dir, ledger: cfg.Ledger},
		routes:    &routeSurvey{trigger: newTrigger(), directory: dir, ledger: cfg.Ledger},
		witnesses: &witnessSurvey{trigger: newTrigger(), directory: dir, ledger: cfg.Ledger},
		classes:   &classSurvey{trigger: newTrigger(), directory: dir, ledger: cfg.Ledger},
		aliases:   &aliasSurvey{trigger: newTrigger(), directory: dir, ledger: cfg.Ledger},
	}
	p.ports.first = []trigger{p.routes.trigger, p.witnesses.trigger, p.classes.trigger, p.aliases.trigger}
	p.witnesses.doubt = p.ports.trigger

	ctx, cancel := context.WithCancel(context.Background())
	w.cancel = cancel
	p.port.read()
	w.running.Go(func() { p.port.run(ctx) })
	w.running.Go(func() { p.run(ctx) })
	w.running.Go(func() { w.notices.resolveArrivals(ctx) })
	for s, topic := range map[survey]string{
		w.notices: topicNotices, p.ports: topicPorts, p.routes: topicRoutes, p.aliases: topicAliases, p.witnesses: "", p.classes: "",
	} {
		w.running.Go(func() { repeat(ctx, s, topic, sa, cfg) })
	}
	return w, nil
}

// LIDsOf returns the LIDs that the port with this GUID has, or last had.
func (w *Watcher) LIDsOf(guid mad.GUID) (mad.LIDRange, bool) { return w.directory.rangeOf(guid) }

// LIDsAround returns all LIDs of the port that has this one.
func (w *Watcher) LIDsAround(lid mad.LID) mad.LIDRange { return w.directory.around(lid) }

// Close stops watching, and withdraws the subscriptions. It leaves the port open.
func (w *Watcher) Close() error {
	w.cancel()
	w.running.Wait()
	w.notices.close()
	return w.sa.client.Close()
}

// survey is a comparison that is made on request, and every surveyPeriod.
type survey interface {
	requests() trigger
	// run makes it once. After an error it is soon made again.
	run(context.Context, *session) error
}

// trigger holds at most one request for a survey.
type trigger chan struct{}

func newTrigger() trigger { return make(trigger, 1) }

func (t trigger) requests() trigger { return t }

func (t trigger) pull() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// repeat runs a survey until ctx ends, the first time on request. If it keeps failing, that
// limits the coverage of its topic, if it has one.
func repeat(ctx context.Context, s survey, topic string, sa *source, cfg Config) {
	var due <-chan time.Time
	for pause := retryPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.requests():
		case <-due:
		}
		session := &session{source: sa}
		err := s.run(ctx, session)
		rest := restFactor * session.cost()
		due = time.After(surveyPeriod)
		if err == nil {
			pause = retryPause
		} else if !errors.Is(err, context.Canceled) {
			cfg.Log.Debug("a survey of the fabric failed", "error", err)
			if pause >= failingPause && topic != "" {
				cfg.Ledger.SetLimit(topic, err.Error())
			}
			due, pause = time.After(pause), min(2*pause, surveyPeriod)
		}
		select {
		case <-ctx.Done():
		case <-time.After(rest):
		}
	}
}
