package port

import (
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// State is a port's logical state, as in PortInfo.
type State uint8

// The states of a port. Only an active one reaches the SA.
const (
	Down State = iota + 1
	Init
	Armed
	Active
)

func (s State) String() string {
	if s < Down || s > Active {
		return fmt.Sprintf("state %d", uint8(s))
	}
	return [...]string{"down", "init", "armed", "active"}[s-Down]
}

// Info is a port's state at one moment.
type Info struct {
	State State
	LID   mad.LID // the base LID
	LMC   uint8
	GID   mad.GID
	SMLID mad.LID // MasterSMLID
	SMSL  mad.SL
	IsSM  bool       // an SM runs on this port, master or not
	PKeys []mad.PKey // the table by index; trailing empty entries may be left out

	// NeedsGRH is set on an SR-IOV virtual function. Every address must then have a GRH, since
	// the port shares its LID with the other functions, the SM's possibly among them.
	NeedsGRH bool

	// Dropped counts the packets that no agent could be given: too short to route, with a
	// method that nobody owns, or late. It stays 0 on a real port, where the kernel drops them.
	Dropped uint64
}

// Owns reports whether lid is one of the port's 2^LMC LIDs.
func (i *Info) Owns(lid mad.LID) bool { return i.LID != 0 && lid>>i.LMC == i.LID>>i.LMC }

// wellKnownSA is the GUID to which any SA answers.
const wellKnownSA mad.GUID = 0x0200000000000002

// SA returns the SA's address: the SM's LID and SL, in the default partition, and with a
// GRH if the port needs one.
func (i *Info) SA() Addr {
	index := slices.Index(i.PKeys, mad.DefaultPKey)
	if index < 0 {
		index = max(0, slices.Index(i.PKeys, mad.DefaultPKey.Partition()))
	}
	addr := Addr{LID: i.SMLID, QP: GSIQP, SL: i.SMSL, PKeyIndex: uint16(index)}
	if i.NeedsGRH {
		addr.GRH = GRH{Present: true, GID: mad.NewGID(i.GID.Prefix(), wellKnownSA)}
	}
	return addr
}
