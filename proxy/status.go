package proxy

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	degradedAgent   = "an SM or another program holds the SA's methods on this port, so clients that send MADs are not served"
	degradedReports = "another program holds Report on this port, so there is no subscription and the short TTL applies"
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
	e.loop.Do(func() { idle = e.fabric.Port.Idle() })
	if idle {
		e.fabric.Port.Read()
	}
	e.loop.Lock()
	defer e.loop.Unlock()
	view, held := e.fabric.View(), e.store.Usage(e.loop.Now())
	s := Status{
		Name: e.name, State: view.Port.State.String(), LID: view.Port.LID, SMLID: view.Port.SMLID, GID: view.Port.GID,
		Agent: e.front.agent.held(), Reports: e.reports.agent.held(), Subscribed: view.Subscribed,
		QoS: view.QoS.String(), SASilent: e.fabric.Silent(), Entries: held.Entries, Bytes: held.Bytes,
		Tables: held.Tables, TablePaths: held.TablePaths, TableBytes: held.TableBytes, ReplicaAge: held.OldestTable.Seconds(),
		Drops: map[string]uint64{}, Invalidations: map[string]uint64{}, Notices: e.count.notices,
		SA: e.sa.Stats(), Degraded: e.degraded(),
	}
	s.Subscriptions, s.Subscribers, s.Drops["dead_subscriber"] = e.subs.Counts()
	s.Drops["unclaimed"], s.Drops["log_line"] = view.Port.Dropped, e.log.Dropped()
	for cause, n := range held.Invalidations {
		s.Invalidations[store.Cause(cause).String()] = n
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
}

func (e *Engine) degraded() []string {
	lines := append([]string{}, e.fabric.Degraded(e.reports.agent.held())...)
	if e.cfg.Agent && !e.front.agent.held() {
		lines = append(lines, degradedAgent)
	}
	if e.cfg.Notices.Reports && !e.reports.agent.held() {
		lines = append(lines, degradedReports)
	}
	return append(lines, e.tables.Degraded()...)
}
