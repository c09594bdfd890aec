package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/proxy/port"
)

// How often the ports are looked at.
const (
	waitingPeriod = time.Second // without one
	servingPeriod = 5 * time.Second
)

// devices is the way to a host's ports.
type devices struct {
	list func() ([]string, error)
	open func(name string) (port.Port, error)
}

var thisHost = devices{ports.List, ports.Open}

// notYet is a reason to wait for a port, where any other error is one to give up.
type notYet struct{ error }

// A post keeps a master on the right port, while HCAs and SMs come and go. At boot there
// may be neither.
type post struct {
	devices
	named string // the port, if the user chose it

	// These belong to the caller of review.
	port    port.Port
	sawSM   bool // an SM has run on the port
	failing bool // the port could not be read the last time

	mu      sync.Mutex
	cfg     master.Config
	current *master.Master
	waiting error     // why there is no current master
	since   time.Time // when the wait began
}

// keep reviews the port until ctx ends.
func (p *post) keep(ctx context.Context) error {
	for {
		period := servingPeriod
		if p.port == nil {
			period = waitingPeriod
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(period):
		}
		if err := p.review(); err != nil {
			return err
		}
	}
}

// review starts a master if there is a port for one, and ends one whose port is gone or was the wrong guess.
func (p *post) review() error {
	if p.port != nil {
		reason := p.reasonToLeave()
		if reason == nil {
			return nil
		}
		p.leave()
		p.wait(reason)
	}
	chosen, err := p.choose()
	if _, ok := errors.AsType[notYet](err); ok {
		p.wait(err)
		return nil
	} else if err != nil {
		return err
	}
	info, _ := chosen.Info()
	p.port, p.sawSM, p.failing = chosen, info.IsSM, false
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current, err = master.Start(ports.Direct(chosen), p.cfg); err == nil && p.waiting != nil {
		p.cfg.Log.Info("serving the port", "port", chosen.Name())
		p.waiting = nil
	}
	return err
}

func (p *post) reasonToLeave() error {
	info, err := p.port.Info()
	if err != nil && p.failing {
		return err // the device is gone, and its agents do not come back with it
	}
	p.failing = err != nil
	// A port that another host's SM made active may be on another fabric than this host's
	// own SM, which starts later. Once that has been seen, the master stays through its restarts.
	if p.sawSM = p.sawSM || info.IsSM; p.sawSM || p.named != "" {
		return nil
	}
	if withSM, _, _ := p.survey(); withSM != "" && withSM != p.port.Name() {
		return errors.New("an SM has started on " + withSM)
	}
	return nil
}

// choose opens the named port, or else the one that an SM runs on, or else the first that is active.
func (p *post) choose() (port.Port, error) {
	name := p.named
	if name == "" {
		withSM, active, err := p.survey()
		if name = cmp.Or(withSM, active); name == "" {
			return nil, cmp.Or(err, error(notYet{errors.New("no InfiniBand port of this host is active or has an SM yet")}))
		}
	}
	opened, err := p.open(name)
	if errors.Is(err, fs.ErrNotExist) && ports.IsUmad(name) {
		return nil, notYet{err}
	}
	return opened, err
}

// survey returns the first port with an SM and the first that is active, and an error that waiting does not mend.
func (p *post) survey() (withSM, active string, lasting error) {
	names, lasting := p.list()
	for _, name := range names {
		opened, err := p.open(name)
		if errors.Is(err, fs.ErrPermission) {
			lasting = err
		}
		if err != nil {
			continue
		}
		info, _ := opened.Info()
		opened.Close()
		if info.IsSM {
			return name, active, nil
		}
		if info.State == port.Active && active == "" {
			active = name
		}
	}
	return "", active, lasting
}

// wait logs the reason if it is new.
func (p *post) wait(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting == nil {
		p.since = time.Now()
	}
	if p.waiting == nil || p.waiting.Error() != reason.Error() {
		p.cfg.Log.Warn("waiting for a port", "reason", reason)
	}
	p.waiting = reason
}

// leave stops the master, if there is one, and closes its port.
func (p *post) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil {
		p.current.Close()
	}
	if p.port != nil {
		p.port.Close()
	}
	p.current, p.port = nil, nil
}

// master returns the running master, or the reason why there is none.
func (p *post) master() (*master.Master, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == nil {
		return nil, fmt.Errorf("the master is waiting for a port: %w", cmp.Or(p.waiting, errors.New("it is changing ports")))
	}
	return p.current, nil
}

func (p *post) status() master.Status {
	m, err := p.master()
	if err == nil {
		return m.Status()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	status := p.cfg.StatusWithoutPort(err.Error())
	status.Started, status.Port = p.since, cmp.Or(p.named, "no port")
	return status
}

// rules returns the text of those in force.
func (p *post) rules() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cfg.Rules
}

// setRules gives the rules to this master, and to any later one.
func (p *post) setRules(text []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil {
		if err := p.current.SetRules(text); err != nil {
			return err
		}
	}
	p.cfg.Rules = text
	return nil
}
