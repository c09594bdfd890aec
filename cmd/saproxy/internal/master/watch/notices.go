package watch

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	maxArrivals = 8192 // waiting for their LID; the next reading of the ports finds any others
	// ownRespTime sets the master's subscriptions apart from those of a daemon on the same
	// port, which could otherwise withdraw them. It is 4.096 us times 2^17, half a second.
	ownRespTime  = 17
	farewellTime = 200 * time.Millisecond
	// reportPatience is how long after a table showed a port come or go its Report is awaited.
	reportPatience = 5 * time.Second

	announced = "the SM announced it"
	lateSeen  = "ports that come and go are seen only after the sweep: "
)

var noReports = ledger.Limit{
	Why: lateSeen + "the SM takes subscriptions, and sends no Reports",
	Fix: "switch them on in the SM's configuration; NVIDIA's option is named reports",
}

// notices subscribes at the SA, takes its Reports, and invalidates their ports.
type notices struct {
	parts
	port     port.Port
	renew    trigger
	arrivals chan mad.GUID
	agent    atomic.Pointer[port.Agent]

	mu         sync.Mutex
	signs      signs     // since the poller last took them
	subscribed time.Time // since when, at this SM
	reported   time.Time // when a Report last told of a port that came or left
	missed     time.Time // when a table showed such a port, if no Report has come since
}

// signs are what Reports tell of sweeps.
type signs struct{ sweep, arrival bool }

func newNotices(shared parts, p port.Port) *notices {
	return &notices{parts: shared, port: p, renew: newTrigger(), arrivals: make(chan mad.GUID, maxArrivals)}
}

// subscribe does so on request and now and then. That is harmless, and mends a subscription that was lost.
func (n *notices) subscribe(ctx context.Context) {
	var due <-chan time.Time
	for failures := 0; n.renew.await(ctx, due); {
		err := n.register()
		if err == nil {
			err = n.inform(ctx, true)
		}
		if err != nil {
			due = time.After(retryPause(failures))
			if failures = n.countFailure(failures); ctx.Err() == nil && failures >= maxFailures {
				n.ledger.SetLimit(topicNotices, ledger.Limit{
					Why: lateSeen + err.Error(), Fix: "let the SA take subscriptions, and stop any other program that takes Reports on this port",
				})
			}
			continue
		}
		failures, due = 0, time.After(surveyPeriod)
		n.mu.Lock()
		if n.subscribed.IsZero() {
			n.subscribed = time.Now()
		}
		silent := !n.missed.IsZero() && time.Since(n.missed) >= reportPatience
		if !n.missed.IsZero() && !silent {
			due = time.After(reportPatience)
		}
		n.mu.Unlock()
		n.ledger.SetLimit(topicNotices, limitIf(silent, noReports))
	}
}

func (n *notices) register() error {
	if n.agent.Load() != nil {
		return nil
	}
	agent, err := n.port.Register(n.receive, mad.Report)
	if err != nil {
		return fmt.Errorf("take Reports: %w", err)
	}
	n.agent.Store(&agent)
	return nil
}

func (n *notices) inform(ctx context.Context, subscribe bool) error {
	s := &session{source: n.sa}
	traps := []mad.Trap{mad.TrapPortUp, mad.TrapPortDown, mad.TrapPortChanged}
	if s.guarded.Load() { // the only sign of a sweep that is left
		traps = append(traps, mad.TrapLinkChanged)
	}
	_, err := askEach(ctx, traps, func(ctx context.Context, trap mad.Trap) ([][]byte, error) {
		info := mad.InformInfo{
			LIDBegin: mad.AnyLID, Generic: true, Subscribe: subscribe, Type: mad.AnyType, Trap: trap,
			QPN: port.GSIQP, RespTime: ownRespTime, Producer: mad.AnyProducer,
		}
		return s.ask(ctx, mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, info.Append(nil)), sa.Options{})
	})
	return err
}

func (n *notices) close() {
	agent := n.agent.Load()
	if agent == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), farewellTime)
	defer cancel()
	_ = n.inform(ctx, false) // an SA that is gone has no subscriptions
	(*agent).Close()
}

// forget is for a new SM.
func (n *notices) forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.subscribed, n.missed = time.Time{}, time.Time{}
}

// expectReport is for when a table shows that a port has come or left since t.
func (n *notices) expectReport(t time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.subscribed.IsZero() && !n.subscribed.After(t) && n.reported.Before(t) && n.missed.IsZero() {
		n.missed = time.Now()
		n.renew.pull()
	}
}

// take returns the signs of sweeps since the last call.
func (n *notices) take() (s signs) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s, n.signs = n.signs, signs{}
	return s
}

func (n *notices) receive(p port.Packet) {
	agent := n.agent.Load()
	if agent == nil || p.Message.Check() != nil || p.Message.Attr() != mad.AttrNotice || p.From.LID != n.sa.info.Load().SMLID {
		return
	}
	notice, err := mad.ParseNotice(p.Message.Data())
	if err != nil {
		return
	}
	_ = (*agent).Send(p.Message.AppendError(nil, mad.StatusOK), p.From, 0) // the SA repeats the Report
	n.ledger.Update(func(s *ledger.State) { s.Notices++ })

	gid, _ := notice.Subject()
	subject, known := n.directory.port(gid.GUID())
	switch now := time.Now(); {
	case !notice.Generic:
		return
	case notice.Trap == mad.TrapPortChanged:
		n.directory.invalidateLagging("it reported new settings", notice.IssuerLID)
		return
	case notice.Trap == mad.TrapPortDown && known:
		n.directory.moved(history.Left, announced, now, subject)
	case notice.Trap == mad.TrapPortDown:
		// Its GUID may be one that the SA hides from some nodes.
		n.ledger.Record(history.Left, "its LID was not known yet", ledger.Change{Everything: true}, history.Port{GUID: gid.GUID()})
	case notice.Trap == mad.TrapPortUp:
		if known {
			n.directory.moved(history.Came, announced, now, subject)
		}
		select {
		case n.arrivals <- gid.GUID():
		default:
		}
	case notice.Trap != mad.TrapLinkChanged:
		return
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.signs = signs{sweep: true, arrival: n.signs.arrival || notice.Trap == mad.TrapPortUp}
	if !n.missed.IsZero() {
		n.renew.pull()
	}
	n.reported, n.missed = time.Now(), time.Time{}
}

// resolveArrivals asks for the LID of each port that has come, and invalidates it if it is new.
func (n *notices) resolveArrivals(ctx context.Context) {
	s := &session{source: n.sa}
	for {
		select {
		case <-ctx.Done():
			return
		case guid := <-n.arrivals:
			path, _ := s.pathToGUID(ctx, guid)
			if old, _ := n.directory.port(guid); path.DLID != 0 && n.directory.around(path.DLID) != old.LIDs {
				n.directory.moved(history.Came, announced+", with a new LID", time.Now(), n.directory.describe(s.node(ctx, path)))
			}
		}
	}
}
