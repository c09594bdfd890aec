package watch

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	pollPeriod = 250 * time.Millisecond
	portPeriod = time.Second // a reading of the port costs firmware commands
	// silenceGrace is how long vouchers go on while the SA is silent. OpenSM answers nothing
	// while it routes, and that must not make every node subscribe.
	silenceGrace = 10 * time.Second
	// maxIgnored is how many queries for the SM may go unanswered while others are answered.
	maxIgnored = 4
	// guardedPeriod is how often a guarded SA is subscribed to and sampled, as its restart does not show.
	guardedPeriod = 4 * time.Second
	// unguardPeriod is how often a guarded SA is tried again. It may log each try.
	unguardPeriod = 10 * time.Minute
)

var be = binary.BigEndian

// poller follows the port and the SM, and sets off the surveys.
type poller struct {
	cfg       Config
	sa        *source
	directory *directory
	notices   *notices
	ports     *portSurvey
	routes    *routeSurvey
	witnesses *witnessSurvey
	classes   *classSurvey
	aliases   *aliasSurvey

	files    fileWatch
	sweeps   sweepFinder
	sm       mad.GUID // zero until one has answered
	qos      bool
	qosRead  time.Time // zero if it is to be read again
	portRead time.Time
	failed   bool // the last poll did
	dumped   bool // since the last poll that the SA answered
	ignored  int
	guarded  time.Time // since when
	sampled  time.Time
}

func (p *poller) run(ctx context.Context) {
	p.files = fileWatch{cfg: p.cfg, classes: p.classes, witnesses: p.witnesses}
	p.sa.key.Store(opensm.SAKey(p.cfg.Host, p.cfg.OpenSMConfig))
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
	if err := p.readPort(now); err != nil {
		p.cfg.Ledger.Update(func(s *ledger.State) { s.WatchedUntil = time.Time{} })
		return err
	}
	s := &session{source: p.sa}
	p.dumped = p.files.poll(now, p.qos) || p.dumped
	guid, actCount, err := p.askSM(ctx, s, now)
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
	if restarted || p.failed { // anything may have gone unseen
		p.aliases.pull()
		p.survey()
	}
	if r.ports == 0 {
		r.ports = 1 // any activity may be a sweep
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

func (p *poller) readPort(now time.Time) error {
	if !p.failed && now.Sub(p.portRead) < portPeriod {
		return nil
	}
	info, err := p.cfg.Port.Info()
	switch {
	case err != nil:
		return err
	case info.State != port.Active || info.SMLID == 0:
		return fmt.Errorf("port %s is %v, and has no SM", p.cfg.Port.Name(), info.State)
	case !slices.Contains(info.PKeys, mad.DefaultPKey):
		return fmt.Errorf("port %s is not a full member of the default partition, so the SA hides ports from it", p.cfg.Port.Name())
	}
	old := p.sa.info.Swap(&info)
	p.portRead = now
	p.failed = p.failed || old.LID != info.LID // the subscriptions name the old one
	p.directory.lmc.Store(uint32(info.LMC))
	p.sa.client.SetSA(info.SA())
	p.cfg.Ledger.Update(func(s *ledger.State) { s.SMLID = info.SMLID })
	return nil
}

// askSM returns the SM's GUID and ActCount. Of a guarded SA the count is not to be had, and stands still.
func (p *poller) askSM(ctx context.Context, s *session, now time.Time) (mad.GUID, uint32, error) {
	const byLID, master, size = 1, 3, 25
	lid := s.info.Load().SMLID
	if !s.guarded.Load() || now.Sub(p.guarded) >= unguardPeriod {
		req := s.trusted(mad.Get, attrSMInfo, byLID, be.AppendUint16(nil, uint16(lid)))
		records, err := s.ask(ctx, req, sa.Options{Retries: -1})
		if err == nil && len(records) == 1 && len(records[0]) >= size {
			p.ignored = 0
			s.guarded.Store(false)
			p.cfg.Ledger.SetLimit(topicSweeps, "")
			if records[0][24]&0xf != master {
				return 0, 0, fmt.Errorf("the SM at LID %d is not the master", lid)
			}
			return mad.GUID(be.Uint64(records[0][4:])), be.Uint32(records[0][20:]), nil
		}
		p.guarded = now
	}

	// Any port may ask for this, so silence now means that the SA is away.
	req := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSLID|mad.PathDLID|mad.PathNumbPath,
		mad.PathRecord{SLID: s.info.Load().LID, DLID: lid, NumbPath: 1}.Append(nil))
	records, _ := s.ask(ctx, req, sa.Options{Retries: -1})
	if len(records) == 0 {
		p.ignored = 0
		return 0, 0, fmt.Errorf("the SA at LID %d does not answer", lid)
	}
	if !s.guarded.Load() && !p.giveUpOnSMInfo() {
		return 0, 0, fmt.Errorf("the SA at LID %d did not give its SMInfoRecord", lid)
	}
	path, err := mad.ParsePathRecord(records[0])
	return path.DGID.GUID(), p.sweeps.last.actCount, err
}

// giveUpOnSMInfo counts a query that the SA ignored or refused. After a few it tries
// another key, then none, and then reports true.
func (p *poller) giveUpOnSMInfo() bool {
	p.ignored++
	switch p.ignored {
	case maxIgnored / 2:
		p.sa.key.Store(opensm.SAKey(p.cfg.Host, p.cfg.OpenSMConfig))
	case maxIgnored:
		p.sa.key.Store(0)
	case maxIgnored + 2:
		p.sa.key.Store(opensm.SAKey(p.cfg.Host, p.cfg.OpenSMConfig))
		p.sa.guarded.Store(true)
		p.cfg.Ledger.SetLimit(topicSweeps, "the SA does not give its SMInfoRecord, so only notices tell of sweeps")
		return true
	}
	return false
}

// readQoS learns whether QoS is on. If the SA does not say, the next poll asks again.
func (p *poller) readQoS(ctx context.Context, s *session, now time.Time) {
	records, _ := s.ask(ctx, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil), sa.Options{Retries: -1})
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
