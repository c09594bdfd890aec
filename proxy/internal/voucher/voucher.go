// Package voucher is a node's side of the master's protocol. It finds the master, asks it
// what has changed, verifies the answer, and fetches the rules and classes that it names.
// It knows nothing of what the node holds.
package voucher

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// Life is how long after it was asked for a voucher lets a node answer.
	Life = time.Second
	// RenewAfter is the age from which a node that has queries should call Renew.
	RenewAfter = 600 * time.Millisecond
	// Patience is the longest that Renew takes to deliver something, once the last
	// voucher's Life is over.
	Patience = 250 * time.Millisecond
)

// Master says whom a Client follows.
type Master struct {
	// Keys are those that the master may sign with.
	Keys []ed25519.PublicKey
	// Addresses are tried in turn. With none, the master is on the SM's port.
	Addresses []Address
}

func (m Master) check() error {
	if len(m.Keys) == 0 {
		return errors.New("there is no public key for the master")
	}
	for _, key := range m.Keys {
		if len(key) != ed25519.PublicKeySize {
			return fmt.Errorf("the master's public key has %d bytes, not %d", len(key), ed25519.PublicKeySize)
		}
	}
	return nil
}

// Config configures a Client.
type Config struct {
	Master
	// SA finds the path to an address that is a GID. It must reach the real SA.
	SA sa.Doer

	// Report, Rules and Deliver are called on the client's own goroutine, with no lock held.
	// They may call any method but Close. Without Report, the master does not list the node.
	// The client fills in the digest of the rules.
	Report func() mad.NodeReport
	// Wanted, which may be nil, is called like Report. It gives the tables to ask the master for.
	Wanted func() []mad.TableShape
	// Rules, which may be nil, is given the text of the master's rules whenever that changes. It is
	// empty if there are none, and once the key that vouched for them is withdrawn.
	Rules func(text string)
	// Deliver is given each voucher in order, and nil when the master has given none in
	// time. After nil, and until the next voucher, nothing should wait for the master.
	Deliver func(*Voucher)
}

// Address is where a master may be: a GID, or else a LID.
type Address struct {
	GID mad.GID
	LID mad.LID
}

// Voucher is the master's verified word on what changed since the last one delivered.
type Voucher struct {
	// Asked is when the request was sent. The voucher is good until Life after it.
	Asked time.Time

	// Changed is set by any change, even one that names no port. It ends every "no path".
	Changed    bool
	LIDs       []mad.LIDRange // sorted, and apart from each other
	GUIDs      []mad.GUID
	Recheck    bool
	Everything bool

	// Restarted means that another incarnation of a master gave the last voucher, or none did.
	// The changes are then those since this one started.
	Restarted bool
	// Reading is a digest of all that the master compares. FirstReading is what that was before
	// the changes, if Restarted. Zero means unknown.
	Reading, FirstReading mad.Digest

	SM            mad.GUID // the port of the SM that the master watches
	FullCoverage  bool
	Ports         int
	QoSKnown, QoS bool
	// Classes is nil if the master has none, and while new ones are on their way.
	Classes *mad.Classes

	// What the master shares, as in mad.Voucher.
	Edition  uint64
	PortList mad.Digest
	Offers   []mad.Offer
	Outdated []mad.LIDRange
}

// Status is what a Client knows of its master.
type Status struct {
	LID          mad.LID   // where it last asked
	Vouched      bool      // whether the last attempt gave a voucher
	Problem      string    // if not, why
	Last         time.Time // when the last voucher was asked for
	FullCoverage bool
	Ports        int
	Rules        mad.Digest // of those held
	Classes      mad.Digest
	HasClasses   bool // the master has, though they may still be on their way
	WrongKey     bool // the last attempt failed, and got an answer that no key fits

	Vouchers  uint64
	Failures  uint64 // attempts that gave no voucher
	Forged    uint64 // not signed with the key, or a document with a wrong digest
	Replayed  uint64 // signed, but for no open request of this node
	Malformed uint64
}
