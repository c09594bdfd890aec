// Package master watches the fabric once for all nodes, and vouches to each for what has
// not changed. It never works a path out.
package master

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/share"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/watch"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Config configures a Master.
type Config struct {
	Key ed25519.PrivateKey
	// Host is where OpenSM may run, and OpenSMConfig, if set, the file that it must read.
	Host         opensm.Host
	OpenSMConfig string
	// RoutingEngine is the SM's, for where its process is out of reach.
	RoutingEngine smview.Engine
	// ShareTables gives nodes their tables of paths from a few answers of the SA's; see package share.
	ShareTables bool
	// Rules is the text of the first rules; see SetRules.
	Rules   []byte
	Version string
	Log     *slog.Logger // nil logs nothing
	// History, if set, takes the events in place of a new one, which would write them to Log.
	History *history.History
}

// Master serves one fabric through one port. Its methods are safe for concurrent use.
type Master struct {
	cfg     Config
	port    string
	started time.Time
	ledger  *ledger.Ledger
	fleet   *fleet
	watcher *watch.Watcher
	sharer  *share.Sharer // nil unless tables are shared
	server  *server

	hostRules atomic.Bool // some rule has match.host
}

// Start starts a master on a port whose Info names the real SM. It refuses vouchers
// until it has heard the SA and listed the ports.
func Start(p port.Port, cfg Config) (*Master, error) {
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	m := &Master{cfg: cfg, port: p.Name(), started: time.Now(), ledger: ledger.New(log)}
	info, err := p.Info()
	if err != nil {
		return nil, err
	}
	m.fleet = newFleet(info.GID.GUID(), func() mad.GUID { return m.ledger.State().SM })
	if cfg.History != nil {
		m.ledger.KeepEventsIn(cfg.History)
	}
	m.ledger.Note(history.Master, "started on "+p.Name())
	if err = m.SetRules(cfg.Rules); err != nil {
		return nil, err
	}
	if cfg.ShareTables {
		m.sharer = share.New(m.ledger, log)
	}
	if m.server, err = startServer(p, cfg.Key, m.ledger, m.fleet, m.sharer); err != nil {
		return nil, err
	}
	sm := smview.Config{Host: cfg.Host, OpenSMConfig: cfg.OpenSMConfig, Engine: cfg.RoutingEngine}
	m.watcher, err = watch.Start(watch.Config{Port: p, SM: sm, Ledger: m.ledger, Log: log})
	if err != nil {
		m.server.close()
		return nil, err
	}
	if m.sharer != nil {
		m.sharer.Start(m.watcher)
	}
	return m, nil
}

// Close stops the master, and leaves its port open.
func (m *Master) Close() error {
	if m.sharer != nil {
		m.sharer.Close()
	}
	return errors.Join(m.server.close(), m.watcher.Close())
}

// SetRules gives all nodes the text of [[rule]] tables, which the caller has checked.
func (m *Master) SetRules(text []byte) error {
	if len(text) > mad.MaxDocument {
		return fmt.Errorf("the rules take %d bytes, and nodes are sent %d at most", len(text), mad.MaxDocument)
	}
	set, _ := config.ParseRules("", text)
	m.hostRules.Store(set.HasHosts())
	m.ledger.Update(func(s *ledger.State) { s.Rules = ledger.NewDocument(text) })
	return nil
}

// Flush says what all nodes are to forget: a GID, a LID, or with neither, everything.
type Flush struct {
	GID *mad.GID `json:"gid,omitempty"`
	LID *mad.LID `json:"lid,omitempty"`
}

// Flush reaches each node with its next voucher.
func (m *Master) Flush(f Flush) {
	c := ledger.Change{Everything: f == Flush{}}
	var ports []history.Port
	if f.LID != nil {
		ports = append(ports, m.watcher.PortAt(*f.LID))
	}
	if f.GID != nil {
		// The GUID finds an entry with a wrong LID, and the LID the port's alias GUIDs.
		c.GUIDs = []mad.GUID{f.GID.GUID()}
		if p, ok := m.watcher.PortOf(f.GID.GUID()); ok {
			ports = append(ports, p)
		}
	}
	for _, p := range ports {
		c.LIDs = append(c.LIDs, p.LIDs)
	}
	m.ledger.Record(history.Flush, "saproxy fleet flush", c, ports...)
}

// Status is the state of a master.
type Status struct {
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Port    string    `json:"port"`
	Key     string    `json:"key"` // the public key's fingerprint

	Watching bool     `json:"watching"` // if not, it gives no vouchers
	Problem  string   `json:"problem,omitempty"`
	SM       mad.GUID `json:"sm"`
	SMLID    mad.LID  `json:"sm_lid"`
	SMHost   string   `json:"sm_host,omitempty"` // its node's description
	Standby  bool     `json:"standby"`           // this host's SM is not the active one
	BesideSM bool     `json:"beside_sm"`         // the active SM runs on the master's port, where nodes ask by default
	Ports    int      `json:"ports"`

	FullCoverage bool              `json:"full_coverage"`
	Sees         []string          `json:"sees"`
	Limits       map[string]string `json:"limits"`          // what it does not see, and why
	Fixes        map[string]string `json:"fixes,omitempty"` // for those limits
	// EditPending is the path of a QoS policy that the SM is not known to have loaded.
	EditPending string `json:"edit_pending,omitempty"`
	// Contrary counts the changes of a path that no sweep, table or edit explained.
	Contrary uint64 `json:"contrary"`

	QoS       bool   `json:"qos"`
	Classes   int    `json:"classes"` // of ServiceIDs; 0 while keys are exact
	NoClasses string `json:"no_classes,omitempty"`
	Rules     string `json:"rules"` // their digest as nodes report it; empty if there are none

	Sharing *share.Status `json:"sharing,omitempty"` // nil without --share-tables

	Sweeps   uint64        `json:"sweeps"`
	Notices  uint64        `json:"notices"`
	Changes  ledger.Totals `json:"changes"`
	Requests Requests      `json:"requests"`
	Denied   uint64        `json:"denied"` // queries, by the nodes' rules, while this master knew them
	Nodes    []Node        `json:"nodes"`  // by name
}

// Status returns the state of the master and its nodes.
func (m *Master) Status() Status {
	now, state := time.Now(), m.ledger.State()
	s := Status{
		Version: m.cfg.Version, Started: m.started, Port: m.port, Key: keyfile.Fingerprint(m.cfg.Key.Public().(ed25519.PublicKey)),
		Watching: state.Watching(now), Problem: state.Problem, SM: state.SM, SMLID: state.SMLID, Ports: state.Ports,
		Sees: []string{}, Limits: map[string]string{}, Fixes: map[string]string{}, QoS: state.QoS, Classes: state.ClassCount, NoClasses: state.NoClasses,
		Rules: shortDigest(state.Rules.Digest), SMHost: state.SMHost, Standby: state.Standby, EditPending: state.EditPending, Contrary: state.Contrary,
		Sweeps: state.Sweeps, Notices: state.Notices, Changes: m.ledger.Totals(), Requests: m.server.requests(), Nodes: m.fleet.list(now),
		Denied: m.fleet.deniedQueries(), BesideSM: state.SM == m.fleet.own,
	}
	if m.sharer != nil {
		s.Sharing = new(m.sharer.Status())
	}
	if m.hostRules.Load() {
		explainHostRules(s.Nodes)
	}
	if !s.Watching && s.Problem == "" {
		s.Problem = "the ports are not listed yet"
	}
	for topic, limit := range m.ledger.Limits() {
		s.Limits[topic], s.Fixes[topic] = limit.Why, limit.Fix
	}
	s.FullCoverage = s.Watching && len(s.Limits) == 0
	for _, topic := range watch.Topics() {
		if s.Limits[topic] == "" {
			s.Sees = append(s.Sees, topic)
		}
	}
	return s
}
