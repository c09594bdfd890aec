package proxy

import (
	"time"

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
	Subscribed    bool   `json:"subscribed"`    // to the traps that invalidate; not while it holds nothing, nor under a master
	Subscriptions int    `json:"subscriptions"` // at the SA
	Subscribers   int    `json:"subscribers"`   // local subscriptions and watches
	QoS           string `json:"qos"`           // on, off or unknown
	SASilent      bool   `json:"sa_silent"`

	Hits      uint64 `json:"hits"`       // from the LRU or the replica, stale ones included
	Misses    uint64 `json:"misses"`     // queries that could have been hits
	SAQueries uint64 `json:"sa_queries"` // all requests sent to the SA, retries and background work included
	Saved     uint64 `json:"saved"`      // queries answered less SAQueries, or 0
	Denied    uint64 `json:"denied"`     // by a rule

	Comparisons uint64        `json:"comparisons"`      // of a held answer with the SA's
	Differences uint64        `json:"differences"`      // among those, which nothing had announced
	Shadow      *ShadowStatus `json:"shadow,omitempty"` // in shadow mode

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
	Warnings      []string          `json:"warnings"` // what works, but saves the SA less than it could

	Rules    []RuleCount   `json:"rules"`    // those that have decided a query
	Failures []Failure     `json:"failures"` // the latest, oldest first
	Master   *MasterStatus `json:"master,omitempty"`

	Storage *StorageStatus `json:"storage,omitempty"` // once its replica is built
}

// RuleCount is how many queries one rule has decided.
type RuleCount struct {
	Rule  string `json:"rule"`
	Count uint64 `json:"count"`
}

// Failure is a path lookup that left its client without a path, other than by a hit on "no records".
type Failure struct {
	Time   time.Time       `json:"time"`
	Client policy.Client   `json:"client"`
	Mask   mad.Mask        `json:"mask"`
	Query  *mad.PathRecord `json:"query"`
	Reason string          `json:"reason"`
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
		Agent: e.front.agent.held(), Reports: e.reports.agent.held(), Subscribed: e.fabric.Subscribed(),
		QoS: view.QoS.String(), SASilent: e.fabric.Silent(), Entries: held.Entries, Bytes: held.Bytes,
		Tables: held.Tables, TablePaths: held.TablePaths, TableBytes: held.TableBytes, ReplicaAge: held.OldestTable.Seconds(),
		Drops: map[string]uint64{}, Invalidations: map[string]uint64{}, Master: e.master.status(),
		SA: e.sa.Stats(), Degraded: e.degraded(), Storage: e.storageStatus(),
	}
	s.Comparisons, s.Differences, s.Shadow = e.store.Comparisons(), e.fabric.Differences(), e.shadowStatus()
	s.Subscriptions, s.Subscribers, s.Drops["dead_subscriber"] = e.subs.Counts()
	s.Drops["unclaimed"], s.Drops["log_line"] = view.Port.Dropped, e.log.Dropped()
	for cause, n := range held.Invalidations {
		s.Invalidations[store.Cause(cause).String()] = n
	}
	if m := s.Master; m != nil && e.fabric.MasterAway() {
		s.Degraded = append(s.Degraded, "the master gives no voucher, so this port follows the fabric alone: "+m.Problem)
	}
	e.count.report(&s, e.loop.Now())
	return s
}

func (e *Engine) degraded() []string {
	lines := append([]string{}, e.fabric.Degraded(e.reports.agent.held())...)
	if e.cfg.Agent && !e.front.agent.held() {
		lines = append(lines, degradedAgent)
	}
	if e.reports.denied() {
		lines = append(lines, degradedReports)
	}
	if rules := e.master.rules.Load(); rules != nil && rules.err != nil {
		lines = append(lines, "cannot read the master's rules, so the former ones stay: "+rules.err.Error())
	}
	return append(lines, e.tables.Degraded()...)
}
