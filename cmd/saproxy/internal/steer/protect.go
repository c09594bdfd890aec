package steer

import (
	"errors"
	"fmt"
	"io"

	"github.com/saproxy/saproxy/proxy/port"
)

var errNoQP0 = errors.New("the port has no QP0 to steer with, as on a ConnectX-8: use 'saproxy exec', or run without --steer")

// trapRelay is implemented by ports that can pass their own traps on to the SM.
type trapRelay interface {
	RelayTraps(mkey uint64, sm func() port.Addr) (io.Closer, error)
}

// protect starts what a steered port must not be without.
func (s *Steerer) protect() (err error) {
	if relay, ok := s.Port.(trapRelay); ok && s.traps == nil {
		s.traps, err = relay.RelayTraps(s.options.MKey, func() port.Addr {
			info, _ := s.Info()
			return info.SA()
		})
		if errors.Is(err, errors.ErrUnsupported) {
			return errNoQP0
		} else if err != nil {
			return fmt.Errorf("pass the port's traps on: %w", err)
		}
	}
	if !s.guardian.alive() {
		s.guardian, err = startGuardian(s.options.Guardian, s.file.Name())
		if err != nil {
			return fmt.Errorf("start the guardian: %w", err)
		}
	}
	return nil
}

func (s *Steerer) stopTraps() {
	if s.traps != nil {
		s.traps.Close()
		s.traps = nil
	}
}
