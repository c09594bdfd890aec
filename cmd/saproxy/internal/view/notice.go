package view

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
)

// Event is a notice with its details decoded.
type Event struct {
	Time      time.Time `json:"time"`
	Port      string    `json:"port"`
	Event     string    `json:"event"`
	Trap      mad.Trap  `json:"trap"` // of a vendor's notice, the device ID
	GID       mad.GID   `json:"gid,omitzero"`
	LID       mad.LID   `json:"lid,omitzero"`
	Name      string    `json:"name,omitempty"` // of the port with that GID or LID
	Type      uint8     `json:"type"`
	Producer  uint32    `json:"producer"`
	IssuerLID mad.LID   `json:"issuer_lid"`
	IssuerGID mad.GID   `json:"issuer_gid"`
	Details   string    `json:"details"` // in hex
}

// traps has the generic traps' names, and where their details hold the subject's LID.
var traps = map[mad.Trap]struct {
	name  string
	lidAt int // negative for nowhere
}{
	mad.TrapPortUp:       {"port-up", -1},
	mad.TrapPortDown:     {"port-down", -1},
	mad.TrapGroupCreated: {"group-created", -1},
	mad.TrapGroupDeleted: {"group-deleted", -1},
	mad.TrapLinkChanged:  {"link-changed", 0},
	129:                  {"link-integrity", 2},
	130:                  {"buffer-overrun", 2},
	131:                  {"flow-control-timeout", 2},
	mad.TrapPortChanged:  {"port-changed", 2},
	145:                  {"system-image-changed", 2},
}

// EventOf decodes a notice.
func EventOf(received control.Notice) Event {
	n := received.Notice
	e := Event{
		Time: received.Time, Port: received.Port, Event: "vendor", Trap: n.Trap, Type: n.Type, Producer: n.Producer,
		IssuerLID: n.IssuerLID, IssuerGID: n.IssuerGID, Details: hex.EncodeToString(n.Details[:]),
	}
	if n.Generic {
		trap, known := traps[n.Trap]
		e.Event = cmp.Or(trap.name, "other")
		e.GID, _ = n.Subject()
		if known && trap.lidAt >= 0 {
			e.LID = mad.LID(binary.BigEndian.Uint16(n.Details[trap.lidAt:]))
		}
	}
	return e
}

func (e Event) String() string {
	subject := fmt.Sprintf("from LID %d", e.IssuerLID)
	if e.GID != (mad.GID{}) {
		subject = fmt.Sprintf("GID %v", e.GID)
	} else if e.LID != 0 {
		subject = fmt.Sprintf("LID %d", e.LID)
	}
	return fmt.Sprintf("%s  %s  trap %-3d  %-13s  %s", e.Time.Local().Format("2006-01-02 15:04:05.000"), Text(e.Port), e.Trap, e.Event, named(e.Name, subject))
}
