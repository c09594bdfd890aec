// Package ports opens a port by the name that a user gives it.
package ports

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/ibsim"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/port/umad"
)

// Kind is the way a port is reached.
type Kind uint8

// The kinds of ports.
const (
	Umad  Kind = iota // a port of this host, through the kernel
	IBSim             // a node of a running ibsim
	Sim               // a node of the embedded fabric
)

const ibsimPrefix = "ibsim:"

var umadName = regexp.MustCompile(`^[^\s/:.][^\s/:]*(:[0-9]{1,3})?$`)

// KindOf returns the kind of port that spec names.
func KindOf(spec string) Kind {
	switch {
	case spec == "sim":
		return Sim
	case spec == "ibsim" || strings.HasPrefix(spec, ibsimPrefix):
		return IBSim
	}
	return Umad
}

// IsUmad reports whether spec names a real device's port.
func IsUmad(spec string) bool { return KindOf(spec) == Umad }

// Check reports whether spec is well formed. The port need not exist.
func Check(spec string) error {
	kind := KindOf(spec)
	if kind == IBSim && len(spec) <= len(ibsimPrefix) || kind == Umad && !umadName.MatchString(spec) {
		return fmt.Errorf("%q is not a port: write it as mlx5_0:1, mlx5_0, ibsim:NODE or sim", spec)
	}
	return nil
}

// Open opens "mlx5_0:1", "mlx5_0" (its first InfiniBand port), "ibsim:NODE" or "sim".
func Open(spec string) (port.Port, error) {
	if err := Check(spec); err != nil {
		return nil, err
	}
	switch KindOf(spec) {
	case IBSim:
		return ibsim.Open(strings.TrimPrefix(spec, ibsimPrefix), ibsim.Config{})
	case Sim:
		fabric := sim.New(sim.DefaultConfig())
		return simPort{fabric.Port(0), fabric}, nil
	}
	return umad.Open(spec)
}

// simPort is the first node of a fabric that nobody else can reach, and that ends with it.
type simPort struct {
	port.Port
	fabric *sim.Fabric
}

func (p simPort) Close() error { return p.fabric.Close() }

func (p simPort) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	return RegisterClass(p.Port, c, h, methods...)
}

// RegisterClass registers an agent for a class other than the SA's. A type that wraps a port
// implements port.ClassPort with it. The error matches errors.ErrUnsupported if p has no such classes.
func RegisterClass(p port.Port, c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	classes, ok := p.(port.ClassPort)
	if !ok {
		return nil, fmt.Errorf("port %s does not carry class %#02x: %w", p.Name(), c.Number, errors.ErrUnsupported)
	}
	return classes.RegisterClass(c, h, methods...)
}

// List returns the names of this host's InfiniBand ports.
func List() ([]string, error) { return umad.List() }
