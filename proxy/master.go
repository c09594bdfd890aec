package proxy

import (
	"crypto/ed25519"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
	"github.com/saproxy/saproxy/proxy/port"
)

// DefaultMasterTTL is MasterConfig.TTL if that is zero.
const DefaultMasterTTL = 6 * time.Hour

// MasterConfig makes an engine follow a master, which watches the fabric for all nodes.
// While the master is away, the engine works as it would without one.
type MasterConfig struct {
	PublicKey ed25519.PublicKey
	// OtherKeys are accepted as well, so that a change of the master's key leaves no node alone.
	OtherKeys []ed25519.PublicKey
	Addresses []MasterAddress // tried in turn; with none, the SM's port
	TTL       time.Duration   // while the master sees every change

	// ParseRules reads the master's rules, which apply to the queries that the engine's own
	// policy leaves with the zero Decision. If it is nil, they are ignored.
	ParseRules func(text string) (policy.Policy, error)
	// Describe, which may be nil, gives the node's line in the master's list.
	Describe func() NodeReport
}

// MasterAddress is where a master may be: a GID, or else a LID.
type MasterAddress struct {
	GID mad.GID
	LID mad.LID
}

// NodeReport is what a node tells its master about itself, beside what the engine knows.
type NodeReport struct {
	Name, Version string
	Policy        mad.Digest // of the node's own rules
	Degraded      []string
}

// MasterStatus is what an engine knows of its master.
type MasterStatus struct {
	LID          mad.LID    `json:"lid"`               // where it last asked
	Vouched      bool       `json:"vouched"`           // whether that gave a voucher
	Problem      string     `json:"problem,omitempty"` // if not, why
	Age          float64    `json:"age"`               // seconds since the last voucher, or 0 before the first
	FullCoverage bool       `json:"full_coverage"`
	Ports        int        `json:"ports"`
	Rules        mad.Digest `json:"rules"`
	Classes      mad.Digest `json:"classes"`

	Vouchers  uint64 `json:"vouchers"`
	Failures  uint64 `json:"failures"` // attempts that gave no voucher
	Forged    uint64 `json:"forged"`
	Replayed  uint64 `json:"replayed"`
	Malformed uint64 `json:"malformed"`
}

func (c *MasterConfig) master() voucher.Master {
	m := voucher.Master{Keys: append([]ed25519.PublicKey{c.PublicKey}, c.OtherKeys...)}
	for _, a := range c.Addresses {
		m.Addresses = append(m.Addresses, voucher.Address(a))
	}
	return m
}

func masterStatusOf(s voucher.Status) *MasterStatus {
	out := &MasterStatus{
		LID: s.LID, Vouched: s.Vouched, Problem: s.Problem, FullCoverage: s.FullCoverage, Ports: s.Ports, Rules: s.Rules, Classes: s.Classes,
		Vouchers: s.Vouchers, Failures: s.Failures, Forged: s.Forged, Replayed: s.Replayed, Malformed: s.Malformed,
	}
	if !s.Last.IsZero() {
		out.Age = time.Since(s.Last).Seconds()
	}
	return out
}

// masterLink connects the engine to the client that fetches its vouchers. Its methods take
// the locks themselves unless they say otherwise.
type masterLink struct {
	e      *Engine
	client atomic.Pointer[voucher.Client]
	rules  atomic.Pointer[masterRules] // the last that the master gave; they stay while it is away

	mu  sync.Mutex // keeps calls of configure apart; taken before the engine's lock
	cfg atomic.Pointer[MasterConfig]
}

type masterRules struct {
	policy policy.Policy
	err    error // why the master's latest could not replace these
}

// configure starts, changes or with nil ends the link.
func (l *masterLink) configure(cfg *MasterConfig) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch client := l.client.Load(); {
	case cfg == nil || l.e.ctx.Err() != nil:
		l.end()
	case client == nil:
		err = l.start(cfg)
	case !reflect.DeepEqual(l.cfg.Load().master(), cfg.master()):
		err = client.SetMaster(cfg.master())
	}
	if err != nil {
		return fmt.Errorf("follow the master on %s: %w", l.e.name, err)
	}
	l.cfg.Store(cfg)
	return nil
}

func (l *masterLink) start(cfg *MasterConfig) error {
	e := l.e
	client, err := voucher.New(e.port, voucher.Config{Master: cfg.master(), SA: e.sa, Report: l.report, Wanted: l.wanted, Rules: l.takeRules, Deliver: l.deliver})
	if err != nil {
		return err
	}
	l.cfg.Store(cfg)
	// In one step, since the client may deliver as soon as the engine has told it of the port.
	e.loop.Lock()
	defer e.loop.Unlock()
	l.client.Store(client)
	if !e.loop.Closed() {
		e.fabric.SetMaster(client.Renew)
	}
	return nil
}

func (l *masterLink) end() {
	if client := l.client.Swap(nil); client != nil {
		_ = client.Close() // it has stopped, whatever became of its agent
		l.rules.Store(nil)
		l.e.loop.Do(func() {
			l.e.fabric.SetMaster(nil)
			l.e.shared.Take(nil, nil)
		})
	}
}

// setPort needs no lock, and may have the engine's.
func (l *masterLink) setPort(info port.Info) {
	if client := l.client.Load(); client != nil {
		client.SetPort(info)
	}
}

func (l *masterLink) deliver(word *voucher.Voucher) {
	e := l.e
	e.loop.Do(func() {
		late := e.fabric.AwaitsVoucher(e.loop.Now())
		e.fabric.TakeVoucher(word)
		if client := l.client.Load(); client != nil {
			e.shared.Take(client, word)
		}
		if late {
			e.misses.answerWaiters() // those that could not wait any longer
		}
		e.reports.syncSoon() // the last subscriber may have gone
	})
}

func (l *masterLink) wanted() (shapes []mad.TableShape) {
	l.e.loop.Do(func() { shapes = l.e.shared.Wanted() })
	return shapes
}

func (l *masterLink) takeRules(text string) {
	cfg := l.cfg.Load()
	if cfg == nil || cfg.ParseRules == nil {
		return
	}
	rules, err := cfg.ParseRules(text)
	if err != nil {
		l.e.log.Warn("cannot read the master's rules, so the former ones stay", "error", err)
		rules = l.policy()
	}
	l.rules.Store(&masterRules{rules, err})
}

// policy returns the master's rules, or nil. It needs no lock.
func (l *masterLink) policy() policy.Policy {
	if rules := l.rules.Load(); rules != nil {
		return rules.policy
	}
	return nil
}

func (l *masterLink) report() mad.NodeReport {
	var node NodeReport
	cfg := l.cfg.Load()
	if cfg != nil && cfg.Describe != nil {
		node = cfg.Describe()
	}
	r := mad.NodeReport{Host: node.Name, Port: l.e.name, Version: node.Version, Policy: node.Policy}
	r.ByAddress = cfg != nil && len(cfg.Addresses) > 0
	l.e.loop.Do(func() {
		r.Hits, r.Problems = l.e.count.hits(), l.worstFirst(node.Degraded)
		r.Denied, r.Comparisons, r.Differences = l.e.count.denied, l.e.store.Comparisons(), l.e.fabric.Differences()
		r.Shadow = l.e.shadowStatus().report()
	})
	if cfg := l.cfg.Load(); cfg != nil {
		for _, key := range cfg.master().Keys {
			r.Keys = append(r.Keys, mad.KeyFingerprint(key)...)
		}
	}
	return r
}

// worstFirst returns the engine's problems and the node's. A screen shows only the first, and a
// master of the first protocol gets 64 bytes in all. It needs the engine's lock.
func (l *masterLink) worstFirst(ofNode []string) []string {
	var grave, mild []string
	if client := l.client.Load(); client != nil && client.Status().WrongKey {
		grave = append(grave, "wrong key: master.public_key is not this master's")
	}
	// These only make the node save the SA less.
	costly := append(l.e.tables.Degraded(), degradedAgent, degradedReports)
	for _, problem := range l.e.degraded() {
		if slices.Contains(costly, problem) {
			mild = append(mild, problem)
		} else {
			grave = append(grave, problem)
		}
	}
	return slices.Concat(grave, ofNode, mild)
}

// status returns nil without a master. It needs no lock, and may have the engine's.
func (l *masterLink) status() *MasterStatus {
	if client := l.client.Load(); client != nil {
		return masterStatusOf(client.Status())
	}
	return nil
}

// Classes returns the classes of ServiceID and QoSClass that the master has given, or nil.
func (e *Engine) Classes() (classes *mad.Classes) {
	e.loop.Do(func() { classes = e.fabric.View().Classes })
	return classes
}
