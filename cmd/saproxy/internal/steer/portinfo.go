package steer

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// smaTimeout is how long the port's own SMA may take.
const smaTimeout = 2 * time.Second

// ErrMKey means that the SM protects the port with an M_Key other than the one given.
var ErrMKey = errors.New("the port is protected by an M_Key: give it as m_key under [steer] in the configuration, or run without --steer")

// portInfo is the PortInfo attribute.
type portInfo [64]byte

var be = binary.BigEndian

func (p *portInfo) mkey() uint64   { return be.Uint64(p[0:]) }
func (p *portInfo) lid() mad.LID   { return mad.LID(be.Uint16(p[16:])) }
func (p *portInfo) smLID() mad.LID { return mad.LID(be.Uint16(p[18:])) }

// pointedAt returns the value to Set so that only MasterSMLID changes.
func (p portInfo) pointedAt(sm mad.LID) *[64]byte {
	be.PutUint16(p[18:], uint16(sm))
	// In these, zero means "no change", and repeating a state is an error.
	p[29] = 0      // LinkWidthEnabled
	p[32] &^= 0x0f // PortState
	p[33] = 0      // PortPhysicalState and LinkDownDefaultState
	p[35] &^= 0x0f // LinkSpeedEnabled
	p[63] &^= 0x1f // LinkSpeedExtEnabled
	// The kernel reads the SM's LID again only after a port event, which this raises.
	p[51] |= 0x80 // ClientReregister
	return (*[64]byte)(&p)
}

// agent talks to a port's SMA.
type agent struct {
	sma  port.SMA
	mkey uint64
}

func agentOf(p port.Port, mkey uint64) (agent, error) {
	sma, ok := p.(port.SMA)
	if !ok {
		return agent{}, fmt.Errorf("port %s cannot be steered: it has no subnet management agent", p.Name())
	}
	return agent{sma, mkey}, nil
}

func (a agent) get() (portInfo, error) {
	info, err := a.exchange(nil)
	// Protection level 0 shows the key to anyone. Seeing it is not being given it.
	if err == nil && info.mkey() != 0 && info.mkey() != a.mkey {
		return portInfo{}, ErrMKey
	}
	return info, err
}

// point sets MasterSMLID, and leaves the rest as get just found it.
func (a agent) point(current portInfo, sm mad.LID) error {
	info, err := a.exchange(current.pointedAt(sm))
	if err == nil && info.smLID() != sm {
		return fmt.Errorf("the port kept SM LID %d when given %d", info.smLID(), sm)
	}
	return err
}

// exchange takes no context from its caller: a Set must not be left in doubt at shutdown.
func (a agent) exchange(set *[64]byte) (portInfo, error) {
	ctx, cancel := context.WithTimeout(context.Background(), smaTimeout)
	defer cancel()
	info, err := a.sma.PortInfo(ctx, a.mkey, set)
	switch {
	case errors.Is(err, unix.EINVAL): // what the drivers of real HCAs make of a wrong M_Key
		return portInfo{}, fmt.Errorf("the port's SMA refuses the request (%w), most likely because %w", unix.EINVAL, ErrMKey)
	case err != nil && ctx.Err() != nil:
		return portInfo{}, fmt.Errorf("no answer from the port's SMA, most likely because %w", ErrMKey)
	}
	return info, err
}
