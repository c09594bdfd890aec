package watch

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/mad"
)

const (
	pollPeriod = 250 * time.Millisecond
	// silenceGrace is how long vouchers go on while the SA is silent. OpenSM answers nothing
	// while it routes, and that must not make every node subscribe.
	silenceGrace = 10 * time.Second
	// longestGap between two answers is how long the SA, or the master, may take without having been away.
	longestGap = pollPeriod + time.Second
	// guardedPeriod is how often a guarded SA is subscribed to and sampled, as its restart does not show.
	guardedPeriod = 4 * time.Second
)

var guardedLimit = ledger.Limit{Why: "the SA does not give its SMInfoRecord, so only notices tell of sweeps", Fix: keyFix}

// poller follows the SM, and sets the surveyor off.
type poller struct {
	parts
	port     *portReader
	notices  *notices
	surveyor *surveyor

	polled atomic.Bool // since watchHost last looked

	asker    smAsker
	next     smview.Poll // what has happened since the SA last answered
	lid      mad.LID     // the master's own, which its subscriptions name
	answered time.Time
	failed   bool // the last poll did
	sampled  time.Time
}

func (p *poller) run(ctx context.Context) {
	p.asker.readKeys()
	for tick := time.Tick(pollPeriod); ; {
		err := p.poll(ctx, time.Now())
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && !p.failed:
			p.ledger.Note(history.SM, "cannot watch the fabric: "+err.Error())
		case err == nil && p.failed:
			p.ledger.Note(history.SM, "the SA is heard")
		}
		if p.failed = err != nil; p.failed {
			p.ledger.Update(func(s *ledger.State) { s.Problem = err.Error() })
		}
		trigger(nil).await(ctx, tick)
	}
}

// watchHost reads the port, and the SM's files while a poll waits for the SA. Otherwise it leaves
// those to the poll, which can tell that no sweep has begun since an edit.
func (p *poller) watchHost(ctx context.Context) {
	for tick := time.Tick(portPeriod); trigger(nil).await(ctx, tick); {
		if p.port.read(); !p.polled.Swap(false) {
			p.look(time.Now())
		}
	}
}

func (p *poller) look(now time.Time) {
	for _, path := range p.view.Look(now) {
		p.ledger.Note(history.Edit, path+" was edited")
		p.surveyor.request(witnessesOnly)
	}
}

func (p *poller) poll(ctx context.Context, now time.Time) error {
	if err := p.port.problem(); err != nil {
		return err
	}
	// The signs of a sweep's end come first, so that the edits and the SMPs before them are seen with them.
	heard := p.notices.take()
	p.next.Notified, p.next.Arrived = p.next.Notified || heard.sweep, p.next.Arrived || heard.arrival
	p.next.Dumped = p.view.Dumped() || p.next.Dumped
	p.look(now)
	p.polled.Store(true)
	if p.directory.repeatDue(now) {
		p.surveyor.request(atLeisure)
	}
	sm, err := p.asker.ask(ctx)
	if err != nil {
		return err
	}
	own, poll := p.sa.info.Load(), p.next
	poll.Time, poll.SM, poll.Local, poll.ActCount, poll.Ports = now, sm.GUID, sm.GUID == own.GID.GUID(), sm.ActCount, p.ledger.State().Ports
	p.next = smview.Poll{}

	before := p.view.State()
	restarted, sweep, swept := p.view.Observe(poll)
	host, _ := p.directory.port(sm.GUID)
	if restarted {
		p.newSM(before.SM, history.Port{GUID: sm.GUID, Node: host.Node, LIDs: p.directory.around(own.SMLID), Name: host.Name})
	} else if swept {
		p.swept(sweep)
	}
	if (restarted || swept) && p.sa.key.Load() == 0 {
		p.asker.readKeys()
	}
	away := own.LID != p.lid || time.Since(p.answered) > longestGap || p.failed // anything may have gone unseen
	if restarted || swept || away || before.NoFiles != p.view.State().NoFiles {
		p.notices.renew.pull() // a new SM has no subscriptions
		p.surveyor.request(urgently)
	}
	p.lid, p.answered = own.LID, time.Now()

	guarded := p.sa.guarded.Load()
	if guarded && now.Sub(p.sampled) >= guardedPeriod {
		p.sampled = now
		p.notices.renew.pull()
		p.surveyor.request(witnessesOnly)
	}
	p.ledger.SetLimit(topicSweeps, limitIf(guarded, guardedLimit))
	p.ledger.Update(func(s *ledger.State) {
		if s.SM, s.SMHost = sm.GUID, host.Name; p.port.problem() == nil { // it may have failed since this poll began
			s.Problem, s.WatchedUntil = "", time.Now().Add(silenceGrace)
		}
	})
	return nil
}

func (p *poller) newSM(former mad.GUID, port history.Port) {
	p.notices.forget()
	switch everything := (ledger.Change{Everything: true}); former {
	case 0:
		p.ledger.Note(history.SM, fmt.Sprintf("the SM is at LID %d", port.LIDs.First), port)
	case port.GUID:
		p.ledger.Record(history.SM, "the SM has restarted", everything, port)
	default:
		p.ledger.Record(history.SM, fmt.Sprintf("the SM at LID %d took over", port.LIDs.First), everything, port)
	}
}

func (p *poller) swept(sweep smview.Sweep) {
	p.ledger.Update(func(s *ledger.State) { s.Sweeps++ })
	p.directory.repeatSince(sweep.Began)
	if len(p.ledger.Limits()) > 0 {
		p.ledger.Record(history.Sweep, "a heavy sweep ended, with partial coverage", ledger.Change{Recheck: true})
	} else {
		p.ledger.Note(history.Sweep, "a heavy sweep ended")
	}
}
