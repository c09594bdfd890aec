package ports

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Steered reports whether a port names itself as the SM without being one. A virtual function
// cannot be steered, and has the SM's LID if the SM runs on another function of its HCA.
func Steered(info port.Info) bool { return info.Owns(info.SMLID) && !info.IsSM && !info.NeedsGRH }

// OpenDirect is Open for whoever must reach the real SA, not a proxy: the port's Info names
// the real SM also while the port is steered, and under "saproxy exec". It needs no daemon.
func OpenDirect(spec string) (port.Port, error) {
	p, err := Open(spec)
	if err != nil {
		return nil, err
	}
	return Direct(p), nil
}

// Direct makes an open port behave as one from OpenDirect. Closing the result closes p.
func Direct(p port.Port) port.Port { return directPort{p, []RunDir{SystemDir, DefaultRunDir()}} }

// directPort has only steering to see through. A umad port is read by netlink, which the
// mount of "saproxy exec" does not cover.
type directPort struct {
	port.Port
	dirs []RunDir
}

func (p directPort) Info() (port.Info, error) {
	info, err := p.Port.Info()
	if err != nil || info.State != port.Active || !Steered(info) {
		return info, err
	}
	for _, dir := range p.dirs {
		if sm, ok := dir.publishedSM(p.Name(), info); ok {
			info.SMLID = sm
			return info, nil
		}
	}
	return port.Info{}, fmt.Errorf("port %s names itself as the SM, and the real SM is not on record: "+
		"if its own SM has stopped, start that; otherwise run 'saproxy doctor' as root", p.Name())
}

func (p directPort) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	return RegisterClass(p.Port, c, h, methods...)
}

// OpenActive is OpenDirect for a port that must be active. With no spec, it opens this host's
// first active port.
func OpenActive(spec string) (port.Port, port.Info, error) {
	if spec != "" {
		return openActive(spec)
	}
	names, failures := List()
	for _, name := range names {
		p, info, err := openActive(name)
		if err == nil {
			return p, info, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, port.Info{}, cmp.Or(failures, errors.New("this host has no InfiniBand port: try --port sim"))
}

func openActive(spec string) (port.Port, port.Info, error) {
	p, err := OpenDirect(spec)
	if err != nil {
		return nil, port.Info{}, err
	}
	info, err := p.Info()
	if err == nil && info.State != port.Active {
		err = fmt.Errorf("port %s is %v, not active: check the cable and the SM", p.Name(), info.State)
	}
	if err != nil {
		p.Close()
		return nil, port.Info{}, err
	}
	return p, info, nil
}
