// Package steer makes a port name itself as the SM, so that all its SA clients reach the
// local proxy, and makes sure that the port gets its real SM back.
package steer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Options configure a Steerer.
type Options struct {
	Dir  Dir
	MKey uint64
	// SAKey, if not zero, lets the steerer list the port's subscriptions at a hardened SA.
	SAKey uint64
	// Guardian is a command line that calls Dir.Guard with its standard input.
	Guardian []string
	Logger   *slog.Logger
}

// Steerer steers one port. As a port.Port it is that port, except that Info names the
// real SM, so the proxy never forwards to itself.
type Steerer struct {
	port.Port
	poller   *ports.Poller
	options  Options
	agent    agent
	file     recordFile
	guardian *guardian
	traps    io.Closer
	loopback ports.LoopbackProof
	retry    backoff
	released bool

	subscribers *subscriberList
	auditDue    chan struct{}

	mu      sync.Mutex
	seen    port.Info // at the last Step
	record  record
	steered bool
	problem error
}

// New takes charge of the port's steering, and of what an earlier daemon left of it.
// It changes nothing until Run. The caller must Release or Close the result.
func New(p port.Port, poller *ports.Poller, o Options) (*Steerer, error) {
	a, err := agentOf(p, o.MKey)
	if err != nil {
		return nil, err
	}
	file, err := o.Dir.lock(p.Name())
	if err != nil {
		return nil, fmt.Errorf("steer port %s: %w", p.Name(), err)
	}
	return &Steerer{
		Port: p, poller: poller, options: o, agent: a, file: file, record: file.read(),
		subscribers: newSubscriberList(), auditDue: make(chan struct{}, 1),
	}, nil
}

// Info returns the port's state as it would be without steering. The SM's LID is 0 if
// the port points at itself and the real SM is unknown.
func (s *Steerer) Info() (port.Info, error) {
	info, err := s.Port.Info()
	if err == nil && ports.Steered(info) {
		info.SMLID = 0
		if r := s.current(); r.Describes(info) {
			info.SMLID = r.SMLID
		}
	}
	return info, err
}

// RegisterClass implements port.ClassPort.
func (s *Steerer) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	return ports.RegisterClass(s.Port, c, h, methods...)
}

func (s *Steerer) current() record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

// State reports whether the port is steered, and what keeps it from being so.
func (s *Steerer) State() (steered bool, problem error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.steered, s.problem
}

// Run polls the port until ctx ends, and calls Step after each reading. That bounds how long
// a sweep leaves the port unsteered.
func (s *Steerer) Run(ctx context.Context, serving bool) {
	var auditing sync.WaitGroup
	defer auditing.Wait()
	auditing.Go(func() { s.audit(ctx) })
	s.poller.Poll(ctx, func() { s.Step(serving) })
}

// Step steers the port if the proxy is serving MADs on it, and else points it at the SM.
// It must not run beside Run or Release.
func (s *Steerer) Step(serving bool) {
	steered, err := s.step(serving)
	s.mu.Lock()
	was := s.problem
	s.steered, s.problem = steered, err
	s.mu.Unlock()
	if err != nil && (was == nil || was.Error() != err.Error()) {
		s.options.Logger.Warn("not steering", "port", s.Name(), "error", err)
	}
}

var (
	errOwnSM      = errors.New("an SM runs on this port")
	errNotServing = errors.New("the SA agent is not registered, so nothing would answer")
)

func (s *Steerer) step(serving bool) (steered bool, err error) {
	info, err := s.poller.Info()
	s.mu.Lock()
	s.seen = info
	s.mu.Unlock()
	switch {
	case err != nil:
		return false, err
	case info.IsSM:
		s.stopTraps()
		return false, errOwnSM
	case info.State != port.Active || !info.SMLID.IsUnicast():
		return false, nil
	case !serving:
		return s.retreat(info, errNotServing)
	}
	err = s.loopback.Check(s.Port, info)
	if err != nil {
		return s.retreat(info, err)
	}
	switch {
	case ports.Steered(info) && !s.current().Describes(info):
		return false, ErrSMUnknown
	case ports.Steered(info):
		if err := s.protect(); err != nil {
			return s.retreat(info, err)
		}
		return true, nil
	}
	err = s.retry.do(func() error { return s.steer(info) })
	if err != nil {
		s.stopTraps()
	}
	return err == nil, err
}

// retreat points the port at the SM, because of reason.
func (s *Steerer) retreat(info port.Info, reason error) (steered bool, err error) {
	if ports.Steered(info) {
		err = s.retry.do(func() error {
			_, err := s.current().restore(s.Port)
			return err
		})
	}
	if err != nil {
		return false, errors.Join(reason, err)
	}
	s.stopTraps()
	return false, reason
}

func (s *Steerer) steer(info port.Info) error {
	if err := s.protect(); err != nil {
		return err
	}
	// The Set writes every field back, so as little as possible comes between the two.
	current, err := s.agent.get()
	if err != nil {
		return err
	}
	if current.lid() != info.LID || current.smLID() != info.SMLID {
		return errors.New("the SM is changing the port's addresses")
	}
	if err := s.remember(info.GID, info.SMLID); err != nil {
		return fmt.Errorf("keep the real SM's address: %w", err)
	}
	if err := s.agent.point(current, info.LID); err != nil {
		return err
	}
	s.auditSoon()
	s.options.Logger.Info("steering", "port", s.Name(), "sm_lid", info.SMLID)
	return nil
}

func (s *Steerer) remember(gid mad.GID, sm mad.LID) error {
	r := record{Port: s.Name(), RealSM: ports.RealSM{GID: gid, SMLID: sm}, MKey: s.options.MKey}
	if err := s.file.write(r); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record = r
	return nil
}

// Release points the port at the real SM, and leaves it open. If that fails, the record
// stays, and the guardian tries next.
func (s *Steerer) Release() error {
	if s.released {
		return nil
	}
	s.released = true
	r := s.current()
	var err error
	if r != (record{}) {
		_, err = r.restore(s.Port)
	}
	s.stopTraps()
	if err == nil {
		s.guardian.stop()
	}
	s.file.release(err == nil)
	return err
}

// Close releases the port and closes it.
func (s *Steerer) Close() error { return errors.Join(s.Release(), s.Port.Close()) }
