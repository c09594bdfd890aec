// Package port is the seam between saproxy and an InfiniBand port: whole SA messages in
// and out, and the port's state. Its subpackages reach a real port (umad), a node of
// ibsim (ibsim) and the embedded fabric (sim).
package port

import (
	"context"
	"errors"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// MaxMessage is the longest message that a port sends or delivers.
const MaxMessage = 64 << 20

// The well-known address of the general services interface, where the SA listens.
const (
	GSIQP   mad.QPN = 1
	GSIQKey uint32  = 0x80010000
)

var (
	// ErrMethodInUse means that another agent on the port holds one of the methods.
	ErrMethodInUse = errors.New("another program on the port holds the method")
	// ErrClosed means that the port or the agent was closed.
	ErrClosed = errors.New("port closed")
)

// Port is one InfiniBand port. Its methods are safe for concurrent use.
type Port interface {
	// Name returns the port as a user writes it: "mlx5_0:1", "ibsim:NODE" or "sim".
	Name() string
	// Info reads the port's state afresh. It fails once the device is gone.
	Info() (Info, error)
	// Register adds an agent of the SA class. It receives the responses to its own
	// requests, and all requests with the given methods. A method has one owner per port.
	Register(h Handler, methods ...mad.Method) (Agent, error)
	// Close closes the port and its agents.
	Close() error
}

// Handler receives an agent's messages, one at a time. It may call Send, but must not
// wait for other messages or close the agent. The message is valid until it returns,
// and may be too short for its headers.
type Handler func(Packet)

// Packet is a message as it arrived, after RMPP reassembly.
type Packet struct {
	Message mad.Message
	From    Addr
	// Cut marks a table whose end may be missing: C programs under ibsim send only
	// the first MAD of one.
	Cut bool
}

// Agent sends SA messages. Its methods are safe for concurrent use.
type Agent interface {
	// Send sends m once, and neither keeps nor changes it. It does not wait for the peer,
	// and never calls a Handler itself. A message with the RMPP Active flag goes by RMPP,
	// and the port fills in the rest of that header.
	//
	// A request's timeout says how long its response is awaited. Its passing is not
	// reported, and until then the low 32 TID bits must not be used again. The top 32
	// belong to the port. A response has timeout 0 and the request's whole TID, and is
	// sent by the agent that received the request, to the address that it came from.
	Send(m mad.Message, to Addr, timeout time.Duration) error
	// LastSegment returns when the unfinished RMPP response with these low 32 TID bits
	// last grew. It is zero if there is none, or where the kernel reassembles.
	LastSegment(tid mad.TID) time.Time
	// Close gives the methods up. The Handler is not called after it returns.
	Close() error
}

// Addr is the other end of a message, and the local choices that reach it.
type Addr struct {
	LID       mad.LID
	QP        mad.QPN // addressed with GSIQKey
	SL        mad.SL
	PKeyIndex uint16 // into the local P_Key table
	PathBits  uint8  // which of the local port's LIDs
	GRH       GRH
}

// GRH is a global route header. The zero value is none.
type GRH struct {
	Present   bool
	GID       mad.GID // the other end's
	GIDIndex  uint8   // of the local GID
	HopLimit  uint8
	TClass    uint8
	FlowLabel uint32
}

// SMA is implemented by ports whose own subnet management agent can be reached, which
// steering needs.
type SMA interface {
	// PortInfo exchanges a directed-route SMP of zero hops for this port's PortInfo:
	// a SubnGet if set is nil, else a SubnSet. An SMA drops what bears a wrong M_Key,
	// so the call then ends with ctx.
	PortInfo(ctx context.Context, mkey uint64, set *[64]byte) ([64]byte, error)
}
