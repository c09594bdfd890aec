package proxy

import (
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	degradedAgent   = "an SM or another program holds the SA's methods on this port, so clients that send MADs are not served"
	degradedReports = "another program holds Report on this port, so there is no subscription and the short TTL applies"
	degradedSilent  = "the SA does not answer, so held paths are served past their TTL and misses fail"
)

// Status is an engine's state and counters.
type Status struct {
	Name  string  `json:"name"`
	State string  `json:"state"`
	LID   mad.LID `json:"lid"`
	SMLID mad.LID `json:"sm_lid"`
	GID   mad.GID `json:"gid"`

	Agent         bool   `json:"agent"`         // it holds the SA's methods
	Reports       bool   `json:"reports"`       // it holds Report
	Subscribed    bool   `json:"subscribed"`    // to the traps that invalidate; not while it holds nothing
	Subscriptions int    `json:"subscriptions"` // at the SA
	Subscribers   int    `json:"subscribers"`   // local subscriptions and watches
	QoS           string `json:"qos"`           // on, off or unknown
	SASilent      bool   `json:"sa_silent"`

	Hits      uint64 `json:"hits"`       // from the LRU or the replica, stale ones included
	Misses    uint64 `json:"misses"`     // queries that could have been hits
	SAQueries uint64 `json:"sa_queries"` // all requests sent to the SA, retries and background work included
	Saved     uint64 `json:"saved"`      // queries answered less SAQueries, or 0

	Entries    int     `json:"entries"`
	Bytes      int     `json:"bytes"`
	Tables     int     `json:"tables"`
	TablePaths int     `json:"table_paths"`
	TableBytes int     `json:"table_bytes"`
	ReplicaAge float64 `json:"replica_age"` // of the oldest table, in seconds

	Queries       []QueryCount      `json:"queries"`       // those that are not zero
	Drops         map[string]uint64 `json:"drops"`         // by reason
	Invalidations map[string]uint64 `json:"invalidations"` // events, by cause
	Notices       uint64            `json:"notices"`
	SA            sa.Stats          `json:"sa"`
	Degraded      []string          `json:"degraded"` // what does not work, and why
}

// QueryCount is how many queries of one kind of client had one outcome.
type QueryCount struct {
	Client  policy.Client `json:"client"`
	Outcome Outcome       `json:"outcome"`
	Count   uint64        `json:"count"`
}

// Status returns the engine's state. It sends nothing to the SA.
func (e *Engine) Status() Status {
	idle := false
	if e.locked(func() { idle = e.watch.idle }); idle {
		e.readPort()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s := Status{
		Name: e.name, State: e.info.State.String(), LID: e.info.LID, SMLID: e.info.SMLID, GID: e.info.GID,
		Agent: e.server.held(), Reports: e.reports.agent.held(), Subscribed: e.fabric.subscribed,
		QoS: e.fabric.qos.String(), SASilent: e.fabric.silent, Entries: e.lru.Len(), Bytes: e.lru.Bytes(),
		Drops: map[string]uint64{}, Invalidations: map[string]uint64{}, Notices: e.count.notices,
		SA: e.sa.Stats(), Degraded: e.degraded(),
	}
	s.Subscriptions, s.Subscribers, s.Drops["dead_subscriber"] = e.subs.Counts()
	s.Drops["unclaimed"] = e.info.Dropped
	for _, t := range e.replica.tables {
		if t.paths == nil && t.directory == nil {
			continue
		}
		s.Tables++
		s.TableBytes += t.bytes()
		s.ReplicaAge = max(s.ReplicaAge, (e.now() - t.stamp.At).Seconds())
		if t.paths != nil {
			s.TablePaths += t.paths.Len()
		}
	}
	e.count.report(&s)
	return s
}

func (c *counters) report(s *Status) {
	var total [len(outcomeNames)]uint64
	s.Queries = []QueryCount{}
	for client, outcomes := range c.queries {
		for o, n := range outcomes {
			if total[o] += n; n > 0 {
				s.Queries = append(s.Queries, QueryCount{policy.Client(client), Outcome(o), n})
			}
		}
	}
	s.Hits = total[OutcomeHit] + total[OutcomeReplica] + total[OutcomeStale]
	s.Misses, s.SAQueries = total[OutcomeMiss]+c.failedMisses, s.SA.Sent
	answered := s.Hits + total[OutcomeMiss] + total[OutcomeForwarded] + total[OutcomeSubscription]
	s.Saved = answered - min(answered, s.SAQueries)
	for i, name := range dropNames {
		s.Drops[name] = c.drops[i].Load()
	}
	for i, name := range causeNames {
		s.Invalidations[name] = c.invalidations[i]
	}
}

func (e *Engine) degraded() []string {
	lines := []string{}
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	f, active := &e.fabric, e.info.State == port.Active
	add(e.watch.err != nil, "cannot read the port's state: %v", e.watch.err)
	add(e.watch.err == nil && !active, "the port is %v, so it reaches no SA", e.info.State)
	add(active && e.pointsAtItself(), "the port's SM LID is its own, so the SA is unknown: run saproxy unsteer")
	add(e.cfg.Agent && !e.server.held(), degradedAgent)
	add(e.cfg.Notices.Reports && !e.reports.agent.held(), degradedReports)
	add(active && f.silent, degradedSilent)
	if active && f.awake && !f.waking.pending() && !f.silent {
		add(e.reports.agent.held() && !f.subscribed, "the SA has not accepted the subscription, so the short TTL applies")
		add(f.qos == qosUnknown, "the SA has not said whether QoS is on, so each ServiceID has entries of its own")
	}
	fixed := len(lines)
	for attr, tr := range e.replica.trouble {
		add(tr.err != nil, "no %v tables, so single queries do their work: %v", attr, tr.err)
	}
	slices.Sort(lines[fixed:])
	return lines
}
