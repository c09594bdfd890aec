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

	// Dropped counts the packets that no agent could be given: too short to route, with a
	// method that nobody owns, or late. It stays 0 on a real port, where the kernel drops them.
	Dropped uint64
}

// Owns reports whether lid is one of the port's 2^LMC LIDs.
func (i *Info) Owns(lid mad.LID) bool { return i.LID != 0 && lid>>i.LMC == i.LID>>i.LMC }

// SA returns the SA's address: the SM's LID and SL, in the default partition.
func (i *Info) SA() Addr {
	index := slices.Index(i.PKeys, mad.DefaultPKey)
	if index < 0 {
		index = max(0, slices.Index(i.PKeys, mad.DefaultPKey.Partition()))
	}
	return Addr{LID: i.SMLID, QP: GSIQP, SL: i.SMSL, PKeyIndex: uint16(index)}
}
