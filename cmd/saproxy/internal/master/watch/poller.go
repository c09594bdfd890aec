package watch

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	pollPeriod = 250 * time.Millisecond
	// silenceGrace is how long vouchers go on while the SA is silent. OpenSM answers nothing
	// while it routes, and that must not make every node subscribe.
	silenceGrace = 10 * time.Second
	// slowAnswer is how long an answer may take before the SA is taken to have been away.
	slowAnswer = time.Second
	// guardedPeriod is how often a guarded SA is subscribed to and sampled, as its restart does not show.
	guardedPeriod = 4 * time.Second
)

var be = binary.BigEndian

// poller follows the SM, and sets off the surveys.
type poller struct {
	cfg       Config
	sa        *source
	port      *portReader
	directory *directory
	notices   *notices
	ports     *portSurvey
	routes    *routeSurvey
	witnesses *witnessSurvey
	classes   *classSurvey
	aliases   *aliasSurvey

	asker   smAsker
	files   fileWatch
	sweeps  sweepFinder
	sm      mad.GUID // zero until one has answered
	qos     bool
	qosRead time.Time // zero if it is to be read again
	lid     mad.LID   // the master's own, which its subscriptions name
	failed  bool      // the last poll did
	dumped  bool      // since the last poll that the SA answered
	sampled time.Time
}

func (p *poller) run(ctx context.Context) {
	p.files = fileWatch{cfg: p.cfg, classes: p.classes, witnesses: p.witnesses}
	p.asker = smAsker{cfg: p.cfg}
	p.asker.readKey(p.sa)
	tick := time.NewTicker(pollPeriod)
	defer tick.Stop()
	for ctx.Err() == nil {
		err := p.poll(ctx, time.Now())
		if err != nil && !p.failed && ctx.Err() == nil {
			p.cfg.Log.Warn("cannot watch the fabric", "error", err)
		}
		p.failed = err != nil
		p.cfg.Ledger.Update(func(s *ledger.State) {
			if err != nil {
				s.Problem = err.Error()
			} else {
				s.Problem, s.WatchedUntil, s.SM = "", time.Now().Add(silenceGrace), p.sm
			}
		})
		select {
		case <-ctx.Done():
		case <-tick.C:
		}
	}
}

func (p *poller) poll(ctx context.Context, now time.Time) error {
	if err := p.port.problem(); err != nil {
		return err
	}
	s := &session{source: p.sa}
	p.dumped = p.files.poll(now, p.qos) || p.dumped
	guid, actCount, err := p.asker.ask(ctx, s)
	if err != nil {
		return err
	}
	r := reading{
		time: now, actCount: actCount, ports: len(p.directory.list().ports), dumped: p.dumped, notified: p.notices.heardOfSweep(),
	}
	p.dumped = false

	first := p.sm == 0
	restarted := guid != p.sm || int32(actCount-p.sweeps.last.actCount) < 0 || p.files.processEnded()
	if restarted {
		p.sm = guid
		p.sweeps.restart(r)
		p.files.forget()
		if !first {
			p.cfg.Ledger.Post("the SM has restarted or changed", ledger.Change{Everything: true})
		}
	}
	p.files.find(guid, now, p.qos)
	lid := p.sa.info.Load().LID
	if restarted || p.failed || lid != p.lid || time.Since(now) > slowAnswer { // anything may have gone unseen
		p.lid = lid
		p.aliases.pull()
		p.survey()
	}
	if sweep, ended := p.sweeps.next(r); ended && !restarted {
		p.swept(sweep, r.dumped)
	}
	if p.sa.guarded.Load() && now.Sub(p.sampled) >= guardedPeriod {
		p.sampled = now
		p.notices.pull()
		p.witnesses.pull()
	}
	if now.Sub(p.qosRead) >= surveyPeriod {
		p.readQoS(ctx, s, now)
	}
	p.ports.filesSeen.Store(p.files.found())
	return nil
}

func (p *poller) swept(sweep opensm.Sweep, dumped bool) {
	p.cfg.Ledger.Update(func(s *ledger.State) { s.Sweeps++ })
	p.notices.sweepEnded()
	if reason := p.files.swept(sweep, dumped, p.qos); reason != "" {
		p.cfg.Ledger.Post(reason, ledger.Change{Everything: true})
		p.witnesses.discard()
	} else if len(p.cfg.Ledger.Limits()) > 0 {
		p.cfg.Ledger.Post("a sweep, with partial coverage", ledger.Change{Recheck: true})
	}
	p.survey()
}

func (p *poller) survey() {
	p.qosRead = time.Time{}
	p.notices.pull() // a new SM has no subscriptions
	p.ports.pull()
	p.routes.pull()
	p.witnesses.pull()
}

// readQoS learns whether QoS is on. If the SA does not say, the next poll asks again.
func (p *poller) readQoS(ctx context.Context, s *session, now time.Time) {
	records, _ := s.ask(ctx, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil), sa.Options{})
	if len(records) == 0 {
		return
	}
	info, _ := mad.ParseClassPortInfo(records[0])
	known := p.cfg.Ledger.State().QoSKnown
	changed := known && info.QoS() != p.qos
	p.qos, p.qosRead = info.QoS(), now
	p.cfg.Ledger.Update(func(s *ledger.State) { s.QoSKnown, s.QoS = true, p.qos })
	if changed {
		p.cfg.Ledger.Post("QoS was switched on or off", ledger.Change{Everything: true})
	}
	p.files.publish(p.qos)
}
