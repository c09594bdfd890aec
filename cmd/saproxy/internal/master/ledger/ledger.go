// Package ledger is what the master vouches for: a journal of changes, the state of the
// fabric, and the documents. The watcher writes it, and the server reads it.
package ledger

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/mad"
)

// State is what the master knows at one moment.
type State struct {
	// WatchedUntil is when vouchers end unless the SA is heard again.
	WatchedUntil time.Time
	Problem      string // why the SA was not heard last time

	SM            mad.GUID
	SMLID         mad.LID
	SMHost        string // its node's description
	Standby       bool   // this host has a standby SM, so nodes ask another master
	Ports         int    // 0 until they were first listed
	QoSKnown, QoS bool

	// Reading is a digest of all that the master compares, or zero until it has read it all once.
	// A master that starts on an unchanged fabric must come to the same. Set it only after the
	// changes that lead to it are in the journal.
	Reading mad.Digest

	Rules, Classes mad.Document
	ClassCount     int    // of ServiceIDs
	NoClasses      string // why there are none
	Sweeps         uint64
	Notices        uint64

	EditPending string // the path of a QoS policy that is not known to be loaded
	Contrary    uint64 // the changes of a path that nothing explained
}

// Watching reports whether the master may give vouchers.
func (s *State) Watching(now time.Time) bool { return s.Ports > 0 && now.Before(s.WatchedUntil) }

// NewDocument returns body with its digest.
func NewDocument(body []byte) mad.Document {
	return mad.Document{Digest: mad.DigestOf(body), Body: body}
}

// Totals counts the changes by kind.
type Totals struct {
	Ports      uint64 `json:"ports"` // how often one was named
	Recheck    uint64 `json:"recheck"`
	Everything uint64 `json:"everything"`

	LastEverything time.Time `json:"last_everything,omitzero"`
	Reason         string    `json:"reason,omitempty"` // for that one
}

// Ledger is safe for concurrent use.
type Ledger struct {
	log     *slog.Logger
	history *history.History

	mu           sync.RWMutex
	journal      journal
	state        State
	firstReading mad.Digest
	limits       map[string]Limit
	totals       Totals
}

// New returns the ledger of a new incarnation.
func New(log *slog.Logger) *Ledger {
	return &Ledger{log: log, history: history.New(log), journal: newJournal(), limits: map[string]Limit{}}
}

// Update changes the state. The function runs under the ledger's lock.
func (l *Ledger) Update(change func(*State)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.state)
	l.firstReading = cmp.Or(l.firstReading, l.state.Reading)
}

// State returns a copy of the state.
func (l *Ledger) State() State {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.state
}

// Position returns the journal's.
func (l *Ledger) Position() mad.Position {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.journal.now
}

// Totals returns the counts of changes.
func (l *Ledger) Totals() Totals {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.totals
}

// Voucher returns the answer to a request, or false if the master is not watching.
func (l *Ledger) Voucher(nonce [16]byte, since mad.Position, now time.Time) (mad.Voucher, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	s := &l.state
	if !s.Watching(now) {
		return mad.Voucher{}, false
	}
	c := l.journal.since(since)
	v := mad.Voucher{
		Nonce: nonce, Since: since, Now: l.journal.now, SM: s.SM, Ports: uint16(s.Ports), FullCoverage: len(l.limits) == 0,
		QoSKnown: s.QoSKnown, QoS: s.QoS, Rules: s.Rules.Digest, Classes: s.Classes.Digest,
		Everything: c.Everything, Recheck: c.Recheck, LIDs: c.LIDs, GUIDs: c.GUIDs, Reading: s.Reading,
	}
	if since.Incarnation != v.Now.Incarnation {
		v.FirstReading = l.firstReading
	}
	return v, true
}

// Document returns the current document with this digest.
func (l *Ledger) Document(digest mad.Digest) (mad.Document, bool) {
	s := l.State()
	held := []mad.Document{s.Rules, s.Classes}
	if i := slices.IndexFunc(held, func(d mad.Document) bool { return d.Digest == digest }); i >= 0 {
		return held[i], true
	}
	return mad.Document{}, false
}
